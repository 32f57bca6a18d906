"""Copies a callable with the state near it, so that a trial call leaves the original alone."""

import copy
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch

_MAX_OBJECTS = 2**12
_MAX_NUMBERS = 2**20
_NEVER_COPIED = (NoneType, int, float, str, bytes, Enum, type, ModuleType, torch.nn.Module)


class NearCopy:
    """A deep copy would take in whole catalogues, miss closures, and fail on native objects.

    Here an object's parts share its budget. What lies beyond it, or cannot be copied, is shared.

    Attributes:
        value: The copy.
    """

    def __init__(self, original: Any) -> None:
        self._copies: dict[int, Any] = {}
        [self.value] = self._each([original], _MAX_OBJECTS)

    def holds(self, kinds: tuple[type, ...]) -> bool:
        return any(isinstance(part, kinds) for part in self._copies.values())

    def _each(self, originals: Iterable[Any], budget: int) -> list[Any]:
        parts = list(originals)
        places = [i for i, part in enumerate(parts) if not isinstance(part, _NEVER_COPIED)]
        for place in places if len(places) <= budget else ():
            part = parts[place]
            if id(part) not in self._copies:
                self._copies[id(part)] = part  # for a cycle
                self._copies[id(part)] = self._copy(part, (budget // len(places) - 1) * 3 // 4)
            parts[place] = self._copies[id(part)]
        return parts

    def _copy(self, value: Any, budget: int) -> Any:
        if isinstance(value, torch.Tensor):
            return value.clone() if value.numel() <= _MAX_NUMBERS else value
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= _MAX_NUMBERS else value
        if isinstance(value, dict | list | set | deque | tuple):
            return self._container(value, budget) if len(value) <= _MAX_OBJECTS else value
        if isinstance(value, MethodType):
            return MethodType(value.__func__, *self._each([value.__self__], budget))
        if isinstance(value, partial):
            function, args, keywords = self._each([value.func, value.args, value.keywords], budget)
            return partial(function, *args, **keywords)
        if isinstance(value, FunctionType):
            cells, defaults = self._each([value.__closure__, value.__defaults__], budget)
            function = FunctionType(value.__code__, value.__globals__, None, defaults, cells)
            function.__kwdefaults__ = value.__kwdefaults__
            return function
        with suppress(ValueError):  # the cell is empty
            if isinstance(value, CellType):
                return CellType(*self._each([value.cell_contents], budget))
        return self._instance(value, budget)

    def _container(self, value: Any, budget: int) -> Any:
        if isinstance(value, tuple):
            return tuple(self._each(value, budget)) if type(value) is tuple else value
        if type(value).__module__ not in ("builtins", "collections") and isinstance(value, dict):
            return value  # it may refuse to be written
        twin = copy.copy(value)
        if isinstance(value, dict):
            for key, part in zip(value, self._each(value.values(), budget), strict=True):
                twin[key] = part
        elif isinstance(value, list):
            twin[:] = self._each(value, budget)
        return twin

    def _instance(self, value: Any, budget: int) -> Any:
        kind = type(value)
        has_slots = any(vars(base).get("__slots__") for base in kind.__mro__)
        if has_slots or hasattr(kind, "__del__") or not hasattr(value, "__dict__"):
            return value
        try:
            twin = object.__new__(kind)
        except TypeError:  # its state is in native code
            return value
        vars(twin).update(self._container(dict(vars(value)), budget))
        return twin
