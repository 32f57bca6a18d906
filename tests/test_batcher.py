"""Continuous batching, on an engine of the tests' own."""

import itertools
import os
import signal
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import pytest
from support import assert_identical, hash_step, output_of, random_table

import sbs_fast as sbs

TABLE = random_table(12)
RAISES, GIVES_NAN = 1001, 1002
PATIENCE = 30


@dataclass(eq=False)
class Request:
    prompt: int
    hashes: np.ndarray


class TableEngine:
    def __init__(self):
        self.open = set()
        self.most_rows = self.most_requests = 0
        self.gate = threading.Event()
        self.gate.set()

    def prepare(self, prompt, max_length):
        if prompt < 0:
            raise LookupError("a negative prompt")
        self.open.add(request := Request(prompt, np.array([prompt])))
        return request

    def step(self, requests, beams):
        assert self.gate.wait(PATIENCE)
        rows = sum(map(len, beams))
        self.most_requests = max(self.most_requests, len(requests))
        if len(requests) > 1:
            self.most_rows = max(self.most_rows, rows)
        pairs = list(zip(requests, beams, strict=True))
        if any(request.prompt == RAISES and each.depth == 2 for request, each in pairs):
            raise KeyError("from the engine")
        for request, each in pairs:
            if each.depth:
                request.hashes = hash_step(request.hashes[each.parents], each.last)
        return [TABLE[r.hashes] * (np.nan if r.prompt == GIVES_NAN else 1) for r in requests]

    def release(self, request):
        self.open.remove(request)


def mixed(number, max_length=None):
    k, options = 1 + number % 7, {"max_length": max_length or number % 9, "eos": 0}
    if number % 2:
        return sbs.BeamSearch(k, **options)
    return sbs.StochasticBeamSearch(k, seed=number, temperature=0.5 + number % 3, **options)


def endless():
    return sbs.BeamSearch(2, max_length=10**9)


def alone(prompt, search):
    engine = TableEngine()
    request = engine.prepare(prompt, search.max_length)
    while not search.done:
        search.advance(*engine.step([request], [search.beams]))
    return search.result()


@pytest.fixture
def engine():
    engine = TableEngine()
    yield engine
    assert not engine.open
    for thread in threading.enumerate():
        if thread.name == "sbs_fast.Batcher":
            thread.join(PATIENCE)
            assert not thread.is_alive()


@pytest.mark.parametrize("max_rows", [1, 5, 30])
def test_a_request_gives_what_it_gives_alone_within_max_rows(engine, max_rows):
    engine.gate.clear()
    with sbs.Batcher(engine, max_rows=max_rows) as batcher:
        futures = [batcher.submit(number, mixed(number)) for number in range(200)]
        engine.gate.set()
    assert_identical([f.result(0) for f in futures], [alone(n, mixed(n)) for n in range(200)])
    assert max_rows // 2 <= engine.most_rows <= max_rows


def test_beams_that_grow_late_stay_within_max_rows(engine):
    trie = sbs.Trie([(1, 1, 1, a, b) for a in range(9) for b in range(9)])
    engine.gate.clear()
    with sbs.Batcher(engine, max_rows=10) as batcher:
        searches = [sbs.BeamSearch(5, max_length=99, constraint=trie) for _ in range(12)]
        futures = [batcher.submit(7, search) for search in searches]
        engine.gate.set()
    assert engine.most_rows == 10 and engine.most_requests > 2
    expected = alone(7, sbs.BeamSearch(5, max_length=5, constraint=trie))
    assert_identical([future.result(0) for future in futures], [expected] * 12)


def test_a_request_joins_and_leaves_while_another_runs(engine):
    with sbs.Batcher(engine) as batcher:
        long = batcher.submit(1, endless())
        assert_identical(batcher.submit(5, mixed(5)).result(PATIENCE), alone(5, mixed(5)))
        assert long.cancel()
    assert engine.most_requests == 2


def test_a_bad_request_fails_alone(engine):
    prompts = [3, RAISES, 4, GIVES_NAN, 5]
    engine.gate.clear()
    with sbs.Batcher(engine) as batcher:
        futures = [batcher.submit(prompt, mixed(3, 6)) for prompt in prompts]
        with pytest.raises(LookupError, match="a negative prompt"):
            batcher.submit(-1, mixed(3))
        engine.gate.set()
    assert "from the engine" in str(futures[1].exception(0))
    assert "NaN" in str(futures[3].exception(0))
    assert_identical(
        [f.result(0) for f in futures[::2]], [alone(p, mixed(3, 6)) for p in prompts[::2]]
    )


