"""Threads change the time and nothing else."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import assert_identical, output_of

import sbs_fast as sbs

LOGITS = np.random.default_rng(0).standard_normal(8_000_000, np.float32) * 3
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


def rows_of(size):
    table = LOGITS[: len(LOGITS) // size * size].reshape(-1, size)
    return lambda beams: table[(beams.last + beams.input_indices) % len(table)]


def thread_count():
    return len(list(Path("/proc/self/task").iterdir()))


def sampler_rounds(step, k, **options):
    sampler = sbs.Sampler(step, seed=1, **options)
    return [sampler.draw(k), sampler.draw(k)]


SEARCHES = {
    "stochastic": partial(sbs.stochastic_beam_search, seed=1),
    "truncated": partial(sbs.stochastic_beam_search, seed=1, top_p=0.9, min_length=2),
    "sampler": sampler_rounds,
    "beam": sbs.beam_search,
    "greedy": lambda step, k, **options: sbs.greedy_search(step, **options),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
@pytest.mark.parametrize(
    ("batch", "k", "size"),
    [(50, 20, 3000), (3, 30, 30_000), (None, 9000, 40), (None, 1, 4_000_000)],
    ids=["inputs", "rows", "short rows", "one long row"],
)
def test_searches_give_identical_bits(search, batch, k, size):
    options = {"max_length": 5, "bos": 0, "eos": 3, "batch": batch}
    alone = search(rows_of(size), k, threads=1, **options)
    for threads in (2, 8):
        assert_identical(search(rows_of(size), k, threads=threads, **options), alone)


@pytest.mark.parametrize("shape", [(1, 8_000_000), (3, 1_000_000), (4000, 500)])
def test_flat_functions_give_identical_bits(shape):
    logits, zeros = LOGITS[: np.prod(shape)].reshape(shape).round(1), np.zeros(shape[0])

    def results(threads):
        rng = np.random.default_rng(0)
        return [
            sbs.top_k(logits, 300, threads=threads),
            sbs.gumbel_top_k(logits, shape[1] // 25, seed=1, threads=threads),
            sbs.beam_step(logits, zeros, 3000, threads=threads),
            sbs.stochastic_step(logits, zeros, zeros, 3000, rng=rng, threads=threads),
        ]

    assert_identical([results(2), results(8)], [results(1)] * 2)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_errors_do_not_depend_on_threads(threads):
    logits = LOGITS.reshape(80, -1).copy()
    logits[[30, 70], -1] = np.nan
    with pytest.raises(ValueError, match="row 30, input 30, depth 0"):
        sbs.beam_search(lambda _: logits, 2, max_length=1, batch=80, threads=threads)
    with pytest.raises(ValueError, match="NaN: row 0"):
        sbs.top_k(logits.ravel(), 2, threads=threads)
    # The first row's children overtake all the others, though threads read those ahead.
    ahead = np.array([0] + [-500] * 79)
    assert (sbs.stochastic_step(logits, ahead, ahead, 80, threads=threads)[0] == 0).all()


@on_linux
def test_threads_start_for_large_jobs_only_and_end_with_the_search():
    def most_threads(size, threads):
        counts, step = [], rows_of(size)
        sbs.beam_search(
            lambda beams: counts.append(thread_count()) or step(beams),
            64,
            max_length=5,
            bos=0,
            threads=threads,
        )
        return max(counts) - counts[0]

    before = thread_count()
    assert [most_threads(50, 3), most_threads(100_000, 1), most_threads(100_000, 3)] == [0, 0, 2]
    time.sleep(0.05)  # a joined thread lingers in /proc for a moment
    assert thread_count() <= before


@on_linux
def test_the_default_follows_the_environment_and_idle_workers_sleep():
    code = """
        import os, pathlib, time, numpy as np, sbs_fast as sbs
        def states():
            return [(task / "stat").read_text().split()[2] for task in tasks() - before]
        def tasks():
            return set(pathlib.Path("/proc/self/task").iterdir())
        def workers(**threads):
            search = sbs.BeamSearch(64, max_length=9, **threads)
            for _ in range(3):
                search.advance(np.zeros((len(search.beams), 100_000), np.float32))
            time.sleep(0.1)
            return "".join(states())
        before, cpus = tasks(), sorted(os.sched_getaffinity(0))[:2]
        os.sched_setaffinity(0, cpus)
        for setting, expected in ("1", ""), ("3,1", "SS"):
            os.environ["OMP_NUM_THREADS"] = setting
            assert (workers(), workers(threads=2)) == (expected, "S")
        os.environ["OMP_NUM_THREADS"] = ""
        assert workers() == "S" * (len(cpus) - 1)
        os.sched_setaffinity(0, cpus[:1])
        print(repr(workers()), repr(workers(threads=3)))
    """
    assert output_of(code) == "'' 'SS'"


def test_a_child_forked_in_the_middle_of_a_search_finishes_it():
    code = """
        import os, numpy as np, sbs_fast as sbs
        logits = np.random.default_rng(0).standard_normal((64, 100_000), np.float32)
        def step(beams):
            global child
            if beams.depth == 3:
                child = os.fork()
            return logits[: len(beams)]
        result = sbs.stochastic_beam_search(step, 64, max_length=6, seed=1, threads=2)
        if child:
            assert os.waitpid(child, 0)[1] == 0
        print(result.tokens.sum(), sbs.top_k(logits, 1, threads=2)[0].sum())
    """
    child, parent = output_of(code).splitlines()
    assert child == parent


def test_separate_searches_from_several_python_threads():
    def search(seed):
        return sbs.stochastic_beam_search(rows_of(20_000), 40, max_length=6, bos=0, seed=seed)

    with ThreadPoolExecutor(4) as pool:
        assert_identical(list(pool.map(search, range(12))), list(map(search, range(12))))


def test_advancing_one_search_from_two_threads_at_once_raises():
    search = sbs.BeamSearch(2, max_length=3)
    inside, tried = threading.Event(), threading.Event()

    class SlowLogits:
        def __array__(self, dtype=None, copy=None):
            inside.set()
            tried.wait(30)
            return np.zeros((1, 3))

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(search.advance, SlowLogits())
        inside.wait(30)
        with pytest.raises(RuntimeError, match="another thread"):
            search.advance(np.zeros((1, 3)))
        tried.set()
        first.result()
    assert search.beams.depth == 1


def test_logits_for_beams_that_another_thread_advanced_are_refused():
    search = sbs.BeamSearch(1, max_length=3)
    stale = np.zeros((len(search.beams), 3))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: search.advance(stale[: len(search.beams)])).result()
    with pytest.raises(RuntimeError, match="another thread advanced"):
        search.advance(stale)
    assert search.beams.depth == 1


def test_threads_may_take_turns_at_reading_and_advancing():
    search = sbs.BeamSearch(1, max_length=2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(search.advance, np.zeros((len(search.beams), 3))).result()
        search.advance(np.zeros((pool.submit(lambda: len(search.beams)).result(), 3)))
    assert search.done


@pytest.mark.parametrize("call", ["sbs.top_k(logits, 5)", "sbs.Trie(logits.astype(int) + 1)"])
def test_a_daemon_thread_at_work_does_not_spoil_the_exit(call):
    code = f"""
        import threading, time, numpy as np, sbs_fast as sbs
        logits = np.zeros((16, 10_000))
        def work():
            while True:
                {call}
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.1)
        print("done")
    """
    assert output_of(code) == "done"
