"""Stop sequences and stop functions."""

import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    assert_identical,
    fixed_step,
    prefix_hashes,
    random_model,
    sample,
    step_of,
    tree_law_pvalue,
    tuples,
    two_rounds,
    variant_of,
)

import sbs_fast as sbs
from sbs_fast import reference


def ending_with(sequences):
    def stop(tokens, _=None):
        rows = tokens.tolist()
        return np.array([any(row[-len(s) :] == s for s in sequences) for row in rows], bool)

    return stop


def stopped(tree, stop):
    """The reference tree in which a stop is one more way to end."""
    return variant_of(tree, ends=lambda rows, ended: ended | stop(rows, None) & (rows.shape[1] > 0))


SEARCHES = {
    "sample": (sbs.stochastic_beam_search, {"seed": 1}),
    "rounds": (two_rounds, {"seed": 1}),
    **{
        f"beam, {rule}": (sbs.beam_search, {"early_stopping": rule})
        for rule in (False, True, "never")
    },
}


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize(("size", "ends"), [(5, 1), (5, 4), (600, 150), (600, 590)])
@pytest.mark.parametrize("name", SEARCHES)
def test_single_tokens_give_what_eos_gives_and_the_model_never_sees_them(
    name, size, ends, as_function
):
    model, (search, options) = random_model(size, dtype=np.float32), SEARCHES[name]

    def step(beams):
        assert (beams.tokens >= ends).all()
        return model(beams.tokens)[:, ::-1] + beams.input_indices[:, None] * np.linspace(0, 1, size)

    options = options | {"max_length": 6, "batch": 5}
    stop = (lambda t, _: t[:, -1] < ends) if as_function else [[token] for token in range(ends)]
    assert_identical(
        search(step, 7, stop=stop, **options), search(step, 7, eos=range(ends), **options)
    )


STOPS = [[1, 2], [0, 0, 1], [2, 1, 2], [2, 2]]


@pytest.mark.parametrize("stop", [STOPS, ending_with(STOPS)], ids=["lists", "function"])
@pytest.mark.parametrize(
    ("masked", "options"),
    [(0, {}), (0, {"eos": [0], "min_length": 2, "temperature": 1.5}), (0.3, {"top_k": 2})],
)
def test_the_law(stop, masked, options):
    tree = reference.Tree(random_model(3, masked=masked), 3, **options)
    draws = map(tuples, sample(tree, 3, stop=stop, batch=20_000, seed=1))
    assert tree_law_pvalue(draws, stopped(tree, ending_with(STOPS)), 3) > SIGNIFICANCE


@pytest.mark.parametrize("rule", [False, True, "never"])
@pytest.mark.parametrize("share", [0.1, 0.6, 0.95])
@pytest.mark.parametrize("size", [6, 300])
def test_beam_search_follows_the_reference_and_asks_about_each_child_once(size, share, rule):
    def by_hash(tokens, _):
        return prefix_hashes(tokens) * 7919 % 1009 < share * 1009

    def watched(tokens, inputs):
        asked.extend(map(tuple, tokens.tolist()))
        calls.append(tokens.shape[1])
        return by_hash(tokens, inputs)

    for seed in range(5):
        asked, calls = [], []
        tree = reference.Tree(random_model(size, seed=seed), 6, eos=[0], min_length=3)
        options = {"max_length": 6, "eos": 0, "min_length": 3, "early_stopping": rule}
        found = sbs.beam_search(step_of(tree), 4, stop=watched, **options)
        expected = reference.beam_search(stopped(tree, by_hash), 4, early_stopping=rule)
        assert tuples(found) == [leaf.tokens for leaf in expected]
        assert len(asked) == len(set(asked)) and np.bincount(calls).max() < 8


def test_a_function_is_told_each_candidates_input():
    def stop(tokens, inputs):
        return inputs + 1 == tokens.shape[1]

    for search in sbs.beam_search, sbs.stochastic_beam_search:
        results = search(fixed_step(np.zeros(4000)), 3, max_length=40, batch=40, stop=stop)
        assert (results.lengths == np.arange(1, 41)[:, None]).all() and results.finished.all()


def test_a_function_that_stops_everything_is_asked_about_k_children():
    def stop(tokens, _):
        asked.append(len(tokens))
        return np.ones(len(tokens), bool)

    asked = []
    assert len(sbs.beam_search(fixed_step(np.zeros(50_000)), 4, max_length=9, stop=stop)) == 4
    assert asked == [4]


def test_the_start_token_is_not_part_of_a_suffix():
    result = sbs.greedy_search(fixed_step([0.0, 1.0]), max_length=5, bos=1, stop=[[1, 1]])
    assert tuples(result) == [(1, 1)]


@pytest.mark.parametrize("size", [4, 50_000])
def test_a_step_whose_stop_function_fails_can_be_taken_again(size):
    def stop(tokens, _):
        calls.append(None)
        if len(calls) % 5 == 0:
            raise KeyError
        return tokens[:, -1] % 3 == 0

    calls, logits = [], np.random.default_rng(0).normal(size=(5, size))
    options = {"max_length": 9, "early_stopping": "never"}
    search = sbs.BeamSearch(5, stop=stop, **options)
    while not search.done:
        try:
            search.advance(logits[: len(search.beams)])
        except KeyError:
            calls = [None] * 6
    expected = sbs.beam_search(lambda b: logits[: len(b)], 5, eos=range(0, size, 3), **options)
    assert_identical(search.result(), expected)


@pytest.mark.parametrize(
    ("stop", "error", "message"),
    [
        ([1, 2], TypeError, "list of token lists"),
        (["\n"], TypeError, "decodes the tokens"),
        ("\n", TypeError, "decodes the tokens"),
        (3, TypeError, "list of token lists"),
        ([[1], []], ValueError, "number 1 is"),
        ([[-2]], ValueError, "each token of stop"),
        (np.zeros((1001, 1000), int), ValueError, "at most 1,000,000 tokens"),
        (lambda tokens, _: tokens[:, -1], TypeError, "return booleans, not int64"),
        (lambda tokens, _: True, ValueError, r"shape \(2,\), one for each candidate"),
    ],
)
def test_bad_stops(stop, error, message):
    with pytest.raises(error, match=message):
        sbs.beam_search(fixed_step(np.zeros(3)), 2, max_length=2, stop=stop)
