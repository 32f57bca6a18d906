"""A read-only field that is built on first read."""

from collections.abc import Callable
from dataclasses import FrozenInstanceError
from typing import Any, Generic, NoReturn, Self, TypeVar, overload

Value = TypeVar("Value")


class lazy_property(Generic[Value]):
    """It keeps the value in its owner's `_built`, which is None until then.

    Unlike `cached_property` it needs no `__dict__` or `__setattr__`, either of which would double
    the cost of making a batch's results.
    """

    def __init__(self, build: Callable[[Any], Value]) -> None:
        self._build = build
        self._name = build.__name__
        self.__doc__ = build.__doc__

    @overload
    def __get__(self, owner: None, kind: type | None = None) -> Self: ...
    @overload
    def __get__(self, owner: object, kind: type | None = None) -> Value: ...
    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        if owner is None:
            return self
        built = owner._built  # read once, since another thread may be here too
        if built is None:
            built = owner._built = {}
        if self._name not in built:
            built[self._name] = self._build(owner)
        return built[self._name]

    def __set__(self, owner: object, value: NoReturn) -> None:
        raise FrozenInstanceError(f"cannot assign to field {self._name!r}")
