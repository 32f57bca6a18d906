"""The thread that steps a batcher's requests together."""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._engine import Engine
from ._likeliest import BeamSearch
from ._stochastic import StochasticBeamSearch

AnySearch: TypeAlias = BeamSearch | StochasticBeamSearch


@dataclass(eq=False)
class _Job:
    search: AnySearch
    request: Any
    deadline: float
    future: Future[Any]  # pending until it is settled, so that it can be cancelled at any time


class Scheduler:
    """Its thread starts with the first request, and ends when none is left."""

    def __init__(self, engine: Engine, max_rows: int) -> None:
        self._engine = engine
        self._max_rows = max_rows
        self._running: list[_Job] = []  # oldest first; the thread's own
        self._lock = threading.Lock()  # guards the rest, and is never held in a user's code
        self._open: dict[AnySearch, _Job] = {}
        self._waiting: deque[_Job] = deque()
        self._next_sweep = math.inf  # no job needs ending before then
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def add(self, request: Any, search: AnySearch, timeout: float) -> Future[Any]:
        job = _Job(search, request, time.monotonic() + timeout, Future())
        job.future.add_done_callback(self._notice_cancelling)
        with self._lock:
            if self._is_closed:
                raise RuntimeError("this batcher is closed")
            is_used = search.max_length > 0 and (search.done or search.beams.depth > 0)
            if is_used or search in self._open:
                raise ValueError("this search has been used; make a new one for each request")
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="sbs_fast.Batcher")
                thread.start()
                self._thread = thread
            self._next_sweep = min(self._next_sweep, job.deadline)
            self._open[search] = job
            self._waiting.append(job)
        return job.future

    def close(self, cancel: bool) -> None:
        with self._lock:
            self._is_closed = True
            thread, jobs = self._thread, list(self._open.values())
        for job in jobs if cancel else ():
            job.future.cancel()
        if thread is not None and thread is not threading.current_thread():
            thread.join()

    def _notice_cancelling(self, future: Future[Any]) -> None:
        if future.cancelled():
            with self._lock:
                self._next_sweep = -math.inf

    def _work(self) -> None:
        with self._lock:
            if self._thread is not threading.current_thread():
                return  # Ctrl-C cut its start short
        while True:
            self._sweep()
            if not self._admit():
                return
            if jobs := self._next_call():
                self._step(jobs)
            for job in [job for job in self._running if job.search.done]:
                self._settle(job)

    def _sweep(self) -> None:
        """End the jobs that are cancelled or out of time."""
        with self._lock:
            now = time.monotonic()
            if now < self._next_sweep:
                return
            jobs = self._open.values()
            ended = {job for job in jobs if job.deadline <= now or job.future.cancelled()}
            self._waiting = deque(job for job in self._waiting if job not in ended)
            deadlines = [job.deadline for job in jobs if job not in ended]
            self._next_sweep = min(deadlines, default=math.inf)
        for job in ended:
            self._settle(job)

    def _admit(self) -> bool:
        """Start the waiting jobs that fit, and say whether any is running."""
        load = sum(map(self._expected_rows, self._running))
        with self._lock:
            while self._waiting and (
                load == 0 or load + self._waiting[0].search.k <= self._max_rows
            ):
                self._running.append(self._waiting.popleft())
                load += self._running[-1].search.k
            if not self._running:
                self._thread = None
        return bool(self._running)

    def _expected_rows(self, job: _Job) -> int:
        """A beam fills at its first step, and a sample's empties as its sequences end."""
        beams = job.search.beams
        return job.search.k if beams.depth == 0 or job.search.k > self._max_rows else len(beams)

    def _next_call(self) -> list[_Job]:
        """The oldest jobs whose rows fit. One that has grown may have to sit this call out."""
        jobs: list[_Job] = []
        rows = 0
        for job in self._running:
            if not job.search.done and (not jobs or rows + len(job.search.beams) <= self._max_rows):
                jobs.append(job)
                rows += len(job.search.beams)
        return jobs

    def _step(self, jobs: list[_Job]) -> None:
        failure = None
        try:
            requests, beams = [job.request for job in jobs], [job.search.beams for job in jobs]
            outputs = list(self._engine.step(requests, beams))
            if len(outputs) != len(jobs):
                raise ValueError(f"step returned {len(outputs)} outputs for {len(jobs)} requests")
        except BaseException as error:
            failure = error
        if failure is None:
            for job, output in zip(jobs, outputs, strict=True):
                try:
                    job.search.advance(output)
                except BaseException as error:
                    self._settle(job, error)
        elif len(jobs) == 1:
            self._settle(jobs[0], failure)
        else:
            for job in jobs:
                self._step([job])

    def _settle(self, job: _Job, failure: BaseException | None = None) -> None:
        if job in self._running:
            self._running.remove(job)
        result = None
        try:
            self._engine.release(job.request)
            if failure is None and not job.future.cancelled():
                job.search.cut_off()
                result = job.search.result()
        except BaseException as error:
            failure = error if failure is None else failure
        with self._lock:
            del self._open[job.search]
        if job.future.set_running_or_notify_cancel():
            job.future.set_result(result) if failure is None else job.future.set_exception(failure)
