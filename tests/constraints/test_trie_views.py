"""Leaving sequences out of a trie, finding them, and listing them."""

import pickle
import sys

import numpy as np
import pytest
from support import (
    assert_identical,
    fixed_step,
    needs_plain_allocator,
    output_of,
    random_model,
    tuples,
    two_rounds,
)

import sbs_fast as sbs


def ragged_items(rng, size, count=300):
    """With repeats. Each ends with token 0."""
    lengths = rng.integers(1, 5, count)
    return [(*(rng.integers(1, size, length).tolist()), 0) for length in lengths]


def listed(trie):
    return [tuple(sequence.tolist()) for sequence in trie]


SEARCHES = {
    "sample": (sbs.stochastic_beam_search, {"seed": 1}),
    "truncated": (sbs.stochastic_beam_search, {"seed": 1, "top_p": 0.8, "min_length": 2}),
    "rounds": (two_rounds, {"seed": 1}),
    "beam": (sbs.beam_search, {"early_stopping": "never"}),
}


@pytest.mark.parametrize("share", [0.02, 0.5, 0.9])
@pytest.mark.parametrize(("size", "count"), [(4, 300), (700, 3000)])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_view_gives_what_a_trie_of_the_rest_gives(name, size, count, share):
    rng = np.random.default_rng(0)
    items = ragged_items(rng, size, count)
    seen = [item for item in sorted(set(items)) if rng.random() < share]
    view = sbs.Trie(items).without(seen[::2]).without(seen * 2)
    rest = sbs.Trie(set(items) - set(seen))
    assert (len(view), view.depth, listed(view)) == (len(rest), rest.depth, listed(rest))

    model, (search, options) = random_model(size, dtype=np.float32), SEARCHES[name]
    found, expected = (
        search(lambda b: model(b.tokens), 20, max_length=9, eos=0, constraint=trie, **options)
        for trie in (view, rest)
    )
    assert_identical(found, expected)


@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
def test_a_recommender_gets_k_items_that_each_user_has_not_seen(search):
    rng = np.random.default_rng(0)
    items, logits = rng.integers(64, size=(20_000, 4)), rng.normal(scale=4, size=(64, 64))
    catalogue = sbs.Trie(items)

    def recommend(k, constraint):
        options = {"max_length": 4, "bos": [0, 1], "batch": 2, "constraint": constraint}
        return search(lambda beams: logits[beams.last], k, **options).tokens

    seen = recommend(500, catalogue)
    fresh = recommend(100, [catalogue.without(each) for each in seen])
    np.testing.assert_array_equal(items[catalogue.index(fresh)], fresh)
    for old, new in zip(catalogue.index(seen), catalogue.index(fresh), strict=True):
        assert len(set(new) - set(old)) == 100


def test_what_is_absent_is_ignored():
    trie = sbs.Trie([[1, 2], [1, 3], [4]])
    for absent in [], np.empty((0, 2), int), [[1], [], [1, 2, 3], [-1, -1], [2**40], [1, -1, 2]]:
        assert listed(trie.without(absent)) == [(1, 2), (1, 3), (4,)]
    assert listed(trie.without(np.array([[[4, -1]], [[1, 3]]]))) == [(1, 2)]
    assert listed(trie.without(sbs.Trie([[4], [5]]))) == [(1, 2), (1, 3)]
    assert len(trie) == 3
    with pytest.raises(TypeError, match="iterable of token sequences"):
        trie.without([1, 2])


@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
@pytest.mark.parametrize("rows", [np.array, list])
def test_a_user_who_has_seen_everything_gets_nothing(search, rows):
    trie = sbs.Trie([[1, 2], [3]])
    empty = trie.without(trie)
    assert (len(empty), empty.depth, listed(empty)) == (0, 0, [])
    options = {"max_length": 5, "batch": 3, "constraint": [trie, empty, empty.without([[3]])]}
    results = search(lambda beams: rows(np.zeros((len(beams), 4))), 5, **options)
    assert results.counts.tolist() == [2, 0, 0]


@pytest.mark.parametrize("size", [4, 70_000])
def test_index_gives_first_positions_which_a_view_keeps(size):
    items = ragged_items(np.random.default_rng(1), size)
    expected = [items.index(item) for item in items]
    trie, padded = sbs.Trie(items), np.array([item + (-1,) * (6 - len(item)) for item in items])
    assert trie.index(items).tolist() == trie.index(padded).tolist() == expected
    assert trie.index(padded.reshape(3, 100, 6)).tolist() == np.reshape(expected, (3, 100)).tolist()
    assert trie.index(items[7]) == trie.index(padded[7]) == expected[7]
    view = trie.without(items[:5])
    assert view.index(padded).tolist() == [-1 if first < 5 else first for first in expected]
    assert items[0] in trie and items[0] not in view


def test_index_of_what_is_missing():
    trie = sbs.Trie([[1, 2], [3]])
    assert trie.index([[1], [-1, -1], [], [3, 3], [3, -1, 3], [2**32 + 3]]).tolist() == [-1] * 6
    assert trie.index([]).shape == (0,) and trie.index(np.empty((2, 0, 0), int)).shape == (2, 0)
    with pytest.raises(TypeError, match="integer tokens"):
        trie.index([1.0, 2.0])


def test_iteration_is_sorted_and_survives_changes_to_what_it_yields():
    items = ragged_items(np.random.default_rng(2), 50, 5000)
    found = []
    for sequence in sbs.Trie(items):
        found.append(tuple(sequence.tolist()))
        sequence[:] = 0
    assert found == sorted(set(items))


def test_views_pickle_their_base_once():
    items = np.random.default_rng(3).integers(99, size=(20_000, 3))
    trie = sbs.Trie(items)
    views = [trie.without(items[i : i + 1]).without(items[-3:]) for i in range(20)]
    data = pickle.dumps(views)
    assert len(data) < 1.1 * trie.nbytes
    view = pickle.loads(data)[4]
    np.testing.assert_array_equal(view.index(items), views[4].index(items))
    result = sbs.beam_search(fixed_step(np.zeros(99)), 10**5, max_length=3, constraint=view)
    assert sorted(tuples(result)) == listed(views[4])


@needs_plain_allocator
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("removed", [3, 10, 30])
def test_many_views_take_little_address_space(removed):
    code = f"""
        import numpy as np, sbs_fast as sbs
        size = lambda: 4096 * int(open("/proc/self/statm").read().split()[0])
        rng = np.random.default_rng(0)
        codes = rng.integers(256, size=(10_000, 4))
        trie, seen = sbs.Trie(codes), [codes[rng.integers(10_000, size={removed})] for _ in codes]
        before = size()
        views = [trie.without(each) for each in seen]
        print(size() - before)
    """
    assert int(output_of(code)) < 40e6
