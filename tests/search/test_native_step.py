"""Step callbacks written in Cython, Numba and, through ctypes, Python."""

import ctypes
import importlib
import os
import shutil
import signal
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import Listed, assert_identical, hash_step, output_of, random_table, two_rounds

import sbs_fast as sbs

TABLE = random_table(40)
Function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
DEPTH, INPUT, LOGITS, ROW_STRIDE = 1, 2, 7, 8  # in 8-byte words of an sbs_call


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cython")
    shutil.copy(Path(__file__).with_name("cython_step.pyx"), folder)
    build = f"""
        import setuptools, Cython.Build
        step = setuptools.Extension(
            "cython_step", ["cython_step.pyx"], [{sbs.get_include()!r}], extra_compile_args=["-O0"]
        )
        setuptools.setup(
            ext_modules=Cython.Build.cythonize(step), script_args=["build_ext", "--inplace"]
        )
    """
    output_of(build, cwd=folder, LD_PRELOAD="")  # a sanitizer has no business in the compiler
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        return importlib.import_module("cython_step")


def python_step(beams):
    hashes = hash_step(beams.state, beams.last)
    return TABLE[hashes], hashes


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(
    "search",
    [
        partial(sbs.stochastic_beam_search, k=9, seed=1, top_k=20),
        partial(sbs.beam_search, k=5),
        sbs.greedy_search,
        partial(two_rounds, k=6, seed=1),
    ],
    ids=["stochastic", "beam", "greedy", "sampler"],
)
def test_cython_gives_what_python_gives(compiled, search, threads):
    state = np.arange(200)
    options = {"max_length": state % 13, "eos": 0, "bos": -1, "batch": 200, "state": state}
    native = sbs.NativeStep(compiled.capsule(TABLE))
    assert_identical(search(native, threads=threads, **options), search(python_step, **options))
    assert state.tolist() == list(range(200))


@pytest.mark.parametrize("search", [sbs.beam_search, partial(two_rounds, seed=1, conditioned=True)])
def test_the_core_applies_views_stops_and_penalties_to_a_native_step(compiled, search):
    rng, state = np.random.default_rng(0), np.arange(200)
    items = rng.integers(40, size=(50_000, 3))
    options = {"max_length": 3, "bos": -1, "batch": 200, "state": state, "stop": [[3], [4, 5]]}
    options["constraint"] = sbs.Trie(items).without(items[:999])
    options["penalties"] = sbs.Penalties(rng.integers(40, size=(200, 9)), repetition=2.0)
    native = sbs.NativeStep(compiled.capsule(TABLE))
    assert_identical(search(native, 9, threads=4, **options), search(python_step, 9, **options))


def test_an_adaptive_sampler_takes_a_native_step(compiled):
    def run(step):
        state = np.arange(200)
        sampler = sbs.AdaptiveSampler(step, max_length=3, bos=-1, batch=200, state=state, seed=1)
        first = sampler.draw(30)
        sampler.reinforce(first, -first.log_probs)
        return [first, sampler.draw(30, prefix=first.tokens[:, 0, :1]), sampler.draw(9, top_p=0.5)]

    assert_identical(run(sbs.NativeStep(compiled.capsule(TABLE))), run(python_step))


@pytest.mark.parametrize("option", [{"stop": print}, {"constraint": Listed([(1,)], 40)}])
def test_an_option_that_needs_python_is_refused_by_name(compiled, option):
    with pytest.raises(TypeError, match=f"without Python, so {next(iter(option))} cannot be"):
        sbs.beam_search(sbs.NativeStep(compiled.capsule(TABLE)), 2, max_length=1, **option)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_the_first_failing_input_is_reported(compiled, threads):
    step = sbs.NativeStep(compiled.capsule(TABLE, first_failing_input=150))
    with pytest.raises(RuntimeError, match=r"returned 7 for input 150 at depth 2: out of . luck"):
        sbs.beam_search(step, 9, max_length=20, batch=300, state=np.arange(300), threads=threads)


@pytest.mark.parametrize("max_length", [[10**9], [10**9] * 4, [20_000, 10**9]])
def test_ctrl_c_stops_a_native_search(compiled, max_length):
    """The timer's thread can run only because the search has released the GIL."""
    step, batch = sbs.NativeStep(compiled.capsule(TABLE)), len(max_length)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        sbs.greedy_search(
            step, max_length=max_length, batch=batch, state=np.arange(batch), threads=2
        )