def test_an_engine_that_answers_wrongly_fails_its_requests(engine):
    engine.step = lambda requests, beams: []
    with sbs.Batcher(engine) as batcher, pytest.raises(ValueError, match="0 outputs for 1"):
        batcher.submit(1, mixed(3)).result(PATIENCE)


def test_misuse_is_refused_at_once(engine):
    with pytest.raises(TypeError, match="prepare, step and release"):
        sbs.Batcher(lambda beams: None)
    with pytest.raises(ValueError, match="max_rows"):
        sbs.Batcher(engine, max_rows=0)
    engine.gate.clear()
    with sbs.Batcher(engine) as batcher:
        with pytest.raises(TypeError, match="search must be"):
            batcher.submit(1, sbs.beam_search)
        with pytest.raises(ValueError, match="must not have batch"):
            batcher.submit(1, sbs.BeamSearch(2, max_length=3, batch=1))
        with pytest.raises(ValueError, match="timeout"):
            batcher.submit(1, mixed(3), timeout=-1)
        future = batcher.submit(1, search := mixed(3))
        for _ in "while it runs", "once it is done":
            with pytest.raises(ValueError, match="a new one for each request"):
                batcher.submit(2, search)
            engine.gate.set()
            future.result(PATIENCE)
    with pytest.raises(RuntimeError, match="closed"):
        batcher.submit(1, mixed(3))


def test_a_timeout_gives_what_the_search_has(engine):
    with sbs.Batcher(engine, max_rows=2) as batcher:
        running = batcher.submit(1, endless(), timeout=0.5)
        waiting = batcher.submit(1, endless(), timeout=0.01).result(PATIENCE)
    assert (waiting.lengths.tolist(), waiting.finished.tolist()) == ([0], [False])
    depth = int(running.result(0).lengths[0])
    assert depth > 0
    assert_identical(running.result(0), alone(1, sbs.BeamSearch(2, max_length=depth)))


def test_cancelling_frees_a_running_or_waiting_request(engine):
    with sbs.Batcher(engine, max_rows=2) as batcher:
        running, waiting = (batcher.submit(1, endless()) for _ in range(2))
        last = batcher.submit(3, mixed(3))
        assert waiting.cancel() and not wait([waiting], PATIENCE).not_done
        assert running.cancel()
        assert len(last.result(PATIENCE)) == 4


def test_an_exception_in_the_block_cancels_what_is_open(engine):
    with pytest.raises(KeyError), sbs.Batcher(engine, max_rows=2) as batcher:
        futures = [batcher.submit(1, endless()) for _ in range(3)]
        raise KeyError
    assert not wait(futures, 0).not_done
    with pytest.raises(CancelledError):
        futures[0].result(0)


@pytest.mark.parametrize("where", ["result", "map", "close"])
def test_ctrl_c_leaves_no_future_hanging(engine, where):
    with pytest.raises(KeyboardInterrupt), sbs.Batcher(engine, max_rows=2) as batcher:
        futures = [batcher.submit(1, endless()) for _ in range(3)]
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        if where == "result":
            futures[0].result()
        elif where == "map":
            list(batcher.map((1, endless()) for _ in itertools.count()))
    assert not wait(futures, PATIENCE).not_done


def test_a_callback_may_submit_and_close(engine):
    batcher, later = sbs.Batcher(engine), []
    engine.gate.clear()
    first = batcher.submit(3, mixed(3))
    first.add_done_callback(lambda _: (later.append(batcher.submit(5, mixed(5))), batcher.close()))
    engine.gate.set()
    while not later:
        time.sleep(0.01)
    assert_identical(later[0].result(PATIENCE), alone(5, mixed(5)))


def test_a_program_that_never_closes_finishes_its_requests_and_exits():
    code = """
        import numpy as np, sbs_fast as sbs
        class Engine:
            prepare = release = lambda *_: None
            step = lambda self, requests, beams: [np.zeros((len(each), 3)) for each in beams]
        future = sbs.Batcher(Engine()).submit(0, sbs.BeamSearch(2, max_length=5000))
        future.add_done_callback(lambda done: print(done.result().lengths))
    """
    assert output_of(code) == "[5000 5000]"


