"""Each function checks one option's value, and returns it in the form that the core reads."""

import math
import sys
from typing import Any

from .._base import _checks


def length(name: str, value: Any) -> int:
    return _checks.integer(name, value, 0, _checks.MAX_LENGTH)


def start_token(name: str, value: Any) -> int | None:
    if value is None and name == "bos":  # but not as one input's entry
        return None
    return _checks.integer(name, value, -(2**31), _checks.HIGHEST_TOKEN)


def top_k(name: str, value: Any) -> int:
    return 0 if value is None else _checks.integer(name, value, 0, 2**63)


def top_p(name: str, value: Any) -> float:
    return 1.0 if value is None else _checks.real(name, value, math.ulp(0), 1, "in (0, 1]")


def min_p(name: str, value: Any) -> float:
    return 0.0 if value is None else _checks.real(name, value, 0, 1, "in [0, 1]")


def mask_bound(name: str, value: Any) -> float | None:
    if value is None:
        return None
    return _checks.real(name, value, -math.inf, sys.float_info.max, "below +inf")


def end_tokens(name: str, value: Any) -> list[int]:
    if value is None:
        return []
    if _checks.is_several(value):
        return sorted(set(_checks.integers(name, value, 0, _checks.HIGHEST_TOKEN)))
    return [_checks.integer(name, value, 0, _checks.HIGHEST_TOKEN)]


def axis(name: str, value: Any) -> int:
    return _checks.integer(name, value, -64, 63)


def length_penalty(name: str, value: Any) -> float:
    return _checks.real(name, value, -30, 30, "from -30 to 30")


def stopping(name: str, value: Any) -> bool | str:
    if not isinstance(value, str):
        return _checks.flag(name, value)
    if value != "never":
        raise ValueError(f"{name} must be True, False or 'never', not {value!r}")
    return value


def row_limit(name: str, value: Any) -> int | None:
    return None if value is None else _checks.integer(name, value, 1, 2**63)
