"""The thread that steps a batcher's requests together."""

import heapq
import logging
import math
import operator
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from .._base._forks import now_and_after_forks
from .._base._locks import holding
from .._search._step import Beams
from ._engine import Engine, PrefillingEngine
from ._job import AnySearch, Job
from ._policy import WaitingLine, share_budget
from ._scoring import Scoring

MAX_REQUESTS = 10**6  # that are open at once

_SHED = "the batcher is overloaded: this request has waited too long to finish within its timeout"


def _last_uncaught_error() -> BaseException | None:
    return getattr(sys, "last_exc" if sys.version_info >= (3, 12) else "last_value", None)


class Scheduler:
    """Its thread starts with the first request, and ends when none is left."""

    def __init__(self, engine: Engine, max_rows: int, max_prefill_tokens: int) -> None:
        self._engine = engine
        self._prefilling = engine if isinstance(engine, PrefillingEngine) else None
        self._max_rows = max_rows
        self._max_prefill_tokens = max_prefill_tokens
        self._is_closed = False
        self._survived_error: BaseException | None = None  # as at an interactive prompt
        now_and_after_forks(Scheduler._start_empty, self)

    def _start_empty(self) -> None:
        self._running: dict[Job, None] = {}  # oldest first; the thread's own
        self._cancelled: deque[int] = deque()  # keys of `_open`
        self._lock = threading.Lock()  # guards the rest, and is never held in a user's code
        self._open: dict[int, Job] = {}  # by the id of the search
        self._waiting = WaitingLine(self._max_rows)
        # A heap of when to look at which open job. An entry may outlive its job, and keeps no
        # result alive.
        self._alarms: list[tuple[float, int]] = []
        self._thread: threading.Thread | None = None
        self._thread_ended = threading.Event()

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def add(
        self, request: Any, search: AnySearch | Scoring, timeout: float, **hooks: Any
    ) -> Future[Any]:
        job = Job(search, request, time.monotonic() + timeout, Future(), **hooks)
        key = id(search)
        job.future.add_done_callback(partial(self._notice_cancelling, key))
        with holding(self._lock):
            if self._is_closed:
                raise RuntimeError("this batcher is closed")
            if len(self._open) >= MAX_REQUESTS:
                raise RuntimeError(
                    f"a batcher holds at most {MAX_REQUESTS:,} open requests; wait for some, or "
                    "use map, which submits them as they are needed"
                )
            if threading.main_thread().is_alive():
                self._survived_error = _last_uncaught_error()
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="sbs_fast.Batcher")
                thread.start()
                self._thread_ended = threading.Event()
                self._thread = thread
            job.claim()
            if timeout < math.inf:
                heapq.heappush(self._alarms, (job.deadline, key))
            self._open[key] = job
            self._waiting.add(job)
        return job.future

    def close(self, cancel: bool) -> None:
        with holding(self._lock):
            self._is_closed = True
            thread, ended, jobs = self._thread, self._thread_ended, list(self._open.values())
        for job in jobs if cancel else ():
            job.future.cancel()
        if thread is not None and thread is not threading.current_thread():
            # After Ctrl-C in a join, Python 3.11 takes the thread for ended and exits under it.
            ended.wait()

    def _notice_cancelling(self, key: int, future: Future[Any]) -> None:
        if future.cancelled():
            # Without the lock, which this thread may hold if the collector is closing a `map`.
            self._cancelled.append(key)

    def _work(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():
                return  # Ctrl-C cut its start short
        while True:
            try:
                if self._program_has_failed():
                    self.close(cancel=True)
                self._sweep()
                if not self._admit():
                    return
                behind = self._prefill()
                self._score([job for job in self._running if job not in behind])
                self._step(self._next_call(behind))
                for job in [job for job in self._running if job.search.done]:
                    self._settle(job)
            except BaseException as error:  # such as MemoryError; no future may be left hanging
                for job in list(self._running):
                    self._settle(job, error)

    def _program_has_failed(self) -> bool:
        """Whether an exception or Ctrl-C has ended the main thread, which now waits for others."""
        has_new_error = _last_uncaught_error() is not self._survived_error
        return has_new_error and not threading.main_thread().is_alive()

    def _sweep(self) -> None:
        """End the jobs that are cancelled or out of time."""
        ended = set()
        with self._lock:
            now = time.monotonic()
            while self._cancelled:
                heapq.heappush(self._alarms, (-math.inf, self._cancelled.popleft()))
            while self._alarms and self._alarms[0][0] <= now:
                job = self._open.get(heapq.heappop(self._alarms)[1])
                if job is not None and job.due_time() <= now:
                    self._waiting.discard(job)
                    ended.add(job)
            if len(self._alarms) > 2 * len(self._open):  # most are for jobs that are done
                self._alarms = sorted((job.due_time(), key) for key, job in self._open.items())
        for job in ended:
            self._settle(job)

    def _admit(self) -> bool:
        """Start the waiting jobs that fit, and say whether there is any work left."""
        with self._lock:
            started, shed = self._waiting.admit(self._running, time.monotonic())
            self._running |= dict.fromkeys(started)
            if not self._running and not shed:
                self._waiting.forget_service_times()
                self._thread = None
                self._thread_ended.set()
                return False
        for job in shed:
            self._settle(job, TimeoutError(_SHED))
        return True

    def _prefill(self) -> set[Job]:
        """Spend this call's budget on new inputs, and return the jobs that must wait for more."""
        unread, count = {}, self._prefilling.unread if self._prefilling else operator.length_hint
        for job in [job for job in self._running if not job.is_prefilled]:
            with self._failing_alone(job):
                unread[job] = count(job.request)
        behind = set()
        for job, share in share_budget(unread, self._max_prefill_tokens).items():
            # A step reads all that is left. Any share lets in a request that cannot be divided.
            if share < unread[job] and (self._prefilling or share == 0):
                behind.add(job)
            if self._prefilling and 0 < share < unread[job]:
                with self._failing_alone(job):
                    self._prefilling.prefill(job.request, share)
        return behind

    @contextmanager
    def _failing_alone(self, job: Job) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._settle(job, error)

    def _score(self, jobs: list[Job]) -> None:
        for job in jobs:
            if isinstance(job.search, Scoring):
                job.is_prefilled = True
                with self._failing_alone(job):
                    job.search.take_turn()

    def _next_call(self, behind: set[Job]) -> dict[Job, Beams]:
        """The oldest jobs whose rows fit. One that has grown may have to sit this call out."""
        call: dict[Job, Beams] = {}
        rows = 0
        for job in self._running:
            beams = None if job in behind else job.beams()
            if beams is not None and (not call or rows + len(beams) <= self._max_rows):
                call[job], job.is_prefilled = beams, True
                rows += len(beams)
        return call

    def _step(self, call: dict[Job, Beams]) -> None:
        if not call:
            return
        failure = None
        try:
            outputs = list(self._engine.step([job.request for job in call], list(call.values())))
            if len(outputs) != len(call):
                raise ValueError(f"step returned {len(outputs)} outputs for {len(call)} requests")
        except BaseException as error:
            failure = error
        if failure is None:
            for (job, beams), output in zip(call.items(), outputs, strict=True):
                if output is not ...:
                    self._advance(job, beams, output)
        elif len(call) == 1:
            self._settle(next(iter(call)), failure)
        else:
            for job, beams in call.items():
                self._step({job: beams})

    def _advance(self, job: Job, beams: Beams, output: Any) -> None:
        try:
            job.advance(beams, output)
        except BaseException as error:
            self._settle(job, None if job.search.done else error)  # its owner may have cut it off
        else:
            if job.on_step:
                with self._failing_alone(job):
                    job.on_step(job.search)

    def _settle(self, job: Job, failure: BaseException | None = None) -> None:
        self._running.pop(job, None)
        result = None
        try:
            job.stop_reading()
            self._engine.release(job.request)
            if failure is None and not job.future.cancelled():
                if job.steps:
                    self._waiting.record_service(job, time.monotonic())
                result = job.result()
        except BaseException as error:
            failure = error if failure is None else failure
        with self._lock:
            del self._open[id(job.search)]
        job.release()
        try:
            if not job.future.set_running_or_notify_cancel():
                return
            if failure is None:
                job.future.set_result(result)
            else:
                job.future.set_exception(failure)
        except BaseException:  # a future catches only its callbacks' ordinary exceptions
            logging.getLogger("sbs_fast").exception("a future of a Batcher could not be settled")
