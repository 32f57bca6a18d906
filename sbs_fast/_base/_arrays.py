"""Reads any library's arrays as NumPy arrays. Only one that is on a device is copied."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]

# NumPy has no bfloat16. The core reads two opaque bytes as one.
BFLOAT16 = np.dtype("V2")

FLOATS = frozenset(map(np.dtype, (np.float16, np.float32, np.float64)))
_DLPACK_CPU = 1


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # no tensor can exist before torch is imported
    return torch is not None and isinstance(value, torch.Tensor)


def foreign_namespace(value: Any) -> Any:
    """Return the array API library of an array that does not mix with NumPy's, or else None."""
    if not hasattr(value, "__array_namespace__") or _mixes_with_numpy(value):
        return None
    return value.__array_namespace__()


def _mixes_with_numpy(value: Any) -> bool:
    jax = sys.modules.get("jax")
    return isinstance(value, np.ndarray | np.generic) or bool(jax and isinstance(value, jax.Array))


def _from_tensor(name: str, tensor: Any) -> NDArray[Any]:
    if tensor.is_meta:
        raise ValueError(f"{name} is on the meta device, which holds no values")
    torch = sys.modules["torch"]
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.cpu().view(torch.int16).numpy(force=True)).view(BFLOAT16)
    try:
        return np.asarray(tensor.numpy(force=True))
    except TypeError as error:
        raise TypeError(f"{name} cannot be read from this tensor: {error}") from None


def _on_host(name: str, value: Any) -> Any:
    """Use DLPack for the arrays that `np.asarray` may refuse, as the array API lets them."""
    if not hasattr(value, "__dlpack_device__") or _mixes_with_numpy(value):
        return value
    is_on_cpu = value.__dlpack_device__()[0] == _DLPACK_CPU
    if is_on_cpu and not hasattr(value, "__array_namespace__"):
        return value
    try:
        return np.from_dlpack(value) if is_on_cpu else np.from_dlpack(value, device="cpu")
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{name} cannot be copied from its device, which needs NumPy 2.1 or newer, a library "
            f"with DLPack 1.0 and a dtype that NumPy has: {error}"
        ) from error


def as_numpy(name: str, value: Any) -> NDArray[Any]:
    """View an array, or copy it from its device. bfloat16 comes back as `BFLOAT16`."""
    if is_tensor(value):
        return _from_tensor(name, value)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array; call .filled(-np.inf)")
    value = _on_host(name, value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be an array: {error}") from None
    if array.dtype.kind == "V":
        if array.dtype.name != "bfloat16":
            raise TypeError(f"{name} cannot have dtype {array.dtype}")
        return array.view(BFLOAT16)
    return array


def as_floats(name: str, value: Any, *, takes_integers: bool = True) -> NDArray[Any]:
    """View an array of a floating-point type that the core reads. Integers are copied."""
    if type(value) is np.ndarray and value.dtype in FLOATS:
        return value
    array = as_numpy(name, value)
    if array.dtype in FLOATS or array.dtype == BFLOAT16:
        return array
    if array.dtype.kind == "f" and array.dtype.newbyteorder("=") in FLOATS:
        return array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind in "iu" and takes_integers:
        return array.astype(np.float64)
    found = type(value).__name__ if array.dtype == object else array.dtype
    raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {found}")


def widen_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    """Return `BFLOAT16` values as float32, and any others as they are."""
    if array.dtype != BFLOAT16:
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def as_doubles(name: str, value: Any) -> Floats:
    """Convert real numbers of any type to float64."""
    if type(value) is np.ndarray and value.dtype == np.float64:
        return value
    array = widen_bfloat16(as_numpy(name, value))
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must be real numbers, not {array.dtype}")
    return array.astype(np.float64, copy=False)
