"""Biases and penalties, against the same done by hand."""

import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    Listed,
    assert_identical,
    fixed_step,
    options_of,
    random_model,
    step_of,
    tree_law_pvalue,
    tuples,
    two_rounds,
    variant_of,
)
from support.penalties import KINDS, PROMPT, by_hand, penalized

import sbs_fast as sbs
from sbs_fast import reference


def peaked_model(size, dtype):
    """A few tokens, far apart, hold most of the probability, so that they repeat."""
    model, boosts = random_model(size, dtype=dtype), np.zeros(size, dtype)
    boosts[[0, 1, 2, 4, size // 2, size - 1]] = np.log(size)
    return lambda prefixes: model(prefixes) + boosts - np.array(np.log(size), dtype)


def constraints(size):
    rng = np.random.default_rng(0)
    allowed = {(*rng.choice([1, 2, 4, size - 1], n).tolist(), 0) for n in rng.integers(6, size=999)}
    return allowed, {"none": None, "trie": sbs.Trie(allowed), "grammar": Listed(allowed, size)}


@pytest.mark.parametrize("masked", [0, 0.2])
@pytest.mark.parametrize("kind", ["repetition", "all"])
def test_the_law(kind, masked):
    tree = reference.Tree(random_model(5, masked=masked), 3, [0], 1, temperature=1.4, top_k=2)
    penalties = sbs.Penalties([PROMPT] * 20_000, **KINDS[kind])
    results = sbs.stochastic_beam_search(
        step_of(tree), 3, penalties=penalties, batch=20_000, seed=1, **options_of(tree)
    )
    assert tree_law_pvalue(map(tuples, results), penalized(tree, KINDS[kind]), 3) > SIGNIFICANCE


@pytest.mark.parametrize("constraint", ["none", "trie", "grammar"])
@pytest.mark.parametrize(
    ("size", "dtype"),
    [(6, np.float16), (6, np.float64), (900, np.float32), (900, ml_dtypes.bfloat16), (900, float)],
)
@pytest.mark.parametrize("kind", KINDS)
def test_sampling_and_greedy_search_see_penalized_logits(kind, size, dtype, constraint):
    tree = reference.Tree(peaked_model(size, dtype), 7, eos=[0], min_length=2, temperature=0.7)
    options = options_of(tree) | {"constraint": constraints(size)[1][constraint]}
    penalties = sbs.Penalties([PROMPT], **KINDS[kind])
    for search in (
        lambda step, **more: [sbs.stochastic_beam_search(step, 40, seed=1, **more)],
        lambda step, **more: two_rounds(step, 9, seed=1, top_p=0.9, **more),
        lambda step, **more: [sbs.greedy_search(step, **more)],
    ):
        found = search(step_of(tree), penalties=penalties, **options)[-1]
        expected = search(step_of(penalized(tree, KINDS[kind])), **options)[-1]
        np.testing.assert_array_equal(found.tokens, expected.tokens)
        np.testing.assert_allclose(found.token_log_probs, expected.token_log_probs, atol=1e-5)


@pytest.mark.parametrize("constraint", ["none", "trie", "grammar"])
@pytest.mark.parametrize("rule", [False, "never"])
@pytest.mark.parametrize("size", [6, 900])
@pytest.mark.parametrize("kind", KINDS)
def test_beam_search_penalizes_log_probabilities(kind, size, rule, constraint):
    allowed, named = constraints(size)
    allowed = named[constraint] and allowed
    tree = reference.Tree(peaked_model(size, float), 6, [0], 2, temperature=0.7, allowed=allowed)
    if rule == "never" and kind not in ("repetition", "ngrams"):  # which is inexact under boosts
        tree = dataclasses.replace(tree, min_length=5)
    options = options_of(tree) | {"constraint": named[constraint], "early_stopping": rule}
    found = sbs.beam_search(
        step_of(tree), 5, penalties=sbs.Penalties([PROMPT], **KINDS[kind]), **options
    )
    oracle = variant_of(tree, ranking_log_probs=lambda p, v: by_hand(v, p, PROMPT, **KINDS[kind]))
    expected = reference.beam_search(oracle, 5, early_stopping=rule)
    assert tuples(found) == [leaf.tokens for leaf in expected]
    np.testing.assert_allclose(found.log_probs, [leaf.log_prob for leaf in expected])


@pytest.mark.parametrize("size", [6, 60_000])
def test_each_input_has_its_own_prompt_on_any_thread(size):
    prompts = np.array([[1, 2, 1, -1], [-1, -1, 4, 4], [-1] * 4, [2, 4, 0, 5]] * 3)
    logits = np.log(size) * np.isin(np.arange(size), [0, 1, 2, 4, 5]).astype(np.float32)

    def run(prompts, **options):
        penalties = pickle.loads(pickle.dumps(sbs.Penalties(prompts, **KINDS["all"])))
        options |= {"max_length": 6, "penalties": penalties}
        return sbs.stochastic_beam_search(fixed_step(logits), 8, **options)

    alone = [run([row[row >= 0]], seed=seed, threads=1) for seed, row in enumerate(prompts)]
    assert_identical(run(prompts, seed=range(12), batch=12, threads=4), alone)


@pytest.mark.parametrize("padding", [0, 600])
@pytest.mark.parametrize(
    ("logits", "bias", "mask_below", "expected"),
    [
        ([0, -1e9, 0], {1: 1e9}, None, {0: 0, 2: 0}),
        ([0, -7e4, 0], {1: 7e4}, None, {0: 0, 2: 0}),
        ([0, 1, -1e9], {1: -1e5}, None, {0: 0, 1: -99999}),
        ([0, -1, -5], {1: -9, 2: 9}, -4, {0: 0, 1: -10}),
        ([-59999, -60001, -7e4], {0: 59999, 1: 6e4}, None, {0: 0, 1: -1}),
    ],
)
def test_masks_are_judged_before_the_penalties(logits, bias, mask_below, expected, padding):
    step = fixed_step(np.array(logits + [-np.inf] * padding, np.float32))
    options = {"max_length": 1, "mask_below": mask_below, "penalties": sbs.Penalties(bias=bias)}
    log_probs = reference.log_softmax(np.array([list(expected.values())], float))[0]
    for drawn in sbs.stochastic_beam_search(step, 9, batch=2, **options):
        found = dict(zip(drawn.tokens[:, 0].tolist(), drawn.log_probs, strict=True))
        assert found == pytest.approx(dict(zip(expected, log_probs, strict=True)), abs=1e-6)
    assert sorted(sbs.beam_search(step, 9, **options).tokens[:, 0]) == list(expected)
    assert sbs.greedy_search(step, **options).tokens.tolist() == [[0]]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("size", [3, 600])
def test_a_ban_does_not_hide_a_bad_logit(size, bad):
    step = fixed_step(np.where(np.arange(size) == 1, bad, 0))
    options = {"max_length": 1, "penalties": sbs.Penalties([[1]], no_repeat_ngram=1)}
    for search in (
        lambda: sbs.stochastic_beam_search(step, 2, **options),
        lambda: sbs.beam_search(step, 2, normalize=False, **options),
        lambda: sbs.greedy_search(step, **options),
    ):
        with pytest.raises(ValueError, match=r"NaN or \+inf"):
            search()


def test_a_penalized_token_that_ties_goes_in_the_order_of_the_tokens():
    penalties = sbs.Penalties(bias={1: 0.0, 3: 0.0})
    found = sbs.beam_search(fixed_step(np.zeros(5)), 5, max_length=1, penalties=penalties)
    assert found.tokens[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_greedy_search_object_penalizes_as_the_function_does():
    options = {"max_length": 6, "penalties": sbs.Penalties(repetition=3.0)}
    step, search = fixed_step([4.0, 2.0, 0.0]), sbs.GreedySearch(**options)
    while not search.done:
        search.advance(step(search.beams))
    assert_identical(search.result(), sbs.greedy_search(step, **options))
    assert (
        tuples(search.result())
        == [(0, 1, 0, 0, 0, 0)]
        != tuples(sbs.beam_search(step, 1, **options))
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"prompts": [1, 2]}, TypeError, r"such as \[tokens\] for one"),
        ({"prompts": [[1], [2]]}, ValueError, "2 prompts, but the search has 1"),
        ({"prompts": [[-2]]}, ValueError, "each token of prompts"),
        ({"prompts": np.zeros((1, 10**7 + 1), np.int8)}, ValueError, "at most 10,000,000"),
        ({"repetition": 0}, ValueError, "repetition must be from"),
        ({"presence": np.nan}, ValueError, "presence must be from"),
        ({"no_repeat_ngram": 1.5}, TypeError, "no_repeat_ngram must be an integer"),
        ({"bias": [1.0]}, TypeError, "map tokens to amounts"),
        ({"bias": {(1, 2): 1.0}}, TypeError, "each token of bias"),
        ({"bias": {1: np.inf}}, ValueError, "each amount of bias"),
        ({"bias": {3: 1.0}}, ValueError, "vocabulary of 3, which does not fit the bias's token 3"),
    ],
)
def test_bad_penalties(arguments, error, message):
    with pytest.raises(error, match=message):
        sbs.greedy_search(
            fixed_step(np.zeros(3)), max_length=1, penalties=sbs.Penalties(**arguments)
        )


def test_a_keyword_of_transformers_is_answered_with_ours():
    with pytest.raises(TypeError, match=r"'repetition_penalty'; pass penalties=Penalties\(prompts"):
        sbs.greedy_search(fixed_step(np.zeros(3)), max_length=1, repetition_penalty=1.2)
