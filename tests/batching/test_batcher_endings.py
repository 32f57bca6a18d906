"""However a request or a batcher ends, no future is left hanging."""

import itertools
import os
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError, Future, wait

import pytest
from support import assert_identical, output_of, run_python
from support.table_engine import (
    PATIENCE,
    alone,
    endless,
    engine_left_clean,  # noqa: F401
    mixed,
)

import sbs_fast as sbs


def test_a_timeout_gives_what_the_search_has(engine):
    with sbs.Batcher(engine, max_rows=2) as batcher:
        running = batcher.submit(1, endless(), timeout=0.5)
        waiting = batcher.submit(1, endless(), timeout=0.01)
    assert "before its first token" in str(waiting.exception(0))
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


def test_a_timeout_is_its_own_requests_alone(engine):
    with sbs.Batcher(engine) as batcher:
        timed = batcher.submit(1, endless(), timeout=1.5)
        for timeout in [1e6] * 300 + [0.3] * 30:
            batcher.submit(3, mixed(3), timeout).result(PATIENCE)
        untimed = [batcher.submit(1, endless()) for _ in range(30)]  # some at old addresses
        assert len(batcher._scheduler._alarms) < 100
        assert not timed.result(PATIENCE).finished.any()
        assert not any(future.done() for future in untimed)
        batcher.close(cancel=True)


def test_ending_a_request_does_not_look_through_the_queue(engine, monkeypatch):
    looks, cancelled = itertools.count(), Future.cancelled
    monkeypatch.setattr(Future, "cancelled", lambda self: (next(looks), cancelled(self))[1])
    with sbs.Batcher(engine, max_rows=2) as batcher:
        for future in [batcher.submit(1, endless()) for _ in range(300)]:
            assert future.cancel() and not wait([future], PATIENCE).not_done
    assert next(looks) < 10 * 300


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


@pytest.mark.parametrize("earlier", ["", "1 / 0"])
def test_a_program_that_never_closes_finishes_its_requests_and_exits(earlier):
    code = f"""
        import code, contextlib, io, numpy as np, sbs_fast as sbs
        with contextlib.redirect_stderr(io.StringIO()):
            code.InteractiveInterpreter().runsource({earlier!r})
        class Engine:
            prepare = release = lambda *_: None
            step = lambda self, requests, beams: [np.zeros((len(each), 3)) for each in beams]
        future = sbs.Batcher(Engine()).submit(0, sbs.BeamSearch(2, max_length=5000))
        future.add_done_callback(lambda done: print(done.result().lengths))
    """
    assert output_of(code) == "[5000 5000]"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise KeyError", "KeyError"),
        ("signal.raise_signal(signal.SIGINT)", "KeyboardInterrupt"),
        ("interrupt_soon(); futures[0].result()", "KeyboardInterrupt"),
        ("interrupt_soon()", "KeyboardInterrupt"),  # while the exit waits for the requests
    ],
)
def test_a_program_that_fails_without_closing_exits(ending, message):
    code = f"""
        import os, signal, threading, numpy as np, sbs_fast as sbs
        class Engine:
            prepare = release = lambda *_: None
            step = lambda self, requests, beams: [np.zeros((len(each), 3)) for each in beams]
        def interrupt_soon():
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm({PATIENCE})
        batcher = sbs.Batcher(Engine(), max_rows=2)
        futures = [batcher.submit(0, sbs.BeamSearch(2, max_length=10**9)) for _ in range(5)]
        {ending}
    """
    process = run_python(code)
    assert process.returncode in (0, 1, -signal.SIGINT) and message in process.stderr


def test_a_search_belongs_to_the_first_batcher_that_accepts_it(engine):
    engine.gate.clear()
    search, closed = mixed(3), sbs.Batcher(engine)
    closed.close()
    with pytest.raises(RuntimeError, match="closed"):
        closed.submit(3, search)
    with sbs.Batcher(engine) as first, sbs.Batcher(engine) as second:
        future = first.submit(3, search)
        with pytest.raises(ValueError, match="has been used"):
            second.submit(5, search)
        engine.gate.set()
    assert_identical(future.result(0), alone(3, mixed(3)))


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


def test_a_request_that_is_never_ready_holds_up_no_other_and_times_out(engine):
    step = engine.step
    engine.step = lambda requests, beams: [
        ... if request.prompt == 7 else output
        for request, output in zip(requests, step(requests, beams), strict=True)
    ]
    with sbs.Batcher(engine) as batcher:
        stuck, late = (batcher.submit(7, endless(), timeout=each) for each in (None, 0.05))
        assert_identical(batcher.submit(3, mixed(3)).result(PATIENCE), alone(3, mixed(3)))
        assert isinstance(late.exception(PATIENCE), TimeoutError)
        assert stuck.cancel()


def test_a_future_may_be_cancelled_under_the_schedulers_lock(engine):
    """As when the garbage collector closes an abandoned `map` on the batcher's own thread."""
    with sbs.Batcher(engine) as batcher:
        future = batcher.submit(1, endless())
        with batcher._scheduler._lock:
            (thread := threading.Thread(target=future.cancel)).start()
            thread.join(5)
            assert not thread.is_alive()
        assert not wait([future], PATIENCE).not_done
