"""The ordered sample against exact enumeration."""

import numpy as np
import pytest
from scipy import stats
from support import (
    SIGNIFICANCE,
    assert_mean,
    chi_square,
    fixed_step,
    ordered_law_pvalue,
    prefix_hashes,
    random_model,
    sample,
    tree_law_pvalue,
    tuples,
)

import sbs_fast as sbs
from sbs_fast import reference
from sbs_fast.reference import Tree

TRIALS = 40_000
BINARY = Tree(random_model(2), max_length=3)


def with_dead_ends(prefixes):
    dead = (prefixes[:, :2] == 1).sum(axis=1) == 2
    return np.where(dead[:, None], -np.inf, BINARY.logits(prefixes))


TREES = {
    "binary": BINARY,
    "float32": Tree(random_model(2, seed=1, dtype=np.float32), max_length=3),
    "deep": Tree(random_model(2, seed=2), max_length=7, eos=[0]),
    "end token": Tree(random_model(3, seed=3), max_length=3, eos=[2]),
    "min_length": Tree(random_model(3, seed=4), max_length=3, eos=[0], min_length=2),
    "temperature": Tree(random_model(2, seed=5), max_length=3, temperature=0.6),
    "dead ends": Tree(with_dead_ends, max_length=3),
    "done": Tree(random_model(2, seed=6), max_length=4, done=lambda p: prefix_hashes(p) % 3 == 2),
    "top_k": Tree(random_model(300, seed=7), max_length=3, top_k=2),
    "top_p": Tree(random_model(4, seed=8), max_length=3, top_p=0.65),
    "min_p": Tree(random_model(4, seed=9), max_length=3, min_p=0.45),
    "constraint": Tree(
        random_model(9, seed=10),
        max_length=5,
        allowed={(1, 2, 3), (1, 2, 8), (1, 5), (4, 0, 0, 7), (4, 0, 0, 2), (4, 6, 6), (8,)},
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_ordered_sample_follows_the_exact_law(name):
    results = sample(TREES[name], 3, batch=TRIALS, seed=1)
    assert tree_law_pvalue(map(tuples, results), TREES[name], 3) > SIGNIFICANCE


def test_four_draws_from_consecutive_seeds():
    results = sample(BINARY, 4, batch=100_000, seed=np.arange(100_000))
    assert tree_law_pvalue(map(tuples, results), BINARY, 4) > SIGNIFICANCE


def test_the_check_rejects_a_search_that_redraws_its_noise():
    rng = np.random.default_rng(0)
    draws = []
    for _ in range(3000):
        prefixes, log_probs = np.empty((1, 0), np.int64), np.zeros(1)
        for _ in range(3):
            parents, tokens, log_probs, _, _ = sbs.stochastic_step(
                BINARY.logits(prefixes), log_probs, rng.gumbel(log_probs), 3, rng=rng
            )
            prefixes = np.column_stack([prefixes[parents], tokens])
        draws.append(map(tuple, prefixes.tolist()))
    assert tree_law_pvalue(draws, BINARY, 3) < 1e-8


@pytest.mark.parametrize(
    "draw", [reference.stochastic_beam_search, reference.sample_by_enumeration]
)
def test_the_reference_follows_the_law(draw):
    tree, rng = TREES["deep"], np.random.default_rng(0)
    draws = [[leaf.tokens for leaf in draw(tree, 3, rng)[0]] for _ in range(2000)]
    assert tree_law_pvalue(draws, tree, 3) > SIGNIFICANCE


def loop_over_steps(tree, k, rng):
    prefixes, log_probs, gumbels = np.empty((1, 0), np.int64), np.zeros(1), rng.gumbel(size=1)
    threshold = -np.inf
    for _ in range(tree.max_length):
        order = rng.permutation(len(prefixes))  # parents may come in any order
        parents, tokens, log_probs, gumbels, left_out = sbs.stochastic_step(
            tree.logits(prefixes[order]), log_probs[order], gumbels[order], k, rng=rng
        )
        prefixes = np.column_stack([prefixes[order][parents], tokens])
        threshold = max(threshold, left_out)
    weights = np.exp(log_probs - sbs.gumbel.log_survival(threshold, log_probs))
    return map(tuple, prefixes.tolist()), weights[gumbels > threshold].sum()


def test_a_loop_over_stochastic_step_follows_the_law():
    rng = np.random.default_rng(0)
    draws, masses = zip(*(loop_over_steps(BINARY, 3, rng) for _ in range(15_000)), strict=True)
    assert tree_law_pvalue(draws, BINARY, 3) > SIGNIFICANCE
    assert_mean(masses, 1)


def test_a_loop_over_stochastic_step_stays_unbiased_past_dead_ends():
    tree, rng = TREES["dead ends"], np.random.default_rng(0)
    alive = sum(
        np.exp(leaf.log_prob) for leaf in reference.enumerate_leaves(tree) if not leaf.dead_end
    )
    assert_mean([loop_over_steps(tree, 3, rng)[1] for _ in range(8000)], alive)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_wide_rows_across_every_level_of_sums(dtype):
    # Pairs that share a column, a tile, sixteen tiles, and only the row.
    probs = {3: 0.25, 19: 0.1, 200: 0.15, 300: 0.2, 4000: 0.05, 4100: 0.15, 65_600: 0.1}
    logits = np.full(65_601, -np.inf, dtype)
    logits[list(probs)] = np.log(list(probs.values()))
    results = sbs.stochastic_beam_search(fixed_step(logits), 3, max_length=1, batch=15_000, seed=2)
    draws = [result.tokens[:, 0].tolist() for result in results]
    assert ordered_law_pvalue(draws, probs, 3) > SIGNIFICANCE


def test_wide_rows_at_depth_three():
    def model(prefixes):
        logits = np.full((len(prefixes), 4200), -np.inf, np.float32)
        logits[:, [5, 4150]] = BINARY.logits(prefixes % 2)
        return logits

    tree = Tree(model, max_length=3)
    results = [r for seed in range(20) for r in sample(tree, 3, batch=500, seed=seed)]
    assert tree_law_pvalue(map(tuples, results), tree, 3) > SIGNIFICANCE


@pytest.mark.parametrize("options", [{"top_p": 0.7}, {"top_k": 300}, {"min_p": 0.05}], ids=str)
def test_a_wide_truncated_row(options):
    logits = np.random.default_rng(0).normal(scale=1.5, size=3000).astype(np.float32)
    tree = Tree(lambda _: logits[None], max_length=1, **options)
    probs = np.exp(tree.sampling_log_probs(np.empty((1, 0), np.int64))[0])
    results = sbs.stochastic_beam_search(
        fixed_step(logits), 1, max_length=1, batch=TRIALS, seed=3, **options
    )
    counts = np.bincount([result.tokens[0, 0] for result in results], minlength=3000)
    assert counts[probs == 0].sum() == 0
    assert chi_square(counts, probs * TRIALS) > SIGNIFICANCE


def by_search(logits, k, trials, seed):
    """Each trial's k indices and their Gumbels."""
    results = sbs.stochastic_beam_search(
        fixed_step(logits), k, max_length=1, batch=trials, seed=seed
    )
    return np.array([r.tokens[:, 0] for r in results]), np.array([r.gumbels for r in results])


def by_gumbel_top_k(logits, k, trials, seed):
    return sbs.gumbel_top_k(np.broadcast_to(logits, (trials, len(logits))), k, seed=seed)


# They share no code beyond the scan.
each_row_sampler = pytest.mark.parametrize("draw", [by_search, by_gumbel_top_k])


@each_row_sampler
@pytest.mark.parametrize("size", [100, 4500])
def test_first_and_second_draws_from_a_dense_row(size, draw):
    logits = np.random.default_rng(0).normal(size=size).astype(np.float32)
    logits[[7, size - 2]] = np.log(size) + np.array([0.5, 0])
    first = np.exp(reference.log_softmax(logits[None].astype(float))[0])
    odds = first / (1 - first)
    second = first * (odds.sum() - odds)
    indices, _ = draw(logits, 2, 400_000, seed=3)
    for draws, probs in zip(indices.T, [first, second], strict=True):
        assert chi_square(np.bincount(draws, minlength=size), probs * len(draws)) > SIGNIFICANCE


def test_gumbels_are_the_arrival_times_of_a_race():
    """Each wait, times the probability still in the race, is a standard exponential."""
    results = sample(TREES["end token"], 4, batch=TRIALS, seed=4)
    times = np.exp(-np.array([[*result.gumbels, result.threshold] for result in results]))
    left = 1 - np.array([[0, *np.exp(result.log_probs).cumsum()] for result in results])
    waits = np.diff(times, prepend=0) * left
    for column in waits.T:
        assert stats.kstest(column, "expon").pvalue > SIGNIFICANCE
    assert np.abs(np.corrcoef(waits.T) - np.eye(5)).max() < 4 / np.sqrt(TRIALS)


def test_gumbels_of_long_sequences():
    """With no mass to speak of drawn, the n-th arrival time is Gamma(n)."""
    results = sbs.stochastic_beam_search(
        fixed_step(np.zeros(50)), 3, max_length=250, batch=2000, seed=5
    )
    times = np.exp(-np.array([[*result.gumbels, result.threshold] for result in results]))
    for n, column in enumerate(times.T, 1):
        assert stats.kstest(column, stats.gamma(n).cdf).pvalue > SIGNIFICANCE
    assert_mean([result.weights.sum() for result in results], 1)


@pytest.mark.parametrize("name", ["end token", "dead ends", "top_p"])
def test_weights_are_unbiased(name):
    def f(tokens):
        return 10 + sum(tokens)

    leaves = reference.enumerate_leaves(TREES[name])
    truth = sum(np.exp(leaf.log_prob) * f(leaf.tokens) for leaf in leaves if not leaf.dead_end)
    results = sample(TREES[name], 3, batch=15_000, seed=6)
    assert_mean([result.weights @ list(map(f, tuples(result))) for result in results], truth)


@each_row_sampler
def test_lost_tail(draw):
    logits = np.full(262_145, -20.5, np.float32)
    logits[0] = 0
    rate = 1 - 1 / (1 + 262_144 * np.exp(-20.5))
    indices, _ = draw(logits, 1, 60_000, seed=7)
    assert stats.binomtest(int((indices > 0).sum()), 60_000, rate).pvalue > SIGNIFICANCE
    result = sbs.stochastic_beam_search(fixed_step(logits), 1, max_length=1, seed=0)
    assert result.log_probs[0] == pytest.approx(np.log1p(-rate), abs=2e-7)


@each_row_sampler
@pytest.mark.parametrize("size", [8, 5000])
@pytest.mark.parametrize("gap", [30, 500, 20_000])
def test_children_far_below_their_sibling_keep_their_law(gap, size, draw):
    probs = {1: 0.5, 2: 0.1, size - 2: 0.25, size - 1: 0.15}
    logits = np.full(size, -np.inf)
    logits[list(probs)] = np.log(list(probs.values())) - gap
    logits[0] = 0
    indices, gumbels = draw(logits, 4, 10_000, seed=8)
    assert (indices[:, 0] == 0).all()
    assert ordered_law_pvalue(indices[:, 1:].tolist(), probs, 3) > SIGNIFICANCE
    assert stats.kstest(gumbels[:, 1] + gap, "gumbel_r").pvalue > SIGNIFICANCE
