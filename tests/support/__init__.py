"""Models, and checks of a sampler's law, that the tests share."""

import contextlib
import dataclasses
import itertools
import os
import subprocess
import sys
import textwrap
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import sbs_fast as sbs
from sbs_fast import reference

TESTS = Path(__file__).parents[1]
ROOT, STORED = TESTS.parent, TESTS / "stored"

# Seeds are fixed, so a right sampler passes every time. A wrong one falls far below this.
SIGNIFICANCE = 1e-4

# A sanitizer reserves terabytes of address space and stops at a failed allocation.
needs_plain_allocator = pytest.mark.skipif(
    "san.so" in os.environ.get("LD_PRELOAD", ""), reason="runs under a sanitizer"
)


def hash_step(hashes, tokens):
    return (hashes * 31 + tokens + 1) % 1009


def prefix_hashes(prefixes):
    hashes = np.zeros(len(prefixes), np.int64)
    for tokens in prefixes.T:
        hashes = hash_step(hashes, tokens)
    return hashes


def random_table(size, seed=0, spread=1.0, masked=0.0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(1009, size)) * spread
    table[rng.random(table.shape) < masked] = -np.inf
    return table.astype(dtype)


def random_model(size, **table_options):
    """Logits that depend on the whole prefix."""
    table = random_table(size, **table_options)
    return lambda prefixes: table[prefix_hashes(prefixes)]


def fixed_step(logits):
    """The same logits for every row."""
    logits = np.asarray(logits)
    return lambda beams: np.broadcast_to(logits, (len(beams), len(logits)))


def log(probs):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probs, float))


def step_of(tree):
    def step(beams):
        return sbs.Step(tree.logits(beams.tokens), done=tree.is_done(beams.tokens))

    return step


def options_of(tree):
    """The keywords that make a search see this reference tree."""
    options = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    del options["logits"], options["done"]
    if allowed := options.pop("allowed"):
        options["constraint"] = sbs.Trie(allowed)
    return {name: value for name, value in options.items() if value is not None}


def sample(tree, k, **keywords):
    return sbs.stochastic_beam_search(step_of(tree), k, **options_of(tree), **keywords)


def two_rounds(step, k, **options):
    sampler = sbs.Sampler(step, **options)
    return [sampler.draw(k), sampler.draw(k)]


def variant_of(tree, **methods):
    """The reference tree with some methods replaced. Each gets the original's answer as well."""

    def replaced(name):
        return lambda _, prefixes: methods[name](prefixes, getattr(tree, name)(prefixes))

    kind = type("Variant", (reference.Tree,), {name: replaced(name) for name in methods})
    return kind(*(getattr(tree, field.name) for field in dataclasses.fields(tree)))


class Listed:
    """A grammar that allows what a trie of the sequences would."""

    def __init__(self, sequences, vocab_size):
        self.rests, self.vocab_size = list(sequences), vocab_size

    def fork(self):
        return Listed(self.rests, self.vocab_size)

    def accept(self, token):
        self.rests = [rest[1:] for rest in self.rests if rest and rest[0] == token]
        assert self.rests

    def fill_bitmask(self, bitmask):
        assert bitmask.shape == (-(-self.vocab_size // 32),) and not bitmask.any()
        words = bitmask.view(np.uint32)
        for token in {rest[0] for rest in self.rests if rest}:
            words[token // 32] |= 1 << token % 32


def tuples(result):
    return [tuple(sequence.tolist()) for sequence in result.sequences]


def contents(result):
    """All that a result holds, but for its tree."""
    shared = [result.tokens, result.token_log_probs, result.log_probs, result.finished]
    if isinstance(result, sbs.Hypotheses):
        return [*shared, result.scores]
    drawn = None
    with contextlib.suppress(ValueError):  # a later draw has no weights
        drawn = result.drawn_log_probs
    return [*shared, result.gumbels, result.threshold, result.seed, result.dead_ends, drawn]


def assert_identical(first, second):
    """Every field has the same bits."""
    if isinstance(first, list | tuple):
        for one, other in zip(first, second, strict=True):
            assert_identical(one, other)
    elif isinstance(first, sbs.Samples | sbs.Hypotheses):
        assert_identical([contents(first), first.tree], [contents(second), second.tree])
    elif dataclasses.is_dataclass(first):
        assert_identical(dataclasses.astuple(first), dataclasses.astuple(second))
    else:
        np.testing.assert_array_equal(first, second, strict=True)


def chi_square(counts, expected):
    """The p-value, with the rarest cells pooled until every cell expects 10."""
    order = np.argsort(expected)
    counts, expected = np.asarray(counts)[order], np.asarray(expected)[order]
    pooled = max((expected < 10).sum(), np.searchsorted(expected.cumsum(), 10) + 1)
    counts, expected = ([cells[:pooled].sum(), *cells[pooled:]] for cells in (counts, expected))
    assert len(counts) > 1
    return stats.chisquare(counts, np.array(expected) * sum(counts) / sum(expected)).pvalue


def ordered_law_pvalue(draws, probs, k, hidden=()):
    """Compare tuples of k draws with sampling without replacement from the dict `probs`.

    The keys in `hidden` are drawn but not reported.
    """
    law = Counter()
    for order in itertools.permutations(probs, k):
        chance, left = 1.0, 1.0
        for item in order:
            chance, left = chance * probs[item] / left, left - probs[item]
        law[tuple(item for item in order if item not in hidden)] += chance
    counts = Counter(map(tuple, draws))
    assert set(counts) <= set(law), "a draw is impossible or repeats a sequence"
    return chi_square([counts[key] for key in law], [p * counts.total() for p in law.values()])


def tree_law_pvalue(draws, tree, k):
    leaves = reference.enumerate_leaves(tree)
    probs = {leaf.tokens: np.exp(leaf.log_prob) for leaf in leaves}
    return ordered_law_pvalue(draws, probs, k, {leaf.tokens for leaf in leaves if leaf.dead_end})


def assert_mean(estimates, truth):
    """The estimates' mean is within four standard errors of the truth."""
    assert abs(np.mean(estimates) - truth) < 4 * stats.sem(estimates)


@cache
def lazy_device():
    """torch's lazy backend, whose tensors refuse to mix with the CPU's, as a GPU's do."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    return "lazy"


def rewritten(path, target, **changes):
    """Save an archive again with changed arrays, and no digest. A name has __ for each dot."""
    with np.load(path) as archive:
        arrays = {name: array for name, array in archive.items() if name != "sha256"}
    np.savez(target, **arrays | {name.replace("__", "."): new for name, new in changes.items()})
    return target


def run_python(code, *, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def output_of(code, **options):
    process = run_python(code, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout.strip()
