"""The paths that work across rows give the bits of the merge, which a list of rows always takes."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from support import assert_identical, fixed_step, hash_step, random_table, tuples

import sbs_fast as sbs
from sbs_fast import _core

ROWS = {
    "normal": lambda size: random_table(size),
    "peaked": lambda size: random_table(size, spread=12),
    "masked": lambda size: random_table(size, masked=0.6),
    "tied": lambda size: random_table(size, spread=0.6).round(),
    "offset": lambda size: random_table(size, spread=3) + 3000,
    "unclear_masks": lambda size: np.where(
        random_table(size) > 0.5, -6e4, -59_990.0 + np.arange(size) % 2
    ),
}
SHAPES = [(1, 1), (70, 1), (37, 3), (9, 11), (2, 40), (1, 700)]  # batch and k
SIZES = [1, 2, 5, 16, 17, 100, 129, 256]
ALLOWED = sbs.Trie([[*row, 0] for row in np.random.default_rng(0).integers(1, 5, (90, 4)).tolist()])


def with_paths(run):
    """Return what `run()` gives or the error that it raises, and the paths that chose any beam."""
    searches, advance = set(), _core.Search.advance

    def noting_advance(search, logits, done):
        searches.add(search)
        return advance(search, logits, done)

    with mock.patch.object(_core.Search, "advance", noting_advance):
        try:
            outcome = run()
        except ValueError as error:
            outcome = str(error)
    return outcome, {path for each in searches for path, n in each.path_counts().items() if n}


def assert_same_as_merge(search, table, batch, k, *, path=None, may_decline=False, **options):
    """Compare a fast path, by default that of short rows, with the merge.

    The path must choose some beam, unless it `may_decline` them all.
    """

    def run(form):
        def step(beams):
            hashes = hash_step(beams.state, beams.last)
            return form(table[hashes]), hashes, hashes % 23 == 5

        shared = {"max_length": 6, "bos": 0, "batch": batch, "state": np.arange(batch)}
        return with_paths(lambda: search(step, k, record_tree=True, **shared | options))

    (fast, fast_paths), (merged, merged_paths) = run(np.asarray), run(list)
    assert_identical(fast, merged)

    is_beam_search = search is sbs.beam_search
    path = path or ("short_row_selector" if is_beam_search else "short_row_sampler")
    is_lone_row = not is_beam_search and batch == 1 and k == 1  # which the sampler never takes
    assert fast_paths <= {path, "merge"}
    assert path in fast_paths or may_decline or is_lone_row
    # A search that fails at its first beam has chosen none.
    assert merged_paths == {"merge"} or (isinstance(merged, str) and not merged_paths)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    ("search", "seed"), [(sbs.stochastic_beam_search, {"seed": 1}), (sbs.beam_search, {})]
)
def test_rows_of_each_kind(search, seed, rows, size):
    table = ROWS[rows](size).astype(np.float32)
    # Unclear masks are left to the merge, and tiny rows can end a beam before it has two members.
    options = seed | {"may_decline": rows == "unclear_masks" or size <= 2}
    for batch, k in SHAPES:
        assert_same_as_merge(search, table, batch, k, **options)
        assert_same_as_merge(
            search, table, batch, k, eos=[0, min(3, size - 1)], min_length=2, **options
        )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("search", "options"),
    [
        (sbs.stochastic_beam_search, {"top_k": 3, "temperature": 2.0}),
        (sbs.stochastic_beam_search, {"top_p": 0.8, "min_p": 0.1, "eos": 1, "min_length": 3}),
        (sbs.stochastic_beam_search, {"temperature": 1e-4}),
        (sbs.stochastic_beam_search, {"constraint": ALLOWED, "eos": 0, "top_p": 0.9}),
        (sbs.beam_search, {"temperature": 1e25, "may_decline": True}),  # all scores tie
        (sbs.beam_search, {"normalize": False, "eos": 2}),
        (sbs.beam_search, {"early_stopping": "never", "eos": [0, 1, 2], "length_penalty": 0.3}),
        (sbs.beam_search, {"early_stopping": True, "eos": list(range(4))}),
    ],
)
def test_options_and_dtypes(search, options, dtype):
    options = options | ({"seed": 2} if search is sbs.stochastic_beam_search else {})
    for size in (5, 50, 200):
        for batch, k in SHAPES:
            assert_same_as_merge(
                search, random_table(size, spread=2, masked=0.1).astype(dtype), batch, k, **options
            )


def test_lanes_with_different_options():
    rng, table = np.random.default_rng(0), random_table(40, spread=2, dtype=np.float32)
    each = {
        "temperature": rng.choice([1e-40, 0.3, 1, 500], 90),
        "min_length": rng.integers(4, size=90),
        "constraint": rng.choice([None, None, ALLOWED], 90),
        "eos": 0,
    }
    cuts = {"top_k": rng.choice([0, 1, 9], 90), "top_p": rng.choice([1, 0.5], 90), "seed": 3}
    ks = rng.choice([1, 2, 5, 30], 90)
    assert_same_as_merge(sbs.stochastic_beam_search, table, 90, ks, **each, **cuts)
    assert_same_as_merge(sbs.beam_search, table, 90, ks, **each)
    assert_same_as_merge(sbs.beam_search, table, 90, 2, temperature=rng.uniform(0.2, 3, 90))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("search", "options"),
    [(sbs.stochastic_beam_search, {"seed": 1, "top_p": 0.9}), (sbs.beam_search, {})],
)
def test_a_bad_row_raises_only_where_the_merge_reaches_it(search, options, bad):
    for spoilt in range(0, 1009, 31):
        table = random_table(20, spread=3, dtype=np.float32)
        table[spoilt, spoilt % 20] = bad
        assert_same_as_merge(search, table, 6, 5, eos=0, min_length=3, **options)


@pytest.mark.parametrize("size", [257, 600, 5000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_long_rows_deep_in_a_search(size, dtype):
    table = random_table(size, masked=0.3, dtype=dtype)
    table[::50] = -np.inf
    options = {"max_length": 12, "seed": 4, "threads": 1}
    assert_same_as_merge(
        sbs.stochastic_beam_search, table, 2, 45, path="first_child_sampler", **options
    )


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("options", [{}, {"top_p": 0.8, "eos": 0, "min_length": 2}])
def test_a_samplers_rounds(rows, options):
    def rounds(step, k, record_tree, **shared):
        sampler = sbs.Sampler(step, seed=6, **shared)
        return [(sampler.draw(count), sampler.remaining_mass) for count in (k, 1, 3 * k, k)]

    for size in (1, 3, 20, 256):
        table = ROWS[rows](size).astype(np.float32)
        for batch, k in SHAPES:
            # With few sequences to find, a beam may never have two members.
            has_few = size <= 3 or (rows == "peaked" and batch == 1)
            may_decline = has_few or rows == "unclear_masks"
            assert_same_as_merge(rounds, table, batch, k, may_decline=may_decline, **options)


@pytest.mark.parametrize("temperature", [1, 10, 1e20])
def test_rows_wider_than_floats_can_subtract(temperature):
    table = np.random.default_rng(0).uniform(-3.4e38, 3.4e38, (1009, 2)).astype(np.float32)
    for batch, k in SHAPES:
        assert_same_as_merge(
            sbs.beam_search, table, batch, k, temperature=temperature, mask_below=-np.inf
        )


def test_a_very_wide_beam():
    table = random_table(6, dtype=np.float32)
    assert_same_as_merge(sbs.stochastic_beam_search, table, 1, 30_000, max_length=9, seed=5)
    assert_same_as_merge(sbs.beam_search, table, 1, 30_000, max_length=9, eos=0)


@pytest.mark.parametrize("batch", [1, 20])
def test_scores_that_tie_by_rounding_follow_their_logits(batch):
    step = fixed_step([0, 1e-30, -1e-30, 2e-30])
    results, paths = with_paths(lambda: sbs.beam_search(step, 3, max_length=1, batch=batch))
    assert paths == {"short_row_selector"}
    assert [tuples(result) for result in results] == [[(3,), (1,), (0,)]] * batch


@pytest.mark.parametrize("rows", [1, 5, 300])
def test_flat_steps_with_more_rows_than_k(rows):
    logits = random_table(9, masked=0.5, dtype=np.float32)[:rows]
    logits[3::7] = -np.inf
    padded = np.pad(logits, [(0, 0), (0, 300)], constant_values=-np.inf)
    log_probs, gumbels = -np.random.default_rng(0).random((2, rows)) * 3
    for k in (1, 2, 40):
        for take_step in (
            lambda x, k=k: sbs.beam_step(x, log_probs, k),
            lambda x, k=k: sbs.stochastic_step(
                x, log_probs, gumbels, k, rng=np.random.default_rng(1)
            ),
        ):
            for short, long in zip(take_step(logits), take_step(padded), strict=True):
                np.testing.assert_allclose(short, long, atol=1e-5)
