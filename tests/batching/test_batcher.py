"""Continuous batching, on an engine of the tests' own."""

import gc
import itertools
import sysconfig
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import Listed, assert_identical
from support.table_engine import (
    GIVES_NAN,
    PATIENCE,
    RAISES,
    alone,
    endless,
    engine_left_clean,  # noqa: F401
    mixed,
)

import sbs_fast as sbs


@pytest.mark.parametrize("max_rows", [1, 5, 30])
def test_a_request_gives_what_it_gives_alone_within_max_rows(engine, max_rows):
    engine.gate.clear()
    with sbs.Batcher(engine, max_rows=max_rows) as batcher:
        futures = [batcher.submit(number, mixed(number)) for number in range(200)]
        engine.gate.set()
    assert_identical([f.result(0) for f in futures], [alone(n, mixed(n)) for n in range(200)])
    assert max_rows // 2 <= engine.most_rows <= max_rows


def test_each_request_has_its_own_grammar_stops_and_penalties(engine):
    grammar = Listed([(*tokens, 0) for tokens in itertools.product([1, 2, 3], repeat=3)], 4)

    def search(number):
        options = {
            "max_length": 9,
            "eos": 0,
            "penalties": sbs.Penalties([[number]], repetition=9.0),
        }
        options |= [{"constraint": grammar}, {"stop": [[1]]}, {"stop": lambda t, _: t[:, -1] > 7}][
            number % 3
        ]
        return sbs.BeamSearch(4, **options) if number % 2 else sbs.GreedySearch(**options)

    with sbs.Batcher(engine) as batcher:
        failing = batcher.submit(1, sbs.GreedySearch(max_length=9, stop=lambda *_: 1 / 0))
        results = list(batcher.map((number, search(number)) for number in range(12)))
    assert_identical(results, [alone(number, search(number)) for number in range(12)])
    assert isinstance(failing.exception(), ZeroDivisionError)


def test_beams_that_grow_late_stay_within_max_rows(engine):
    trie = sbs.Trie([(1, 1, 1, a, b) for a in range(9) for b in range(9)])
    engine.gate.clear()
    with sbs.Batcher(engine, max_rows=10) as batcher:
        batcher.submit(7, sbs.BeamSearch(1, max_length=1))
        assert engine.at_gate.wait(PATIENCE)  # so that the rest arrive together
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
            batcher.submit(1, mixed(3), timeout=float("nan"))
        future = batcher.submit(1, search := mixed(3))
        for _ in "while it runs", "once it is done":
            with pytest.raises(ValueError, match="a new one for each request"):
                batcher.submit(2, search)
            engine.gate.set()
            future.result(PATIENCE)
    with pytest.raises(RuntimeError, match="closed"):
        batcher.submit(1, mixed(3))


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
            if sysconfig.get_config_var("Py_GIL_DISABLED"):
                gc.collect()  # frees what other threads have let go of
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes) - sizes[0] < 100_000
    assert len(searches) == 0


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


def test_a_full_batcher_refuses_a_request_and_keeps_the_others(engine, monkeypatch):
    monkeypatch.setattr(sbs._batching._scheduler, "MAX_REQUESTS", 3)
    engine.gate.clear()
    with sbs.Batcher(engine) as batcher:
        futures = [batcher.submit(number, mixed(number)) for number in (1, 2, 3)]
        with pytest.raises(RuntimeError, match="at most 3 open requests"):
            batcher.submit(4, search := mixed(4))
        engine.gate.set()
        results = [future.result(PATIENCE) for future in futures]
        results.append(batcher.submit(4, search).result(PATIENCE))
    assert_identical(results, [alone(number, mixed(number)) for number in (1, 2, 3, 4)])
