"""Objects that several Python threads use at once. Only a free-threaded Python tries them hard."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from support import fixed_step, output_of

import sbs_fast as sbs


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual)


def together(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in list(map(pool.submit, functions))]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_importing_leaves_the_gil_off():
    assert output_of("import sys, sbs_fast; print(sys._is_gil_enabled())") == "False"


def test_a_sampler_can_be_watched_while_it_draws():
    step = fixed_step(np.zeros(4))
    current, finished = [sbs.Sampler(step, max_length=6)], threading.Event()

    def draw():
        try:
            for seed in range(300):
                current[0] = sampler = sbs.Sampler(step, max_length=6, seed=seed)
                for n in (50, 100, 200, 400):
                    sampler.draw(n)
        finally:
            finished.set()

    def watch():
        while not finished.is_set():
            sampler = current[0]
            samples, mass = sampler.samples, sampler.remaining_mass
            assert len(set(samples.ids)) == len(samples) and not sampler.exhausted
            assert round(4096 * (1 - mass), 6) in (0, 50, 150, 350, 750)

    together(draw, watch)


@pytest.mark.parametrize("kind", [sbs.Sampler, sbs.AdaptiveSampler])
def test_a_failed_draw_does_not_undo_one_that_follows_at_once(kind):
    failures, drawn = [KeyError()], []

    def step(beams):
        if failures:
            raise failures.pop()
        return np.zeros((len(beams), 4))

    def draw_as_the_lock_is_freed(frame, event, _):
        if frame.f_locals.get("self") is owner and not (failures or drawn or lock.locked()):
            drawn.extend(sampler.draw(2).tokens[:, 0])
        return draw_as_the_lock_is_freed

    sampler = kind(step, max_length=1, seed=1)
    owner = getattr(sampler, "_rounds", sampler)
    lock = owner._lock.lock
    sys.settrace(draw_as_the_lock_is_freed)
    try:
        with pytest.raises(KeyError):
            sampler.draw(2)
    finally:
        sys.settrace(None)
    assert len(drawn) == 2
    assert sorted([*drawn, *sampler.draw(4).tokens[:, 0]]) == [0, 1, 2, 3]


def test_a_child_forked_while_a_sampler_is_read_can_draw():
    code = """
        import os, signal, threading, numpy as np, sbs_fast as sbs
        sampler = sbs.Sampler(lambda beams: np.zeros((len(beams), 9)), max_length=9)
        sampler.draw(20_000)
        def watch():
            while True:
                sampler.samples
        threading.Thread(target=watch, daemon=True).start()
        for _ in range(8):
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(len(sampler.draw(3)))
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
        print("done")
    """
    assert output_of(code) == "done"


def test_threads_that_mix_up_their_runs_leave_a_randomizer_whole():
    def run(randomizer):
        for _ in range(50):
            with suppress(RuntimeError, TypeError):  # the other thread has moved it on
                for _ in range(200):
                    assert 0 <= randomizer.sample_uniform(50) < 50
            if randomizer.needs_probabilities():
                assert randomizer.mark_sequence_complete() <= 0

    for seed in range(20):
        randomizer = sbs.trees.Randomizer(seed)
        with suppress(sbs.trees.AllSequencesSampledError):  # a run ended at the root
            together(*[lambda randomizer=randomizer: run(randomizer)] * 2)
        assert 0 <= randomizer.fraction_sampled() <= 1