def test_numba_with_tokens_state_and_done():
    numba = pytest.importorskip("numba")

    @numba.cfunc(sbs.NativeStep.numba_signature(context=np.float32, state=np.int64))
    def step(table, calls):
        call = calls[0]
        for row in range(call.rows):
            call.state[row] += call.last[row]
            call.done[row] = call.state[row] > 100
            first = call.tokens[row * call.depth] if call.depth else 0
            for token in range(40):
                call.logits[row * 40 + token] = table[(first + call.state[row]) * 40 + token]
        return 0

    def twin(beams):
        sums = beams.state + beams.last
        return table[beams.tokens[:, :1].sum(axis=1) + sums], sums, sums > 100

    table = TABLE.astype(np.float32)
    native = sbs.NativeStep(step, 40, context=table, needs_tokens=True)
    options = {"max_length": 9, "bos": 0, "batch": 50, "state": np.arange(50), "seed": 1}
    results = [sbs.stochastic_beam_search(step, 6, **options) for step in (native, twin)]
    assert_identical(*results)


def test_a_step_may_point_at_its_own_logits():
    row = np.log([0.1, 0.7, 0.2]).astype(np.float16)

    @Function
    def step(context, call):
        call[LOGITS], call[ROW_STRIDE] = context or 0, 0
        return 0

    native = sbs.NativeStep(step, 3, context=row, dtype=np.float16)
    assert sbs.beam_search(native, 2, max_length=2).tokens.tolist() == [[1, 1], [1, 2]]
    with pytest.raises(RuntimeError, match="null or misaligned logits"):
        sbs.beam_search(sbs.NativeStep(step, 3), 2, max_length=2)


def test_bad_native_steps(compiled):
    step = Function(lambda context, call: 0)
    for arguments, keywords, error, message in [
        ((lambda: 0, 3), {}, TypeError, "function must be"),
        ((12345, 3), {}, TypeError, "function must be"),
        ((Function(), 3), {}, ValueError, "function is null"),
        ((step,), {}, TypeError, "vocab_size"),
        ((step, 3), {"dtype": int}, TypeError, "dtype must be"),
        ((step, 3), {"context": TABLE.T}, TypeError, "context must be"),
        ((importlib.import_module("datetime").datetime_CAPI,), {}, ValueError, "must be named"),
        ((compiled.capsule(TABLE, version=2),), {}, ValueError, "has version 2"),
    ]:
        with pytest.raises(error, match=message):
            sbs.NativeStep(*arguments, **keywords)
    with pytest.raises(TypeError, match="one NumPy array"):
        sbs.greedy_search(sbs.NativeStep(step, 3), max_length=1, state=[np.zeros(1)])


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("error", [KeyError("from the model"), KeyboardInterrupt()], ids=repr)
def test_an_exception_in_a_ctypes_step_comes_through(error, threads):
    @Function
    def step(context, call):
        call[LOGITS], call[ROW_STRIDE] = context, 0
        if call[INPUT] >= 150 and call[DEPTH] == 2:
            raise error
        return 0

    native = sbs.NativeStep(step, 40, context=TABLE, dtype=TABLE.dtype)
    with pytest.raises(type(error)) as caught:
        sbs.beam_search(native, 50, max_length=9, batch=200, threads=threads)
    assert caught.value is error
    assert len(sbs.beam_search(native, 2, max_length=2, batch=200)) == 200


@pytest.mark.parametrize("threads", [1, 4])
def test_an_exception_in_a_numba_step_comes_through(threads):
    numba = pytest.importorskip("numba")

    @numba.cfunc(sbs.NativeStep.numba_signature(dtype=np.float64))
    def step(_, calls):
        call = calls[0]
        for i in range(call.rows * 40):
            call.logits[i] = 1 / (3000 - call.input - call.depth)
        return 0

    with pytest.raises(ZeroDivisionError):
        sbs.beam_search(sbs.NativeStep(step, 40), 9, max_length=3, batch=3000, threads=threads)


def test_other_unraisable_exceptions_reach_the_earlier_hook(compiled, monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    for _ in range(2):
        sbs.greedy_search(sbs.NativeStep(compiled.capsule(TABLE)), max_length=2, state=np.arange(1))
    ctypes.CFUNCTYPE(None)(lambda: 1 / 0)()
    assert reports == [ZeroDivisionError]


def test_arrays_must_have_the_declared_types():
    numba = pytest.importorskip("numba")
    signature = sbs.NativeStep.numba_signature(context=np.float32, state=np.int64)
    step, table = numba.cfunc(signature)(lambda context, calls: 0), TABLE.astype(np.float32)
    typed = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p)
    for function in step, typed(lambda context, call: 0):
        with pytest.raises(TypeError, match="context as float32, but the array is float64"):
            sbs.NativeStep(function, 40, context=TABLE)
        with pytest.raises(TypeError, match="context as float32, but none was given"):
            sbs.NativeStep(function, 40)
    with pytest.raises(TypeError, match="logits as float32, but dtype is float16"):
        sbs.NativeStep(step, 40, context=table, dtype=np.float16)
    for state in None, np.zeros(1, np.int32):
        with pytest.raises(TypeError, match="state as int64"):
            sbs.greedy_search(sbs.NativeStep(step, 40, context=table), max_length=1, state=state)
