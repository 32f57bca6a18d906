"""The types that a native step's function declares, and checks of what is passed to it."""

import ctypes
from collections import namedtuple
from typing import Any, NamedTuple

import numpy as np

DTYPES = ("float16", "bfloat16", "float32", "float64")  # in the order of sbs_dtype
_Call = namedtuple(
    "_Call", "rows depth input last parents tokens state logits row_stride done error"
)


def dtype_name(dtype: Any) -> str:
    name = "float32" if dtype is None else dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in DTYPES:
        raise TypeError(f"dtype must be one of {', '.join(DTYPES)}, not {name}")
    return name


def numba_signature(context: Any, state: Any, dtype: Any) -> Any:
    from numba import from_dtype, types

    def pointer(to: Any) -> Any:
        return types.voidptr if to is None else types.CPointer(from_dtype(np.dtype(to)))

    # Numba lays out a named tuple as C lays out a struct.
    counts, indices, flags = [types.int64] * 3, [pointer(np.int64)] * 3, [pointer(np.uint8)] * 2
    fields = [*counts, *indices, pointer(state), pointer(dtype_name(dtype)), types.int64, *flags]
    return types.intc(pointer(context), types.CPointer(types.NamedTuple(fields, _Call)))


class Declared(NamedTuple):
    """The dtypes that the function's pointers lead to; None for one that it leaves untyped."""

    context: np.dtype[Any] | None = None
    state: np.dtype[Any] | None = None
    logits: np.dtype[Any] | None = None


def declared_by(function: Any) -> Declared:
    signature = getattr(function, "_sig", None)  # a numba.cfunc shows it nowhere else
    if signature is None:
        pointee = getattr(next(iter(function.argtypes or ()), None), "_type_", None)
        is_scalar = isinstance(pointee, type) and issubclass(pointee, ctypes._SimpleCData)
        return Declared(np.dtype(pointee) if is_scalar else None)

    from numba.np.numpy_support import as_dtype

    def target(pointer: Any) -> np.dtype[Any] | None:
        return as_dtype(pointer.dtype) if hasattr(pointer, "dtype") else None

    if len(signature.args) != 2:
        raise TypeError("function must take (context, calls); use NativeStep.numba_signature")
    context, call = signature.args[0], getattr(signature.args[1], "dtype", None)
    fields = dict(zip(getattr(call, "fields", ()), getattr(call, "types", ()), strict=False))
    return Declared(target(context), target(fields.get("state")), target(fields.get("logits")))


def check_pointee(name: str, declared: np.dtype[Any] | None, array: Any) -> None:
    if declared is None or (array is not None and array.dtype == declared):
        return
    found = "none was given" if array is None else f"the array is {array.dtype}"
    raise TypeError(f"the function takes {name} as {declared}, but {found}")
