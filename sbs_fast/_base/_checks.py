"""Checks of scalar arguments, and the library's limits."""

import math
import operator
import os
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from . import _cgroups

MAX_DRAWS = 10**9
MAX_INPUTS = 10**7
MAX_LENGTH = 10**9
HIGHEST_TOKEN = 2**31 - 2
MAX_CHOICES = 10**8  # where one number makes us allocate a row
MEMORY = min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _cgroups.memory_limit())

_core.set_cpu_quota(math.ceil(min(_cgroups.cpu_quota(), _core.MAX_THREADS)))

Checked = TypeVar("Checked")

_PLAIN = (int, float, type(None))


def integer(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int from `low` to `high`."""
    if type(value) is int and low <= value <= high:
        return value
    if type(value) is not int:
        if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if value < low:
        raise ValueError(f"{name} must be at least {low:,}, not {value}")
    if value > high:
        raise ValueError(f"{name} must be at most {high:,}, not {value}")
    return int(value)


def integers(name: str, values: Any, low: int, high: int) -> list[int]:
    """Return an iterable's values as ints from `low` to `high`."""
    items = values.tolist() if hasattr(values, "tolist") else list(values)
    if set(map(type, items)) == {int} and low <= min(items) and max(items) <= high:
        return items
    return [integer(f"each entry of {name}", item, low, high) for item in items]


def is_several(value: Any) -> bool:
    """Tell a collection from a scalar, which may be an array of no dimensions."""
    return (
        hasattr(value, "__iter__")
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) > 0
    )


def per_input(
    name: str, value: Any, batch: int | None, check: Callable[[str, Any], Checked], dtype: type
) -> Checked | NDArray[Any]:
    """Return one checked value, or an array with one for each input. `check` tests a range."""
    if type(value) in _PLAIN or not is_several(value):
        return check(name, value)
    items, entry = one_for_each(name, value, batch), f"each entry of {name}"
    kinds = set(map(type, items))
    if kinds == {int} or (kinds == {float} and not any(map(math.isnan, items))):
        check(entry, min(items))
        check(entry, max(items))
    else:
        items = [check(entry, item) for item in items]
    return np.array(items, dtype)


def one_for_each(name: str, values: Any, batch: int | None) -> list[Any]:
    if batch is None:
        raise TypeError(f"{name} must be one value; one for each input needs batch=")
    if isinstance(values, Set | Mapping):
        raise TypeError(f"{name} must be a list or an array, not a {type(values).__name__}")
    items: list[Any] = values.tolist() if hasattr(values, "tolist") else list(values)
    if len(items) != batch:
        raise ValueError(f"{name} has {len(items)} entries, but batch is {batch}")
    return items


def real(name: str, value: Any, low: float, high: float, expected: str) -> float:
    """Return `value` as a float from `low` to `high`; `expected` says that in words."""
    if type(value) is not float:
        if isinstance(value, bool) or not hasattr(value, "__float__") or is_several(value):
            raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        value = value if isinstance(value, int) else float(value)  # a huge int would overflow
    if not low <= value <= high:
        raise ValueError(f"{name} must be {expected}, not {value}")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def draw_count(name: str, value: Any) -> int:
    return integer(name, value, 1, MAX_DRAWS)


def round_size(name: str, value: Any) -> int:
    return integer(name, value, 0, MAX_DRAWS)


def temperature(name: str, value: Any) -> float:
    return real(name, value, 1e-300, 1e300, "above 0 (from 1e-300 to 1e300)")


def check_memory(subject: str, size: int, advice: str = "") -> None:
    """Refuse before the work starts. A system that overcommits would kill the process instead."""
    if size > MEMORY:
        needed, had = (f"{round(each / 1e9, 3):,g}" for each in (size, MEMORY))
        raise MemoryError(f"{subject} needs {needed} GB, and this process may use {had}{advice}")


def thread_limit(value: Any) -> int:
    """Return the limit as the core takes it: 0 for the CPUs that the process may use."""
    if value is not None:
        return integer("threads", value, 1, 2**31)
    # joblib and Dask set this in their workers. A list gives the outermost level first.
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(setting), 2**31) if setting.isdecimal() else 0
