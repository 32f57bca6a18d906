"""Independent draws from a sample without replacement, against exact enumeration."""

import itertools
from collections import Counter

import numpy as np
import pytest
from support import SIGNIFICANCE, chi_square, fixed_step, log, random_model, sample

import sbs_fast as sbs
from sbs_fast import reference

TREE = reference.Tree(random_model(2, seed=2), max_length=3, eos=[0])  # of four leaves
COIN = fixed_step(log([0.6, 0.4]))


@pytest.mark.parametrize(("k", "n"), [(3, 3), (3, 2), (4, 5), (9, 4)])
def test_the_draws_are_independent_even_with_the_searchs_own_seed(k, n):
    leaves = reference.enumerate_leaves(TREE)
    samples = sample(TREE, k, batch=40_000, seed=1)
    indices = samples.with_replacement(n, seed=1)
    tokens = np.take_along_axis(samples.tokens, indices[..., None], axis=1)
    counts = Counter(
        tuple(tuple(token for token in row if token >= 0) for row in draws)
        for draws in tokens.tolist()
    )
    outcomes = list(itertools.product(leaves, repeat=n))
    found = [counts[tuple(leaf.tokens for leaf in outcome)] for outcome in outcomes]
    expected = [len(samples) * np.exp(sum(leaf.log_prob for leaf in each)) for each in outcomes]
    assert sum(found) == len(samples)
    assert chi_square(found, expected) > SIGNIFICANCE


def test_an_inputs_draws_depend_on_its_own_seed_alone():
    samples = sbs.stochastic_beam_search(COIN, [6, 7, 8], max_length=3, batch=3, seed=1)
    together = samples.with_replacement(6, seed=[5, 6, 7])
    assert together.tolist() == [samples[i].with_replacement(6, 5 + i).tolist() for i in range(3)]
    assert together.dtype == np.int64 and samples.with_replacement(0).shape == (3, 0)


def test_sequences_too_unlikely_for_a_double_never_repeat():
    samples = sbs.stochastic_beam_search(fixed_step(np.zeros(256)), 5, max_length=150, seed=1)
    assert samples.with_replacement(5).tolist() == [0, 1, 2, 3, 4]


def test_too_few_sequences_are_refused():
    samples = sbs.stochastic_beam_search(COIN, [8, 3], max_length=3, batch=2, seed=1)
    assert len(samples[0].with_replacement(100)) == 100
    with pytest.raises(ValueError, match="input 1 has only 3 sequences"):
        samples.with_replacement(4)
    with pytest.raises(ValueError, match="this sample has only 0 sequences"):
        sbs.Sampler(COIN, max_length=3).draw(0).with_replacement(1)
    with pytest.raises(ValueError, match="n must be at least 0"):
        samples[0].with_replacement(-1)


def test_dead_ends_are_refused():
    def half_dead(beams):
        return np.where(beams.last[:, None] == 1, -np.inf, np.zeros(2))

    with pytest.raises(ValueError, match="this sample has dead ends"):
        sbs.stochastic_beam_search(half_dead, 3, max_length=2, bos=0).with_replacement(1)


def test_it_raises_wherever_weights_do():
    sampler = sbs.Sampler(COIN, max_length=5, seed=1)
    sampler.draw(2)
    with pytest.raises(ValueError, match="a later draw"):
        sampler.draw(2).with_replacement(1)
    assert len(sampler.samples.with_replacement(4)) == 4
    with pytest.raises(ValueError, match="collect stops on what it has drawn"):
        sampler.collect(2).with_replacement(1)
