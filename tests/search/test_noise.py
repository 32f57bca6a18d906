"""Noise belongs to the tree: one seed fixes one ranking of all leaves."""

import numpy as np
import pytest
from support import assert_identical, fixed_step, random_model, sample, tuples

import sbs_fast as sbs
from sbs_fast.reference import Tree

TREE = Tree(random_model(7, dtype=np.float32), max_length=12, eos=[0])


def assert_nested(small, large):
    count = len(small)
    assert tuples(small) == tuples(large)[:count]
    assert_identical(small.gumbels, large.gumbels[:count])
    assert_identical(small.log_probs, large.log_probs[:count])
    assert small.threshold == large.gumbels[count]


@pytest.mark.parametrize("size", [3, 300, 5000])
def test_a_sample_is_the_start_of_every_larger_one(size):
    tree = Tree(random_model(size, spread=3, dtype=np.float32), max_length=30, eos=[1])
    largest = sample(tree, 200, seed=1)
    for k in (1, 2, 7, 64, 199):
        assert_nested(sample(tree, k, seed=1), largest)


@pytest.mark.parametrize("seed", range(5))
def test_nesting_survives_tied_gumbels(seed):
    # Beside -1e20 the noise rounds away, so leaves tie in whole groups.
    step, options = fixed_step([0, -1e20, -1e20, -1e20]), {"max_length": 4, "mask_below": -np.inf}
    largest = sbs.stochastic_beam_search(step, 256, seed=seed, **options)
    assert len(set(largest.gumbels)) < 10
    for k in range(1, 100):
        assert_nested(sbs.stochastic_beam_search(step, k, seed=seed, **options), largest)
    sampler = sbs.Sampler(step, seed=seed, **options)
    assert [s for _ in range(37) for s in tuples(sampler.draw(7))] == tuples(largest)


def test_an_input_does_not_depend_on_its_batch_mates():
    lengths = [12, 0, 3, 9]
    together = sbs.stochastic_beam_search(
        lambda beams: TREE.logits(beams.tokens), 5, max_length=lengths, eos=0, batch=4, seed=2
    )
    assert len({result.seed for result in together}) == 4
    for result, length in zip(together, lengths, strict=True):
        assert_identical(result, sample(Tree(TREE.logits, length, eos=[0]), 5, seed=result.seed))


def test_a_batch_spreads_its_seed_by_position():
    assert_identical(sample(TREE, 3, batch=2, seed=3), sample(TREE, 3, batch=5, seed=3)[:2])


@pytest.mark.parametrize(
    "seed", [None, 0, 2**64 - 1, 2**127, np.int32(5), np.random.default_rng(1)]
)
def test_the_recorded_seed_reproduces_a_result(seed):
    result = sample(TREE, 5, seed=seed)
    assert type(result.seed) is int
    assert_identical(result, sample(TREE, 5, seed=result.seed))


@pytest.mark.parametrize("seed", [None, np.random.default_rng(1)])
def test_fresh_seeds_give_fresh_samples(seed):
    assert sample(TREE, 5, seed=seed).gumbels[0] != sample(TREE, 5, seed=seed).gumbels[0]


@pytest.mark.parametrize("padding", [1, 200, 5000, 70_000])
def test_trailing_masks_change_no_draw(padding):
    def padded(prefixes):
        return np.pad(TREE.logits(prefixes), [(0, 0), (0, padding)], constant_values=-1e9)

    assert tuples(sample(Tree(padded, 12, eos=[0]), 20, seed=4)) == tuples(sample(TREE, 20, seed=4))


def by_search(logits):
    results = sbs.stochastic_beam_search(
        lambda _: logits, 5, max_length=1, batch=len(logits), seed=5
    )
    return np.array([result.tokens[:, 0] for result in results])


@pytest.mark.parametrize("draw", [by_search, lambda logits: sbs.gumbel_top_k(logits, 5, seed=5)[0]])
def test_the_last_bits_of_the_logits_seldom_change_a_draw(draw):
    logits = np.random.default_rng(0).normal(size=(2000, 5000)).astype(np.float32)
    nudged = logits + np.random.default_rng(1).normal(scale=1e-6, size=logits.shape)
    changed = draw(logits) != draw(nudged)
    assert changed.any(axis=1).sum() <= 2
