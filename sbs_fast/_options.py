"""The options that all searches share."""

import math
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias, TypedDict, TypeVar

import numpy as np

from . import _checks, _core, _state
from ._trie import Trie

PerInput: TypeAlias = int | Iterable[int]
Result = TypeVar("Result")


class Common(TypedDict, total=False):
    """The optional keywords of every search but `batch`; docs/api.md describes them."""

    eos: int | Iterable[int] | None
    bos: PerInput | None
    min_length: int
    temperature: float
    mask_below: float | None
    state: Any
    state_axis: int
    constraint: Trie | None
    threads: int | None
    record_tree: bool


class Options:
    """Checked options: those for the core in `setup`, and those that Python acts on."""

    def __init__(
        self,
        max_length: PerInput,
        batch: int | None,
        *,
        eos: int | Iterable[int] | None = None,
        bos: PerInput | None = None,
        min_length: int = 0,
        temperature: float = 1.0,
        mask_below: float | None = None,
        state: Any = None,
        state_axis: int = 0,
        constraint: Trie | None = None,
        threads: int | None = None,
        record_tree: bool = False,
        **unknown: object,
    ) -> None:
        if unknown:
            raise TypeError(f"this search takes no keyword {', '.join(map(repr, unknown))}")
        if batch is not None:
            batch = _checks.integer("batch", batch, 0, _checks.MOST_INPUTS)
        if constraint is not None and not isinstance(constraint, Trie):
            raise TypeError(f"constraint must be a Trie, not {type(constraint).__name__}")
        self.batch = batch
        self.inputs = 1 if batch is None else batch
        self.has_bos = bos is not None
        self.state = state
        self.state_axis = _checks.integer("state_axis", state_axis, -64, 63)
        if state is not None:
            _state.check_rows(state, self.inputs, self.state_axis)
            self.state = self.copy_state()
        self._max_lengths = _checks.per_input(
            "max_length", max_length, batch, 0, _checks.MOST_LENGTH
        )
        self._constraint = constraint
        self.setup = _core.Setup(
            self._max_lengths,
            [-1] * self.inputs
            if bos is None
            else _checks.per_input("bos", bos, batch, -(2**31), _checks.HIGHEST_TOKEN),
            _end_tokens(eos),
            _checks.integer("min_length", min_length, 0, _checks.MOST_LENGTH),
            _checks.temperature(temperature),
            _mask_bound(mask_below),
            None if constraint is None else constraint._index,
            _checks.flag("record_tree", record_tree),
            _checks.thread_limit(threads),
        )

    @property
    def longest(self) -> int:
        limit = max(self._max_lengths, default=0)
        return limit if self._constraint is None else min(limit, self._constraint.depth)

    def copy_state(self) -> Any:
        if self.state is None:
            return None
        return _state.gather(self.state, np.arange(self.inputs), self.state_axis)

    def one_or_all(self, results: list[Result]) -> Result | list[Result]:
        return results[0] if self.batch is None else results


def _mask_bound(mask_below: Any) -> float | None:
    if mask_below is None:
        return None
    return _checks.real("mask_below", mask_below, -math.inf, sys.float_info.max, "below +inf")


def _end_tokens(eos: Any) -> list[int]:
    if eos is None:
        return []
    if _checks.is_several(eos):
        return sorted(set(_checks.integers("eos", eos, 0, _checks.HIGHEST_TOKEN)))
    return [_checks.integer("eos", eos, 0, _checks.HIGHEST_TOKEN)]
