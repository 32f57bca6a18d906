"""Timing on a noisy machine, and the rows of the report."""

import gc
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Work = Callable[[], object]

_ROUND_SECONDS = 0.02


def best_times(contestants: dict[str, Work], rounds: int = 7) -> dict[str, float]:
    """Return each one's best seconds a call. They take turns, so that noise hits them alike."""
    first = {name: _time(work, 1) for name, work in contestants.items()}
    best = dict(first)
    for round_number in range(rounds):
        for name, work in contestants.items():
            if round_number < 2 or first[name] < 0.3:
                calls = max(2 if first[name] < 0.1 else 1, int(_ROUND_SECONDS / best[name]))
                best[name] = min(best[name], _time(work, calls))
    return best


def _time(work: Work, calls: int) -> float:
    """The best of the calls if they are long enough to time singly, and else their mean."""
    gc.disable()
    try:
        group = max(1, calls // 20)
        times = []
        for _ in range(calls // group):
            start = time.perf_counter()
            for _ in range(group):
                work()
            times.append((time.perf_counter() - start) / group)
        return min(times)
    finally:
        gc.enable()


@dataclass
class Row:
    """One workload: our seconds, how many times faster that is than each peer, and other facts."""

    label: str
    seconds: float
    speedups: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        unit, scale = ("ms", 1e3) if self.seconds >= 1e-3 else ("us", 1e6)
        ratios = [f"{speedup:.1f}x {peer}" for peer, speedup in self.speedups.items()]
        return (
            f"{self.label:<46}{self.seconds * scale:8.1f} {unit}  {', '.join(ratios + self.notes)}"
        )


def compare(label: str, ours: Work, peers: dict[str, Work], **units: Work) -> Row:
    """Time `ours` as a speedup over each of `peers`, and as a multiple of each of `units`."""
    times = best_times({"": ours, **peers, **units})
    return Row(
        label,
        times[""],
        {peer: times[peer] / times[""] for peer in peers},
        [f"{times[''] / times[unit]:.2f} {unit.replace('_', ' ')}" for unit in units],
    )


def in_new_process(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """Call a function in a fresh interpreter, with these variables added to its environment."""
    before = dict(os.environ)
    os.environ.update(environment)
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.environ.clear()
        os.environ.update(before)


def resident_megabytes(kind: str = "VmRSS") -> float:
    """This process's resident memory on Linux; its peak with "VmHWM"."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) / 1024


def added_peak_megabytes(work: Work) -> float:
    """How far the work raises resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes()
    work()
    return resident_megabytes("VmHWM") - before
