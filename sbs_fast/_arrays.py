"""Views NumPy, torch and JAX arrays as NumPy arrays, without copying."""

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


def _is_on_cpu(value: Any) -> bool:
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(value, jax.Array):  # a sharded one has no DLPack device
        return all(device.platform == "cpu" for device in value.devices())
    return not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] == _DLPACK_CPU


def as_numpy(name: str, value: Any) -> NDArray[Any]:
    """View an array that is on the CPU. bfloat16 comes back as `BFLOAT16`."""
    if is_tensor(value):
        torch = sys.modules["torch"]
        if not value.is_cpu:
            raise ValueError(f"{name} must be on the CPU, not on {value.device}; call .cpu()")
        if value.dtype is torch.bfloat16:
            return np.asarray(value.view(torch.int16).numpy(force=True)).view(BFLOAT16)
        try:
            return np.asarray(value.numpy(force=True))
        except TypeError as error:
            raise TypeError(f"{name} cannot be read from this tensor: {error}") from None
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array; call .filled(-np.inf)")
    if not _is_on_cpu(value):
        raise ValueError(f"{name} must be on the CPU; copy the array there first")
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
