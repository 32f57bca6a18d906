"""Many searches give the tokens that they gave when `stored/golden.json` was written.

A refactoring must pass as it is. After a change that is meant to alter results, such as one to the
noise, write the record again with `PYTHONPATH=tests ./run tests/search/test_golden.py`.
"""

import hashlib
import itertools
import json
from functools import cache

import numpy as np
import pytest
from support import STORED, hash_step, random_table

import sbs_fast as sbs

RECORD = STORED / "golden.json"
FIELDS = ("tokens", "finished", "dead_ends", "log_probs", "gumbels", "scores", "threshold")
TREE_FIELDS = ("parents", "tokens", "log_probs", "gumbels", "survived")
ALLOWED = [[*row, 0] for row in np.random.default_rng(0).integers(1, 5, (150, 4)).tolist()]

TABLES = {
    "narrow": random_table(5, masked=0.4),
    "tied": random_table(7, spread=0.5).round().astype(np.float16),
    "coarse": random_table(5, spread=3).round() * 1e17,
    "short": random_table(100, spread=3, dtype=np.float32),
    "judged": random_table(40, spread=3) - 59_998 + 9 * (np.arange(40) < 5),
    "long": random_table(5000, spread=4, masked=0.5, dtype=np.float32),
}
COMMON = [
    {},
    {"eos": [0, 3], "min_length": 2, "temperature": 0.7},
    {"eos": 0, "constraint": sbs.Trie(ALLOWED), "record_tree": True},
    {"eos": 1, "batch": 40, "max_length": np.arange(40) % 8, "record_tree": True},
]
SAMPLING = [{}, {"top_k": 3}, {"top_p": 0.8, "min_p": 0.1}]
BEAM = [{}, {"early_stopping": "never"}, {"early_stopping": True, "normalize": False}]


class Run:
    """Integers go into a digest. Floats are summed, as their last bits depend on the CPU."""

    def __init__(self, table):
        self.table, self.digest, self.total = table, hashlib.sha256(), 0.0

    def add(self, *values):
        for array in (np.asarray(value) for value in values if value is not None):
            if array.dtype.kind == "f":
                self.total += np.abs(array[np.isfinite(array)], dtype=float).sum()
            else:
                self.digest.update(array.tobytes())

    def step(self, beams):
        self.add(beams.last, beams.parents, beams.input_indices, beams.tokens)
        hashes = hash_step(beams.state, beams.last)
        return self.table[hashes], hashes, hashes % 11 == 7

    def add_results(self, results):
        for result in results if isinstance(results, list) else [results]:
            self.add(*(getattr(result, name, None) for name in FIELDS))
            self.add(*(getattr(result.tree, name, None) for name in TREE_FIELDS))

    def stochastic(self, k, options):
        for seed, own in enumerate(SAMPLING):
            self.add_results(sbs.stochastic_beam_search(self.step, k, seed=seed, **options, **own))

    def beam(self, k, options):
        for own in BEAM:
            search = sbs.BeamSearch(k, **options, **own)
            while not search.done:
                is_late = search.beams.depth == 5
                search.cut_off() if is_late else search.advance(self.step(search.beams))
            self.add_results(search.result())

    def sampler(self, k, options):
        for seed, own in enumerate(SAMPLING):
            shared = {name: value for name, value in options.items() if name != "record_tree"}
            sampler = sbs.Sampler(self.step, seed=seed, **shared, **own)
            for count in (k, 1, 2 * k):
                self.add_results(sampler.draw(count))
                self.add(sampler.remaining_mass)

    def adaptive(self, k, options):
        sampler = sbs.AdaptiveSampler(self.step, seed=3, **options)
        for top_p in (None, 0.9, None):
            self.add_results(samples := sampler.draw(k, top_p=top_p))
            sampler.reinforce(samples, samples.lengths % 3 - 1)

    def flat(self, k, options):
        rng, temperature = np.random.default_rng(k), options.get("temperature", 1)
        logits, log_probs, gumbels = self.table[:k], -rng.random(k), rng.gumbel(size=k)
        self.add(*sbs.beam_step(logits, log_probs, k, temperature=temperature))
        self.add(*sbs.stochastic_step(logits, log_probs, gumbels, k, rng=rng))
        self.add(*sbs.gumbel_top_k(logits, k, seed=k), *sbs.top_k(logits, 3))


CASES = list(
    itertools.product(["stochastic", "beam", "sampler", "adaptive", "flat"], TABLES, [1, 4, 90])
)
CASES.remove(("beam", "tied", 90))  # where the last bits decide between the children of two parents


def outcome(kind, table, k):
    run = Run(TABLES[table])
    for common in COMMON:
        options = {"max_length": 7, "bos": 2, "state": np.arange(common.get("batch", 1))} | common
        getattr(run, kind)(k, options | ({"mask_below": -np.inf} if table == "coarse" else {}))
    return [run.digest.hexdigest()[:16], float(f"{run.total:.9g}")]


@cache
def recorded():
    return json.loads(RECORD.read_text())


@pytest.mark.parametrize(("kind", "table", "k"), CASES)
def test_the_results_are_the_recorded_ones(kind, table, k):
    digest, total = recorded()[f"{kind} {table} {k}"]
    assert outcome(kind, table, k) == [digest, pytest.approx(total, rel=1e-6)]


if __name__ == "__main__":
    lines = (
        f'"{kind} {table} {k}": {json.dumps(outcome(kind, table, k))}' for kind, table, k in CASES
    )
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
