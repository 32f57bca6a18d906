"""Every search against the reference, over random trees and options."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import options_of, prefix_hashes, random_model, sample, step_of, tuples

import sbs_fast as sbs
from sbs_fast import reference

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@st.composite
def trees(draw, truncated):
    size, seed = draw(st.integers(1, 5)), draw(st.integers(0, 1000))
    eos = draw(st.lists(st.integers(0, size - 1), max_size=2, unique=True))
    model = random_model(
        size,
        seed=seed,
        spread=draw(st.sampled_from([0.3, 2, 40])),
        masked=draw(st.sampled_from([0, 0.3])),
    )
    tree = reference.Tree(
        model,
        max_length=draw(st.integers(0, 4)),
        eos=eos,
        min_length=draw(st.integers(0, 2)),
        temperature=draw(st.sampled_from([1.0, 0.5, 3.0])),
        mask_below=draw(st.sampled_from([None, -1.0])),
        done=draw(st.sampled_from([None, lambda prefixes: prefix_hashes(prefixes) % 5 == 3])),
    )
    if draw(st.booleans()):
        whole = reference.Tree(lambda prefixes: np.zeros((len(prefixes), size)), 3, eos)
        leaves = [leaf.tokens for leaf in reference.enumerate_leaves(whole)]
        ended = [tokens for tokens in leaves if not eos or tokens[-1] in eos]
        tree = dataclasses.replace(tree, allowed=draw(st.sets(st.sampled_from(ended), min_size=1)))
        if eos and (longest := max(map(len, tree.allowed))) <= tree.max_length:
            tree = dataclasses.replace(tree, min_length=min(tree.min_length, longest - 1))
    if truncated:
        tree = dataclasses.replace(
            tree,
            top_k=draw(st.none() | st.integers(1, 4)),
            top_p=draw(st.sampled_from([None, 0.3, 0.8])),
            min_p=draw(st.sampled_from([None, 0.2])),
        )
    return tree


@seeded
@given(trees(truncated=True), st.integers(1, 12), st.integers(0, 2**64 - 1))
def test_stochastic_search_ranks_the_leaves_of_the_reference(tree, k, seed):
    leaves = reference.enumerate_leaves(tree)
    expected = {leaf.tokens: leaf.log_prob for leaf in leaves if not leaf.dead_end}
    everything = sample(tree, 1000, seed=seed)
    assert len(everything) == len(expected)
    assert dict(zip(tuples(everything), everything.log_probs, strict=True)) == pytest.approx(
        expected
    )
    assert everything.dead_ends == len(leaves) - len(expected)
    assert (np.diff(everything.gumbels) <= 0).all()

    some = sample(tree, k, seed=seed)
    assert len(some) + some.dead_ends == min(k, len(leaves))
    assert tuples(some) == tuples(everything)[: len(some)]
    assert (some.threshold == -np.inf) == (k >= len(leaves))


@seeded
@given(
    trees(truncated=True), st.lists(st.integers(1, 6), min_size=1, max_size=5), st.integers(0, 99)
)
def test_rounds_of_a_sampler_are_one_search(tree, rounds, seed):
    sampler = sbs.Sampler(step_of(tree), seed=seed, **options_of(tree))
    drawn = [sequence for n in rounds for sequence in tuples(sampler.draw(n))]
    whole, together = sample(tree, sum(rounds), seed=seed), sampler.samples
    assert drawn == tuples(whole) == tuples(together)
    for name in ("gumbels", "log_probs", "finished", "threshold", "dead_ends", "weights"):
        np.testing.assert_array_equal(getattr(together, name), getattr(whole, name))
    left = 1 - np.exp(whole.drawn_log_probs).sum()
    assert sampler.remaining_mass == pytest.approx(left, abs=1e-12)
    assert sampler.exhausted == (whole.threshold == -np.inf)


@seeded
@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@given(trees(truncated=False), st.integers(1, 7), st.sampled_from([-1, 0, 0.7, 1, 2]))
def test_beam_search_is_the_reference(early_stopping, tree, k, length_penalty):
    rules = {"length_penalty": length_penalty, "early_stopping": early_stopping}
    expected = reference.beam_search(tree, k, **rules)
    result = sbs.beam_search(step_of(tree), k, **rules, **options_of(tree))
    scores = np.array([leaf.score for leaf in expected])
    assert result.scores == pytest.approx(scores, abs=1e-12)
    if (np.abs(scores) > 1e-12).all() and (np.diff(scores) < -1e-12).all():  # else rounding decides
        assert tuples(result) == [leaf.tokens for leaf in expected]


@seeded
@given(trees(truncated=False))
def test_greedy_search_takes_the_best_token(tree):
    prefix = np.empty((1, 0), np.int64)
    while len(prefix) and not tree.is_leaf(prefix)[0]:
        log_probs = tree.ranking_log_probs(prefix)
        prefix = np.column_stack([prefix, log_probs.argmax(axis=1)])[
            log_probs.max(axis=1) > -np.inf
        ]
    result = sbs.greedy_search(step_of(tree), **options_of(tree))
    assert tuples(result) == [tuple(row) for row in prefix.tolist()]
