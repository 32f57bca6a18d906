"""`AdaptiveSampler`, against its definition worked out on the whole tree."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    Listed,
    assert_identical,
    fixed_step,
    log,
    options_of,
    ordered_law_pvalue,
    random_model,
    step_of,
    tuples,
)
from support.penalties import KINDS, penalized

import sbs_fast as sbs
from sbs_fast import reference


class Oracle:
    """Keeps each prefix's undrawn share and advantage, as of the rounds that drew through it."""

    def __init__(self):
        self.shares, self.advantages = {}, Counter()

    def round_of(self, tree, prefix=(), top_p=None):
        def logits(prefixes):
            rows = tree.sampling_log_probs(prefixes)
            for row, parent in zip(rows, map(tuple, prefixes.tolist()), strict=True):
                children = [(*parent, token) for token in range(len(row))]
                row += log([self.shares.get(child, 1) for child in children])
                row += [self.advantages[child] for child in children]
                if len(parent) < len(prefix):
                    row[:] = log(np.arange(len(row)) == prefix[len(parent)])
            return rows

        options = {"temperature": 1.0, "min_length": 0, "mask_below": -np.inf, "top_p": top_p}
        return reference.enumerate_leaves(dataclasses.replace(tree, logits=logits, **options))

    def mark(self, tree, leaves, advantages=()):
        self.shares |= dict.fromkeys(leaves, 0)
        parents = {leaf[:length] for leaf in leaves for length in range(len(leaf))}
        for parent in sorted(parents, key=len, reverse=True):
            probs = np.exp(tree.sampling_log_probs(np.array([parent], int))[0])
            self.shares[parent] = probs @ [
                self.shares.get((*parent, t), 1) for t in range(len(probs))
            ]
        for leaf, advantage in zip(leaves, advantages, strict=False):
            self.advantages.update({leaf[: end + 1]: advantage for end in range(len(leaf))})


def test_the_worked_value():
    logits = log([0.5, 0.3, 0.2])
    sampler = sbs.AdaptiveSampler(fixed_step(logits), max_length=2)
    for prefix, advantage in ((0, 0), 1), ((0, 1), 0.5), ((1, 0), -1):
        sampler.reinforce(sampler.draw(1, prefix=prefix), [advantage])
    rest = sampler.draw(9)
    firsts = dict(zip(rest.tokens[:, 0].tolist(), np.exp(rest.token_log_probs[:, 0]), strict=True))
    assert firsts == pytest.approx({0: 0.63719113, 1: 0.07845575, 2: 0.28435312}, abs=1e-8)
    assert len(rest) == 6 and sampler.exhausted


