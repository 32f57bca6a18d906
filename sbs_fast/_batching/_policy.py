"""Which requests start, which are shed, and how much of its input each reads in a call."""

import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable

from ._job import Job


class WaitingLine:
    """Jobs wait here until their rows fit into a call."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        # Only the oldest job of each k can be next, so a long line costs nothing to look through.
        self._by_k: defaultdict[int, OrderedDict[Job, None]] = defaultdict(OrderedDict)
        self._added = self._passed_over = 0  # jobs with a number below the latter have had to wait
        self._service_times: deque[tuple[float, int]] = deque(maxlen=64)  # seconds and steps

    def add(self, job: Job) -> None:
        job.number, self._added = self._added, self._added + 1
        self._by_k[job.search.k][job] = None

    def discard(self, job: Job) -> None:
        self._by_k[job.search.k].pop(job, None)
        if not self._by_k[job.search.k]:
            del self._by_k[job.search.k]

    def record_service(self, job: Job, now: float) -> None:
        self._service_times.append((now - job.start_time, job.steps))

    def forget_service_times(self) -> None:
        """The next requests may be of quite another kind."""
        self._service_times.clear()

    def admit(self, running: Iterable[Job], now: float) -> tuple[list[Job], list[Job]]:
        """Take out the jobs that start now, and those that could no longer finish in time."""
        if not self._by_k:
            return [], []
        rows = {job: self._expected_rows(job) for job in running}
        started: list[Job] = []
        shed: list[Job] = []
        while fronts := sorted((next(iter(jobs)) for jobs in self._by_k.values()), key=_number):
            if job := next((each for each in fronts if self._is_too_late(each, now)), None):
                shed.append(job)
            elif job := self._next_to_start(fronts, rows):
                started.append(job)
                rows[job], job.start_time = job.search.k, now
            else:
                break
            self.discard(job)
        self._passed_over = self._added
        return started, shed

    def _next_to_start(self, fronts: list[Job], rows: dict[Job, int]) -> Job | None:
        """A job may pass the oldest one only while even older jobs leave that one no room."""
        oldest, load = fronts[0], sum(rows.values())
        if self._fits(oldest, load):
            return oldest
        if self._fits(oldest, sum(rows[job] for job in rows if job.number < oldest.number)):
            return None
        return next((job for job in fronts if self._fits(job, load)), None)

    def _fits(self, job: Job, load: int) -> bool:
        return load == 0 or load + job.search.k <= self._max_rows

    def _expected_rows(self, job: Job) -> int:
        """A beam fills at its first step, and a sample's empties as its sequences end."""
        beams = job.beams()
        if beams is None:
            return 0 if job.search.done else job.search.k
        return job.search.k if beams.depth == 0 or job.search.k > self._max_rows else len(beams)

    def _is_too_late(self, job: Job, now: float) -> bool:
        """Under overload, a job that starts too late takes the time of one that would finish."""
        if job.deadline == math.inf or job.number >= self._passed_over:
            return False
        if len(self._service_times) <= 10:  # one slow request would set the estimate
            return False
        limit = job.search.max_length
        times = sorted(seconds * min(limit / steps, 1) for seconds, steps in self._service_times)
        # Jobs that were cut off understate their time, so the margin lets the estimate grow.
        return now + 1.15 * times[len(times) * 9 // 10] > job.deadline


def share_budget(unread: dict[Job, int], budget: int) -> dict[Job, int]:
    """Return how many tokens of its input each job reads in this call.

    The oldest job may have half the budget, so that it cannot starve. The rest goes to those with
    least left to read.
    """
    shares = dict.fromkeys(unread, 0)
    if unread:
        oldest = min(unread, key=_number)
        shares[oldest] = min(unread[oldest], (budget + 1) // 2)
        budget -= shares[oldest]
    for job in sorted(unread, key=unread.__getitem__):
        more = min(unread[job] - shares[job], budget)
        shares[job] += more
        budget -= more
    return shares


def _number(job: Job) -> int:
    return job.number
