"""Prints a digest of every bit of many searches. Compare two builds' output after a refactoring."""

import hashlib
import itertools

import numpy as np
from support import hash_step, random_table

import sbs_fast as sbs

FIELDS = ("tokens", "token_log_probs", "log_probs", "finished", "gumbels", "scores", "threshold")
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


class Pin:
    def __init__(self, table):
        self.table, self.digest = table, hashlib.sha256()

    def add(self, *values):
        for value in values:
            self.digest.update(b"" if value is None else np.asarray(value).tobytes())

    def step(self, beams):
        self.add(beams.last, beams.parents, beams.input_indices, beams.tokens)
        hashes = hash_step(beams.state, beams.last)
        return self.table[hashes], hashes, hashes % 11 == 7

    def add_results(self, results):
        for result in results if isinstance(results, list) else [results]:
            self.add(*(getattr(result, name, None) for name in (*FIELDS, "dead_ends")))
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
            sampler = sbs.Sampler(self.step, seed=seed, **options | {"record_tree": False}, **own)
            for count in (k, 1, 2 * k):
                self.add_results(sampler.draw(count))
                self.add(sampler.remaining_mass)

    def flat(self, k, options):
        rng, temperature = np.random.default_rng(k), options.get("temperature", 1)
        logits, log_probs, gumbels = self.table[:k], -rng.random(k), rng.gumbel(size=k)
        self.add(*sbs.beam_step(logits, log_probs, k, temperature=temperature))
        self.add(*sbs.stochastic_step(logits, log_probs, gumbels, k, rng=rng))
        self.add(*sbs.gumbel_top_k(logits, k, seed=k), *sbs.top_k(logits, 3))


if __name__ == "__main__":
    kinds = (Pin.stochastic, Pin.beam, Pin.sampler, Pin.flat)
    for name, kind, k, number in itertools.product(TABLES, kinds, (1, 4, 90), range(len(COMMON))):
        options = {"max_length": 7, "bos": 2} | COMMON[number]
        options["state"] = np.arange(options.get("batch", 1))
        if name == "coarse":
            options["mask_below"] = -np.inf
        pin = Pin(TABLES[name])
        kind(pin, k, options)
        print(name, kind.__name__, k, number, pin.digest.hexdigest()[:16])
