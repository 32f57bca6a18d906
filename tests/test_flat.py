"""The stateless functions over arrays."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats
from support import SIGNIFICANCE, assert_identical, ordered_law_pvalue

import sbs_fast as sbs
from sbs_fast import reference

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=20_000)
PATTERNS = {
    "normal": NORMAL,
    "ascending": np.sort(NORMAL),
    "descending": -np.sort(NORMAL),
    "constant": np.ones(20_000),
    "few values": NORMAL.round(),
    "periodic": np.arange(20_000.0) % 32,
    "mostly masked": np.where(NORMAL > 3, NORMAL, -np.inf),
    "mask alone": np.where(NORMAL > 0, 0, -np.inf),
    "all masked": np.full(20_000, -np.inf),
    "infinities": np.where(np.abs(NORMAL) > 1, NORMAL * np.inf, NORMAL),
    "many scales": np.sign(NORMAL) * 10.0 ** RNG.uniform(-38, 38, 20_000),
    "signed zeros": NORMAL * 0,
}


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_top_k_is_a_stable_sort(name, dtype):
    values = PATTERNS[name].astype(dtype)
    order = np.argsort(-values, kind="stable")
    for k in (1, 2, 33, 65, 1000, 7000, 20_000):
        assert_identical(sbs.top_k(values, k), (order[:k], values[order[:k]]))


DTYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
SHORT_SIZES = [1, 2, 7, 16, 20, 33, 128, 129, 256, 400]


def tied_rows(rows, size, dtype):
    """Rows with ties and masks, between NaNs that any read past an end would meet."""
    values = np.full((rows, size + 2), np.nan, dtype)[:, 1:-1]
    drawn = (np.random.default_rng(size).normal(size=(rows, size)) * 4).round() / 2
    values[:] = np.where(drawn < -1, -np.inf, drawn)
    values.flags.writeable = False
    return values


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SHORT_SIZES)
def test_top_k_of_many_short_rows(size, dtype):
    for values in (rows := tied_rows(37, size, dtype), rows[::-2]):
        order = np.argsort(-values.astype(float), kind="stable")
        for k in {min(k, size) for k in (1, 2, 3, 4, 5, 30, size)}:
            indices, best = sbs.top_k(values, k)
            assert_identical(indices, order[:, :k])
            expected = np.take_along_axis(values, indices, 1).astype(best.dtype)
            assert best.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SHORT_SIZES)
def test_draws_do_not_depend_on_k_or_on_other_rows_or_on_padding(size, dtype):
    logits = tied_rows(37, size, dtype)
    indices, gumbels = sbs.gumbel_top_k(logits, size + 2, seed=1)
    assert_identical((indices >= 0).sum(1), (logits.astype(float) > -np.inf).sum(1))
    for k in {min(k, size) for k in (1, 2, 3, 4, 5, 30)}:
        for rows in (1, 3, 17, 37):
            expected = indices[:rows, :k], gumbels[:rows, :k]
            assert_identical(sbs.gumbel_top_k(logits[:rows], k, seed=1), expected)
        for more in (1, 300):
            padded = np.hstack([logits, np.full((37, more), -np.inf, dtype)])
            assert_identical(sbs.gumbel_top_k(padded, k, seed=1)[0], indices[:, :k])


@pytest.mark.parametrize("spread", [0, 3, 30])
def test_bounds_rule_out_no_draw(spread):
    logits = np.random.default_rng(0).standard_normal((150, 5001), np.float32) * spread
    indices, gumbels = sbs.gumbel_top_k(logits, 5001, seed=1)
    for k in (1, 2, 6, 20, 200):
        assert_identical(sbs.gumbel_top_k(logits, k, seed=1), (indices[:, :k], gumbels[:, :k]))


@pytest.mark.parametrize("size", [3, 20, 200])
@pytest.mark.parametrize("function", [sbs.top_k, sbs.gumbel_top_k])
def test_nan_names_the_lowest_bad_row(function, size):
    for row in (0, 15, 16, 37, 39):
        values = np.zeros((40, size), np.float32)
        values[row, -1] = values[row + 1 :, 0] = np.nan
        for k in (1, 2, size):
            with pytest.raises(ValueError, match=f"NaN.*row {row}$"):
                function(values, k)


def test_empty_rows_draw_nothing():
    assert sbs.gumbel_top_k(np.zeros((2, 3, 0)), 2)[0].tolist() == [[[-1, -1]] * 3] * 2


def test_top_k_of_the_widest_doubles():
    values = RNG.choice([1.7e308, -1.7e308, 5e-324, 0.0, 1.0], 500)
    assert_identical(sbs.top_k(values, 500)[0], np.argsort(-values, kind="stable"))


@pytest.mark.parametrize("shape", [(9,), (4, 9), (2, 3, 9), (0, 9)])
def test_any_shape(shape):
    values = RNG.normal(size=shape[::-1]).T
    assert_identical(sbs.top_k(values, 3)[0], np.argsort(-values)[..., :3])
    assert [array.shape for array in sbs.gumbel_top_k(values, 3)] == [(*shape[:-1], 3)] * 2


def test_top_k_keeps_the_dtype():
    for given, returned in [("f2", "f2"), (ml_dtypes.bfloat16, "f4"), ("f8", "f8")]:
        assert_identical(sbs.top_k(np.array([1, 3, 2], given), 2)[1], np.array([3, 2], returned))


@pytest.mark.parametrize("name", [name for name in PATTERNS if name != "infinities"])
def test_gumbel_top_k_is_nested_and_runs_out(name):
    logits = PATTERNS[name]
    possible = np.flatnonzero(logits > -np.inf)
    indices, gumbels = sbs.gumbel_top_k(logits, 20_003, seed=1)
    count = len(possible)
    np.testing.assert_array_equal(np.sort(indices[:count]), possible)
    assert (np.diff(gumbels[:count]) <= 0).all() and np.isfinite(gumbels[:count]).all()
    assert (indices[count:] == -1).all() and (gumbels[count:] == -np.inf).all()
    for k in (1, 16, 17, 100, 700, 5000):
        assert_identical(sbs.gumbel_top_k(logits, k, seed=1), (indices[:k], gumbels[:k]))
    padded = np.pad(logits, (0, 9000), constant_values=-np.inf)
    assert_identical(sbs.gumbel_top_k(padded, 5000, seed=1)[0], indices[:5000])


@pytest.mark.parametrize("k", [3, 40])
def test_gumbel_top_k_follows_the_law(k):
    probs = np.array([0.4, 0.3, 0.15, 0.1, 0.05])
    logits = np.broadcast_to(np.log(probs) * 2 + 7, (30_000, 5))
    indices, _ = sbs.gumbel_top_k(logits, k, temperature=2, seed=2)
    assert ordered_law_pvalue(indices[:, :3].tolist(), dict(enumerate(probs)), 3) > SIGNIFICANCE


@pytest.mark.parametrize("size", [20, 140, 600])
def test_scattered_tokens_follow_the_law(size):
    probs = dict(zip([0, 1, 16, 17, size - 1], [0.1, 0.3, 0.15, 0.4, 0.05], strict=True))
    logits = np.full(size, -40, np.float32)
    logits[list(probs)] = np.log(list(probs.values()))
    indices, gumbels = sbs.gumbel_top_k(np.broadcast_to(logits + 3, (200_000, size)), 3, seed=5)
    assert ordered_law_pvalue(indices.tolist(), probs, 3) > SIGNIFICANCE
    assert stats.kstest(gumbels[:, 0], "gumbel_r").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("masks", [1, 99, 400])
@pytest.mark.parametrize(
    ("top", "others", "temperature"),
    [(0, [np.finfo(np.float32).min] * 3, 1), (1, [0, 0, 0], 1e-18), (1e20, [0, 1, 0.5], 1)],
)
def test_draws_far_below_the_best_keep_their_law(top, others, temperature, masks):
    logits = np.broadcast_to([top, *others, *[-np.inf] * masks], (5000, 4 + masks))
    indices, _ = sbs.gumbel_top_k(logits, 5, temperature=temperature, seed=4)
    assert (indices[:, [0, 4]] == [0, -1]).all()
    probs = np.exp(reference.log_softmax(np.array([others], float))[0])
    assert ordered_law_pvalue(indices[:, 1:4].tolist(), dict(enumerate(probs, 1)), 3) > SIGNIFICANCE


def test_a_dead_row_is_never_the_threshold():
    for gumbels in ([1, 0.5], [0.5, 1]):
        logits = np.array([[0, -np.inf], [-np.inf, -np.inf]])
        assert sbs.stochastic_step(logits, [-1, -1], gumbels, 1)[4] == -np.inf


def test_a_whole_row_holds_independent_gumbels():
    logits = RNG.normal(size=90)
    indices, gumbels = sbs.gumbel_top_k(np.broadcast_to(logits, (20_000, 90)), 90, seed=3)
    noise = np.take_along_axis(gumbels, indices.argsort(), 1) - reference.log_softmax(logits[None])
    assert stats.kstest(noise.ravel(), "gumbel_r").pvalue > SIGNIFICANCE
    assert min(stats.kstest(column, "gumbel_r").pvalue for column in noise.T) > SIGNIFICANCE / 10
    assert np.abs(np.corrcoef(noise.T) - np.eye(90)).max() < 5 / np.sqrt(20_000)


@pytest.mark.parametrize(
    ("rows", "size", "k"), [(1, 5, 9), (7, 300, 7), (40, 17, 100), (3, 9000, 50)]
)
def test_beam_step(rows, size, k):
    logits, log_probs = RNG.normal(size=(rows, size)), RNG.normal(size=rows) - 5
    totals = (log_probs[:, None] + reference.log_softmax(logits / 0.7)).ravel()
    best = np.argsort(-totals)[:k]
    parents, tokens, child_log_probs = sbs.beam_step(logits, log_probs, k, temperature=0.7)
    assert_identical((parents, tokens), np.divmod(best, size))
    assert child_log_probs == pytest.approx(totals[best], rel=1e-13)


def test_only_minus_infinity_is_a_mask():
    logits = np.array([[-np.inf, -np.inf], [0, -1e9], [0, 0], [0, -np.inf]])
    log_probs, gumbels = [0, -1, -np.inf, -2], [9, 2, 3, 1]
    for parents, tokens, *_ in (
        sbs.beam_step(logits, log_probs, 4),
        sbs.stochastic_step(logits, log_probs, gumbels, 4),
    ):
        assert (parents.tolist(), tokens.tolist()) == ([1, 3, 1], [0, 0, 1])


def test_stochastic_step_passes_gumbels_down_and_reports_the_next():
    logits, gumbels = RNG.normal(size=(3, 6)), np.array([0.3, 1.5, -0.2])

    def step(k):
        return sbs.stochastic_step(logits, [-1, -1, -2], gumbels, k, rng=np.random.default_rng(1))

    parents, _, _, children, threshold = step(18)
    assert [children[parents == row].max() for row in range(3)] == gumbels.tolist()
    assert threshold == -np.inf
    assert [step(k)[4] for k in range(1, 18)] == children[1:].tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sbs.stochastic_step(x, [0, 0], [0, 0], 2, rng=1), TypeError, "rng must be"),
        (lambda x: sbs.stochastic_step(x, [0], [0, 0], 2), ValueError, "log_probs must have"),
        (lambda x: sbs.stochastic_step(x, [0, 0], [0, np.nan], 2), ValueError, "gumbels contain"),
        (lambda x: sbs.beam_step(x, [np.inf, 0], 2), ValueError, "log_probs contain"),
        (lambda x: sbs.beam_step(x[0], [0], 2), ValueError, r"shape \(rows, V\)"),
        (lambda x: sbs.top_k(x, 4), ValueError, "k must be at most .* 3"),
        (lambda x: sbs.top_k(x, 0), ValueError, "k must be at least 1"),
        (lambda x: sbs.top_k(x.astype(int), 1), TypeError, "values must be float"),
        (lambda x: sbs.gumbel_top_k(x[0, 0], 1), ValueError, "at least one dimension"),
        (lambda x: sbs.gumbel_top_k(x + np.array([[0], [np.nan]]), 1), ValueError, "NaN.*row 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(np.zeros((2, 3)))
