"""Telling masks from low scores."""

import ml_dtypes
import numpy as np
import pytest
from support import fixed_step, tuples

import sbs_fast as sbs
from sbs_fast import reference

SEARCHES = {
    "stochastic": sbs.stochastic_beam_search,
    "truncated": lambda *args, **options: sbs.stochastic_beam_search(*args, top_k=9, **options),
    "sampler": lambda step, k, **options: sbs.Sampler(step, **options).draw(k),
    "beam": sbs.beam_search,
}
every_search = pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
short_and_long = pytest.mark.parametrize("padding", [0, 3000])


def probabilities(search, logits, padding=0, **options):
    row = np.concatenate([logits, np.full(padding, -1e9)])
    result = search(fixed_step(row), 9, max_length=1, **options)
    return dict(zip(result.tokens.ravel().tolist(), np.exp(result.log_probs), strict=True))


@every_search
@short_and_long
def test_scores_on_both_sides_of_minus_sixty_thousand(search, padding):
    found = probabilities(search, [-59999.5, -60000.1, -60000.2, -1e5], padding)
    assert found == pytest.approx({0: 0.489, 1: 0.268, 2: 0.243}, abs=5e-4)


@every_search
@pytest.mark.parametrize(
    ("logits", "temperature", "possible"),
    [
        ([0, -65504, -5e4], 1, {0, 2}),
        ([0, -74_500, -74_501], 100, {0, 1}),
        ([0, -9.9e7, -1e8], 1e9, {0, 1}),
        ([-59_990, -60_735, -60_736], 1, {0, 1}),
    ],
)
def test_the_band_is_judged_by_its_distance_from_the_maximum(search, logits, temperature, possible):
    assert set(probabilities(search, logits, temperature=temperature)) == possible
    tree = reference.Tree(lambda _: np.array([logits], float), 1, temperature=temperature)
    assert {leaf.tokens[0] for leaf in reference.enumerate_leaves(tree)} == possible


@every_search
@short_and_long
def test_the_maximum_counts_though_min_length_bans_it(search, padding):
    options = {"eos": 0, "min_length": 1}
    assert set(probabilities(search, [-59_999, -60_001], padding, **options)) == {1}
    assert probabilities(search, [0, -70_000, -70_001], padding, **options) == {}


@every_search
@pytest.mark.parametrize(
    "logits", [[-159999.5, -160000.1, -160000.2], [-7e4], [-7e4, -7e4, -np.inf]], ids=str
)
def test_a_row_that_could_be_either_raises(search, logits):
    with pytest.raises(ValueError, match=r"mask_below.*row 0, input 0, depth 0"):
        probabilities(search, logits)
    assert sum(probabilities(search, logits, mask_below=-np.inf).values()) == pytest.approx(1)


@every_search
@short_and_long
def test_a_row_filled_with_one_mask_is_a_dead_end(search, padding):
    assert probabilities(search, [-65504.0] * 3, padding) == {}


def test_only_the_logits_that_are_read_count():
    logits, trie = [0, -70_000, -70_001], sbs.Trie([[1], [2]])
    assert probabilities(sbs.beam_search, logits, constraint=trie) == {}
    with pytest.raises(ValueError, match="mask_below"):
        probabilities(sbs.stochastic_beam_search, logits, constraint=trie)
    with pytest.raises(ValueError, match="mask_below"):
        probabilities(sbs.beam_search, logits, constraint=trie, normalize=False)


@every_search
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("mask", [-1e4, -10_003.3, -0.1, 1e-7, 0.0, 33.3, -1e-40, -1e-300])
def test_a_given_bound_is_rounded_as_the_mask_was(search, dtype, mask):
    rounded = np.array(mask).astype(dtype)
    logits = np.array([rounded, np.nextafter(rounded, dtype(np.inf))], dtype)
    assert tuples(search(fixed_step(logits), 2, max_length=1, mask_below=mask)) == [(1,)]


@every_search
def test_a_given_bound_beyond_the_dtype(search):
    step = fixed_step(np.array([-65504, -np.inf], np.float16))
    assert tuples(search(step, 2, max_length=1, mask_below=-1e9)) == [(0,)]
    assert tuples(search(step, 2, max_length=1, mask_below=1e9)) == []
