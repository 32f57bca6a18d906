"""The limits of a container, which the count of CPUs and the size of memory do not show."""

import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """Return how many CPUs' time the process may have. It is infinite without a limit."""
    quotas = [_numbers(group / "cpu.max") for group in _groups("")]
    quotas += [
        _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for group in _groups("cpu")
    ]
    return min((quota[0] / quota[1] for quota in quotas if len(quota) == 2), default=math.inf)


def memory_limit() -> float:
    """Return how many bytes the process may use. It is infinite without a limit."""
    files = [group / "memory.max" for group in _groups("")]
    files += [group / "memory.limit_in_bytes" for group in _groups("memory")]
    return min((limit for file in files for limit in _numbers(file)), default=math.inf)


def _groups(controller: str) -> Iterator[Path]:
    """Yield the process's group and its ancestors, for a controller of version 1 or "" for 2.

    A container may see its own group as the root, and then only the last of these exists.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_ROOT / controller / each for each in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """Leave out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(file).split() if word.isdecimal()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