def test_map_keeps_the_order_and_reads_a_bounded_way_ahead(engine):
    numbers = itertools.count()
    with sbs.Batcher(engine, max_rows=10) as batcher:
        results = batcher.map((number % 1000, mixed(number)) for number in numbers)
        first = list(itertools.islice(results, 100))
        results.close()
    assert next(numbers) <= 100 + 20
    assert_identical(first, [alone(number, mixed(number)) for number in range(100)])


def test_map_and_its_failures(engine, capsys):
    def pairs():
        return [(3, mixed(3)), (-1, mixed(3)), (RAISES, mixed(3)), 7, (5, mixed(5))]

    with sbs.Batcher(engine) as batcher:
        results = batcher.map(pairs())
        assert len(next(results)) == 4
        with pytest.raises(LookupError, match="while decoding pair 1"):
            next(results)
        kinds = list(map(type, batcher.map(pairs(), return_exceptions=True, progress=True)))
    assert kinds == [sbs.Hypotheses, LookupError, KeyError, TypeError, sbs.Hypotheses]
    assert "5/5" in capsys.readouterr().err


def test_memory_stays_flat_over_10_000_requests_from_several_threads(engine):
    def client(first):
        for number in range(first, first + 500):
            search = mixed(number, 2)
            future = batcher.submit(number % 1000, search, timeout=3600)
            searches.add(search)
            future.cancel() if number % 10 == 0 else future.result(PATIENCE)

    sizes, searches = [], weakref.WeakSet()
    tracemalloc.start()
    with sbs.Batcher(engine, max_rows=12) as batcher, ThreadPoolExecutor(4) as pool:
        for start in range(0, 10_000, 2000):
            list(pool.map(client, range(start, start + 2000, 500)))
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes) - sizes[0] < 100_000
    assert len(searches) == 0


def test_ctrl_c_in_close_still_waits_for_the_call_under_way(engine):
    engine.gate.clear()
    with pytest.raises(KeyboardInterrupt), sbs.Batcher(engine) as batcher:
        batcher.submit(1, endless())
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        threading.Timer(0.4, engine.gate.set).start()
    assert engine.gate.is_set() and not engine.open


@pytest.mark.parametrize("mishap", ["exit", "cut_off", "set_result"])
def test_what_a_user_does_to_one_request_hangs_no_other(engine, mishap):
    engine.gate.clear()
    with sbs.Batcher(engine) as batcher:
        first, second = batcher.submit(3, mixed(3)), batcher.submit(1, search := endless())
        if mishap == "exit":
            first.add_done_callback(lambda _: sys.exit(1))
        elif mishap == "set_result":
            first.set_result(None)
        else:
            first.add_done_callback(lambda _: search.cut_off())
        engine.gate.set()
        assert_identical(batcher.submit(5, mixed(5)).result(PATIENCE), alone(5, mixed(5)))
        if mishap == "cut_off":
            assert len(second.result(PATIENCE)) == 2
        second.cancel()


def test_long_inputs_start_a_few_at_a_time():
    class Sized:
        def prepare(self, tokens, max_length):
            return range(tokens)

        def step(self, requests, beams):
            assert all_submitted.wait(PATIENCE)
            starting.append(sum(each.depth == 0 for each in beams))
            return [np.zeros((len(each), 2)) for each in beams]

        def release(self, request):
            pass

    starting, all_submitted = [], threading.Event()
    with sbs.Batcher(Sized()) as batcher:
        for _ in range(20):
            batcher.submit(400, sbs.BeamSearch(1, max_length=2))
        all_submitted.set()
    assert (sum(starting), max(starting)) == (20, 3)


def test_a_child_forked_from_a_busy_batcher_can_use_it():
    code = """
        import os, numpy as np, sbs_fast as sbs
        class Engine:
            prepare = release = lambda *_: None
            step = lambda self, requests, beams: [np.zeros((len(each), 3)) for each in beams]
        with sbs.Batcher(Engine()) as batcher:
            long = batcher.submit(0, sbs.BeamSearch(2, max_length=10**9))
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                long.cancel()
            print(len(batcher.submit(0, sbs.BeamSearch(2, max_length=5)).result(30)))
    """
    assert output_of(code).split() == ["2", "2"]
