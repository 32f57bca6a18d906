"""Options that take one value for each input."""

import numpy as np
import pytest
from support import assert_identical, fixed_step, hash_step, random_table

import sbs_fast as sbs

TABLE = random_table(6, spread=2, masked=0.1)
TRIES = [sbs.Trie([[1, 0], [2, 3, 0], [2, 4, 5, 0]]), None, sbs.Trie([[5, 5, 0], [3, 0]])]
COMMON = {
    "k": [1, 9, 4],
    "max_length": [5, 0, 3],
    "min_length": [3, 0, 1],
    "temperature": [0.2, 1, 3.0],
    "constraint": TRIES,
    "bos": [0, 1, 2],
}
SAMPLING = COMMON | {"top_k": [2, None, 3], "top_p": [None, 0.4, 0.8], "min_p": [0.3, 0.05, None]}
SHARED = {"k": 5, "max_length": 4, "eos": 0, "bos": 1}


def step(beams):
    hashes = hash_step(beams.state, beams.last)
    return TABLE[hashes], hashes


def assert_each_is_as_alone(search, each, repeats=1):
    count = 3 * repeats
    lists = {name: values * repeats for name, values in each.items()}
    together = search(step, **SHARED | lists, batch=count, state=np.arange(count))
    for index in range(count):
        own = {name: values[index] for name, values in lists.items()}
        assert_identical(together[index], search(step, **SHARED | own, state=np.array([index])))


@pytest.mark.parametrize("name", SAMPLING)
def test_one_option_of_stochastic_search(name):
    assert_each_is_as_alone(sbs.stochastic_beam_search, {name: SAMPLING[name], "seed": [4, 5, 6]})


@pytest.mark.parametrize("name", COMMON)
def test_one_option_of_beam_search(name):
    assert_each_is_as_alone(sbs.beam_search, {name: COMMON[name]})


def test_all_options_in_a_large_batch():
    assert_each_is_as_alone(sbs.stochastic_beam_search, SAMPLING | {"seed": [1, 2, 3]}, 150)
    assert_each_is_as_alone(sbs.beam_search, COMMON, 150)


def test_masks_follow_each_temperature():
    logits = fixed_step([-59_000.0, -61_000.0])
    results = sbs.stochastic_beam_search(logits, 2, max_length=1, temperature=[1, 100], batch=2)
    assert list(map(len, results)) == [1, 2]


def test_arrays_serve_as_lists():
    arrays = {name: np.array(values) for name, values in COMMON.items()}
    options = {"eos": 0, "batch": 3, "state": np.arange(3)}
    assert_identical(
        sbs.beam_search(step, **arrays, **options), sbs.beam_search(step, **COMMON, **options)
    )


def test_a_search_states_its_largest_k_and_length():
    search = sbs.BeamSearch([2, 7, 3], max_length=[9, 2, 9], constraint=TRIES, batch=3)
    assert (search.k, search.max_length) == (7, 4)


@pytest.mark.parametrize("max_rows", [None, 6])
def test_a_sampler_draws_a_number_for_each_input(max_rows):
    options = {"max_length": 4, "bos": 1, "seed": 3, "batch": 3, "state": np.arange(3)}
    options["temperature"] = [0.5, 1, 2]
    sampler = sbs.Sampler(step, max_rows=max_rows, **options)
    first, second = sampler.draw([4, 0, 1]), sampler.draw(np.array([3, 5, 0]))
    assert [list(map(len, drawn)) for drawn in (first, second)] == [[4, 0, 1], [3, 5, 0]]
    assert len(second[1].weights) == 5  # nothing came before them
    with pytest.raises(ValueError, match="a later draw"):
        _ = second[0].weights
    sampler.draw(2)
    whole = sbs.stochastic_beam_search(step, [9, 7, 3], **options)
    assert_identical(sampler.samples, whole)
    left = [1 - np.exp(samples.drawn_log_probs).sum() for samples in whole]
    np.testing.assert_allclose(sampler.remaining_mass, left)


@pytest.mark.parametrize(
    ("name", "values", "error", "message"),
    [
        ("k", [1, 0], ValueError, "each entry of k must be at least 1"),
        ("k", [1.0, 2.0], TypeError, "each entry of k must be an integer"),
        ("k", [1, True], TypeError, "each entry of k must be an integer"),
        ("k", [1], ValueError, "k has 1 entries, but batch is 2"),
        ("k", {1, 2}, TypeError, "k must be a list or an array, not a set"),
        ("temperature", [1.0, np.nan], ValueError, "each entry of temperature must be above 0"),
        ("temperature", np.ones((2, 1)), TypeError, "each entry of temperature must be a number"),
        ("top_p", [0.5, 1.5], ValueError, r"each entry of top_p must be in \(0, 1\]"),
        ("min_length", [0, None], TypeError, "each entry of min_length must be an integer"),
        ("constraint", [[1, 0], [2, 0]], TypeError, "each entry of it, must be a Trie"),
        ("constraint", TRIES, ValueError, "constraint has 3 entries"),
        ("constraint", [None, sbs.Trie([[1]])], ValueError, "does not fit eos"),
    ],
)
def test_bad_entries(name, values, error, message):
    with pytest.raises(error, match=message):
        sbs.StochasticBeamSearch(**SHARED | {name: values}, batch=2)


@pytest.mark.parametrize("name", SAMPLING)
def test_a_list_needs_batch(name):
    with pytest.raises(TypeError, match=f"{name} must be one value; .* needs batch="):
        sbs.StochasticBeamSearch(**SHARED | {name: SAMPLING[name]})
