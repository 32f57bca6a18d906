"""Each instruction set against NumPy, at odd lengths and alignments."""

import platform
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import fixed_step, output_of, run_python

import sbs_fast as sbs
from sbs_fast import reference

SIZES = [1, 2, 15, 16, 17, 63, 255, 256, 257, 511, 1000, 4096, 4097, 9001]
TOLERANCES = {np.float16: 5e-7, ml_dtypes.bfloat16: 5e-7, np.float32: 5e-7, np.float64: 1e-14}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


def rows(dtype):
    """Misaligned rows between NaNs, which any read past an end would meet."""
    rng = np.random.default_rng(0)
    for size in SIZES:
        for offset in (1, 6, 16):
            row = np.full(size + 40, np.nan, dtype)[offset : offset + size]
            row[:] = np.where(rng.random(size) < 0.2, -np.inf, rng.normal(size=size) * 3)
            row[rng.integers(size)] = 1
            yield row


def all_children(row, **options):
    result = sbs.stochastic_beam_search(fixed_step(row), len(row), max_length=1, seed=0, **options)
    log_probs = np.full(len(row), -np.inf)
    log_probs[result.tokens[:, 0]] = result.log_probs
    assert np.isfinite(log_probs).sum() == len(result)
    return log_probs


@each_dtype
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"temperature": 0.3},
        {"top_k": 7},
        {"top_p": 0.6},
        {"top_p": 0.97, "temperature": 2.0},
        {"min_p": 0.02},
        {"top_k": 40, "top_p": 0.9, "min_p": 0.05},
        {"eos": [0, 16, 300], "min_length": 1},
        {"eos": [0, 16, 300], "min_length": 1, "top_k": 3},
    ],
    ids=str,
)
def test_sampling_reaches_every_child_at_its_probability(dtype, given):
    for row in rows(dtype):
        options = given | {"eos": [token for token in given.get("eos", ()) if token < len(row)]}
        tree = reference.Tree(lambda _, row=row: row[None], 1, **options)
        expected = tree.sampling_log_probs(np.empty((1, 0), np.int64))[0]
        if np.isfinite(expected).any():
            actual = all_children(row, **options)
            np.testing.assert_allclose(actual, expected, rtol=1e-15, atol=TOLERANCES[dtype])


@each_dtype
def test_ranking(dtype):
    for row in rows(dtype):
        order = np.argsort(-row.astype(float), kind="stable")
        possible = order[row[order].astype(float) > -np.inf]
        np.testing.assert_array_equal(sbs.beam_step(row[None], [0], len(row))[1], possible)
        for k in {1, min(5, len(row)), len(row) // 9 + 1, len(row)}:
            indices, values = sbs.top_k(row, k)
            np.testing.assert_array_equal(indices, order[:k])
            np.testing.assert_array_equal(values, row[indices].astype(values.dtype))


@each_dtype
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("background", [0, -np.inf])
def test_a_bad_value_is_found_wherever_it_is(dtype, bad, background):
    for size in (5, 40, 300, 2500):
        for position in {0, 3, size // 2, size - 17 * (size > 17) - 1, size - 1}:
            row = np.full(size, background, dtype)
            row[[1, position]] = 0, bad
            for options in ({}, {"top_k": 2}, {"top_p": 0.5}, {"min_p": 0.5}):
                with pytest.raises(ValueError, match="NaN or"):
                    all_children(row, **options)
            with pytest.raises(ValueError, match="NaN or"):
                sbs.beam_step(row[None], [0], 1)
            if np.isnan(bad):
                with pytest.raises(ValueError, match="NaN"):
                    sbs.top_k(row, 2)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_precision_value_is_read_exactly(dtype):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    values = values[np.isfinite(values.astype(np.float32))]
    _, tokens, _ = sbs.beam_step(values[None], [0], len(values))
    np.testing.assert_array_equal(tokens, np.argsort(-values.astype(float), kind="stable"))


@pytest.mark.parametrize("name", sorted(set(sbs.instruction_sets()) - {sbs.instruction_set()}))
def test_other_instruction_sets(name):
    arguments = [str(Path(__file__)), "-q", "-p", "no:cacheprovider", "-k", "not instruction_set"]
    code = f"""
        import sys, pytest, sbs_fast
        assert sbs_fast.instruction_set() == {name!r}
        sys.exit(pytest.main({arguments!r}))
    """
    assert " passed" in output_of(code, SBS_FAST_SIMD=name)


def test_instruction_sets_draw_the_same_sample():
    code = """
        import numpy as np, sbs_fast as sbs
        table = np.random.default_rng(0).normal(size=(700, 700)).astype(np.float32)
        step = lambda beams: table[beams.last]
        print(sbs.stochastic_beam_search(step, 20, max_length=9, bos=0, seed=1).tokens.tolist())
    """
    assert len({output_of(code, SBS_FAST_SIMD=name) for name in sbs.instruction_sets()}) == 1


@pytest.mark.parametrize("name", sbs.instruction_sets())
def test_the_model_runs_on_the_chosen_instruction_set(name):
    code = "from sbs_fast import _model; print(_model.instruction_set())"
    assert output_of(code, SBS_FAST_SIMD=name).strip() == name


def test_the_default_instruction_set_is_the_widest():
    chosen = output_of("import sbs_fast; print(sbs_fast.instruction_set())", SBS_FAST_SIMD="")
    assert chosen == sbs.instruction_sets()[0]
    if platform.system() == "Linux" and platform.machine() == "x86_64":
        flags = Path("/proc/cpuinfo").read_text().split()
        assert chosen == (
            "avx512" if "avx512bw" in flags else "avx2" if "avx2" in flags else "sse2"
        )


def test_an_unknown_instruction_set_is_refused():
    assert "SBS_FAST_SIMD is 'mmx'" in run_python("import sbs_fast", SBS_FAST_SIMD="mmx").stderr
