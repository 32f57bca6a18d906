"""Model state: arrays, on any device, in any nest of tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from .._base._arrays import Ints, foreign_namespace, is_tensor


def _is_array(value: Any) -> bool:
    """Whether it has rows of its own."""
    return hasattr(value, "shape") and (
        hasattr(value, "take") or (hasattr(value, "__getitem__") and not _is_nest(value))
    )


def _is_nest(value: Any) -> bool:
    # A tensorclass of TensorDict's is a dataclass, but its batch size must follow its rows.
    is_record = dataclasses.is_dataclass(value) and not hasattr(value, "batch_size")
    return is_record or isinstance(value, tuple | list | dict)


def _map_arrays(function: Callable[[Any, str], Any], nest: Any, path: str) -> Any:
    """Rebuild `nest` with `function(array, its path)` in place of each array."""
    if _is_array(nest):
        return function(nest, path)
    if nest is None:
        return None
    if isinstance(nest, tuple | list):
        items = [_map_arrays(function, item, f"{path}[{i}]") for i, item in enumerate(nest)]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if isinstance(nest, dict):
        mapping = copy.copy(nest)
        for key, item in nest.items():
            mapping[key] = _map_arrays(function, item, f"{path}[{key!r}]")
        return mapping
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type):
        record = copy.copy(nest)
        for field in dataclasses.fields(nest):
            item = _map_arrays(function, getattr(nest, field.name), f"{path}.{field.name}")
            object.__setattr__(record, field.name, item)  # the class may be frozen
        return record
    raise TypeError(
        f"{path} must be an array, an object with a shape that takes an index array, or a tuple, "
        f"list, dict or dataclass of them, not {type(nest).__name__}; keep anything that rows "
        "share outside the state"
    )


def check_rows(state: Any, rows: int, axis: int) -> None:
    def check(array: Any, path: str) -> None:
        shape = array.shape
        if not -len(shape) <= axis < len(shape) or shape[axis] != rows:
            raise ValueError(
                f"{path} has shape {tuple(shape)}, but must have {rows} rows "
                f"along state_axis {axis}"
            )

    _map_arrays(check, state, "state")


def gather(state: Any, rows: Ints, axis: int) -> Any:
    """Return a new state that holds the given rows, each array on its own device."""
    rows_by_device: dict[Any, Any] = {}

    def take(array: Any, _path: str) -> Any:
        if is_tensor(array):
            if (device := array.device) not in rows_by_device:
                rows_by_device[device] = sys.modules["torch"].tensor(rows, device=device)
            return array.index_select(axis, rows_by_device[device])
        if hasattr(array, "take"):
            return array.take(rows, axis=axis)
        if library := foreign_namespace(array):
            dtypes = library.__array_namespace_info__().default_dtypes(device=array.device)
            indices = library.asarray(rows, dtype=dtypes["indexing"], device=array.device)
            return library.take(array, indices, axis=axis)
        leading = (slice(None),) * (axis % len(array.shape))
        return array[(*leading, rows) if leading else rows]

    return _map_arrays(take, state, "state")