def widened(model, size, dtype):
    """The same five tokens, spread over a row of this size."""
    spacing = (size - 1) // 4

    def logits(prefixes):
        rows = np.full((len(prefixes), size), -np.inf, dtype)
        rows[:, ::spacing] = model(prefixes // spacing)
        return rows

    return logits


@pytest.mark.parametrize("constraint", [None, "trie", "grammar"])
@pytest.mark.parametrize(("size", "dtype"), [(5, np.float16), (5, float), (301, np.float32)])
@pytest.mark.parametrize("spread", [0.3, 4])
@pytest.mark.parametrize("has_penalties", [False, True])
def test_each_round_has_the_defined_distribution_as_the_model_changes(
    has_penalties, spread, size, dtype, constraint
):
    rng, oracle, drawn = np.random.default_rng(0), Oracle(), []
    items = rng.integers(1, 5, (60, 3)) * ((size - 1) // 4)
    allowed = constraint and {(*item[: 1 + i % 3], 0) for i, item in enumerate(items.tolist())}
    trees = [
        reference.Tree(widened(model, size, dtype), 4, [0], 1, 0.8, allowed=allowed)
        for model in (random_model(5, seed=seed, spread=spread) for seed in range(3))
    ]
    options = options_of(trees[0]) | {"seed": 1}
    if constraint == "grammar":
        options["constraint"] = Listed(allowed, size)
    if has_penalties:
        options["penalties"] = sbs.Penalties(**KINDS["repetition"])
    sampler = sbs.AdaptiveSampler(lambda beams: step_of(raw)(beams), **options)
    for number in range(7):
        raw = trees[number % 3]
        tree = penalized(raw, KINDS["repetition"] if has_penalties else {}, [])
        how = [{}, {"top_p": 0.9}, {"prefix": drawn and drawn[-1][:1]}][number % 3]
        expected = {leaf.tokens: leaf.log_prob for leaf in oracle.round_of(tree, **how)}
        samples = sampler.draw(4, **how)
        assert len(samples) == min(4, len(expected)) or not oracle.shares[how["prefix"]]
        assert samples.log_probs == pytest.approx([expected[s] for s in tuples(samples)], abs=2e-5)
        advantages = rng.normal(size=len(samples))
        sampler.reinforce(samples, advantages)
        oracle.mark(tree, tuples(samples), advantages)
        drawn += tuples(samples)
    assert len(set(drawn)) == len(drawn) > 15


@pytest.mark.parametrize("top_p", [None, 0.85])
def test_the_law_of_a_later_round(top_p):
    tree, oracle = reference.Tree(random_model(3, seed=4), 3, eos=[0]), Oracle()
    sampler = sbs.AdaptiveSampler(step_of(tree), batch=20_000, seed=1, **options_of(tree))
    for leaf, advantage in ((1, 2, 0), 0.7), ((0,), 0), ((2, 1, 1), -0.5):
        sampler.reinforce(sampler.draw(1, prefix=[leaf] * 20_000), np.full((20_000, 1), advantage))
        oracle.mark(tree, [leaf], [advantage])
    probs = {leaf.tokens: np.exp(leaf.log_prob) for leaf in oracle.round_of(tree, top_p=top_p)}
    assert ordered_law_pvalue(map(tuples, sampler.draw(3, top_p=top_p)), probs, 3) > SIGNIFICANCE


@pytest.mark.parametrize("masked", [0, 0.35])
def test_plain_rounds_together_are_a_sample_without_replacement(masked):
    tree = reference.Tree(random_model(3, seed=5, masked=masked), 3)
    sampler = sbs.AdaptiveSampler(step_of(tree), batch=20_000, seed=1, **options_of(tree))
    draws = [tuples(a) + tuples(b) for a, b in zip(sampler.draw(1), sampler.draw(2), strict=True)]
    leaves = reference.enumerate_leaves(tree)
    probs = {leaf.tokens: np.exp(leaf.log_prob) for leaf in leaves}
    hidden = {leaf.tokens for leaf in leaves if leaf.dead_end}
    assert bool(hidden) == bool(masked)
    assert ordered_law_pvalue(draws, probs, 3, hidden) > SIGNIFICANCE


@pytest.mark.parametrize(
    "options",
    [{}, {"top_p": 0.3}, {"top_k": 1}, {"temperature": 1e-4}, {"stop": [[3, 3, 0], [2, 0]]}],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exhaustion_is_exact(options, dtype):
    model = random_model(4, seed=3, spread=30, masked=0.45, dtype=dtype)
    common = {"max_length": 7, "eos": 0, "stop": options.get("stop")}
    everything = sbs.stochastic_beam_search(lambda beams: model(beams.tokens), 10**4, **common)
    sampler = sbs.AdaptiveSampler(lambda beams: model(beams.tokens), **common | options)
    drawn, dead_ends = [], 0
    while not sampler.exhausted:
        samples = sampler.draw(3)
        assert len(samples) + samples.dead_ends > 0
        sampler.reinforce(samples, np.full(len(samples), 1e5))
        drawn, dead_ends = drawn + tuples(samples), dead_ends + samples.dead_ends
    assert sorted(drawn) == sorted(tuples(everything)) and dead_ends == everything.dead_ends > 0
    assert len(sampler.draw(3)) == 0


@pytest.mark.parametrize("temperature", [1e-300, 1e-7, 1e-3, 1, 1e38, 1e300])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("penalties", [None, sbs.Penalties(bias={0: 2, 1: 2})])
def test_shares_and_advantages_survive_any_temperature(temperature, dtype, penalties):
    options = {"max_length": 2, "temperature": temperature, "penalties": penalties, "batch": 2}
    sampler = sbs.AdaptiveSampler(fixed_step(np.array([1e4, 1e4, -np.inf], dtype)), **options)
    sampler.reinforce(sampler.draw(1), [[1], [1]])
    expected = np.array([1, 1, np.e]) / (2 + np.e)
    np.testing.assert_allclose(np.sort(np.exp(sampler.draw(9).log_probs)), [expected] * 2, 1e-6)


def test_a_prefix_through_a_masked_token_outlasts_its_siblings():
    sampler = sbs.AdaptiveSampler(fixed_step([0, 0, -np.inf]), max_length=4, seed=0)
    first = sampler.draw(2, prefix=[0, 2])
    assert len(sampler.draw(99)) == 16 and sampler.exhausted
    assert len({*tuples(first), *tuples(sampler.draw(9, prefix=[0, 2]))}) == 4


def test_a_share_too_small_for_a_double_still_counts():
    sampler = sbs.AdaptiveSampler(fixed_step([0.0, -1000]), max_length=2, seed=1)
    assert tuples(sampler.draw(1)) == [(0, 0)]
    assert np.exp(sampler.draw(2).log_probs) == pytest.approx([0.5, 0.5])
    assert tuples(sampler.draw(2)) == [(1, 1)] and sampler.exhausted


def test_an_input_ignores_its_batch_and_the_threads_and_starts_as_a_plain_search():
    model = random_model(3000, spread=5, dtype=np.float32)

    def step(beams):
        return model(np.column_stack([beams.state, beams.tokens])), beams.state

    def run(inputs, threads):
        options = {"max_length": 3, "state": inputs, "batch": len(inputs), "seed": inputs}
        sampler = sbs.AdaptiveSampler(step, threads=threads, **options)
        first = sampler.draw(20 + inputs)
        assert_identical(first, sbs.stochastic_beam_search(step, 20 + inputs, **options))
        sampler.reinforce(first, first.gumbels)
        second = sampler.draw(inputs % 3 * 30, prefix=first.tokens[:, 0, :1])
        return list(zip(second, sampler.draw(40, top_p=0.5 + inputs / 20), strict=True))

    inputs = np.arange(8)
    assert_identical(run(inputs, 4), [run(inputs[i : i + 1], 1)[0] for i in inputs])


def test_a_prefix_is_fed_to_the_step_and_can_run_out():
    def step(beams):
        seen.append(beams.tokens.tolist())
        return np.tile([0, 0, -np.inf], (len(beams), 1))

    seen, sampler = [], sbs.AdaptiveSampler(step, max_length=3, seed=1)
    samples = sampler.draw(9, prefix=np.array([1, 2, -1]))
    assert seen == [[[]], [[1]], [[1, 2]]] and sorted(tuples(samples)) == [(1, 2, 0), (1, 2, 1)]
    assert samples.weights == pytest.approx([0.5, 0.5])
    assert len(sampler.draw(9, prefix=[1, 2])) == 0 and len(sampler.draw(99)) == 8


@pytest.mark.parametrize(
    ("options", "prefix", "error", "message"),
    [
        ({}, [1, 1, 1, 1], ValueError, "input 0 is longer than max_length"),
        ({"eos": 1}, [1, 0], ValueError, "goes on after an end token"),
        ({}, [0, 5], ValueError, "does not fit the prefix's token 5"),
        ({"constraint": sbs.Trie([[0, 1]])}, [0, 0], ValueError, "starts no sequence"),
        ({"constraint": Listed([[0, 1]], 2)}, [0, 0], ValueError, "grammar forbids token 0"),
        ({}, [[0]], TypeError, "prefix must be a sequence of tokens"),
        ({"batch": 2}, [0, 1], TypeError, "a sequence of tokens for each input"),
        ({"batch": 2}, [[0]], ValueError, "prefix has 1 entries"),
    ],
)
def test_a_bad_prefix_loses_nothing(options, prefix, error, message):
    sampler, twin = (
        sbs.AdaptiveSampler(fixed_step([0.0, 0]), max_length=3, seed=1, **options) for _ in range(2)
    )
    with pytest.raises(error, match=message):
        sampler.draw(2, prefix=prefix)
    assert_identical(sampler.draw(3), twin.draw(3))


def test_bad_advantages_change_nothing():
    sampler, twin = (
        sbs.AdaptiveSampler(fixed_step(np.zeros(4)), max_length=3, seed=1) for _ in range(2)
    )
    first, _ = sampler.draw(3), twin.draw(3)
    more = sbs.stochastic_beam_search(fixed_step(np.zeros(4)), 4, max_length=3, seed=1)
    for samples, advantages, message in [
        (more, [9] * 4, "has not drawn sequence 3 of input 0"),
        (first, [9, 9, np.nan], "must be finite"),
        (first, [9, 9], r"shape of samples.log_probs, \(3,\)"),
        (sbs.SampleBatch([first, first]), np.ones((2, 3)), "samples has 2 inputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            sampler.reinforce(samples, advantages)
    assert_identical(sampler.draw(9), twin.draw(9))
