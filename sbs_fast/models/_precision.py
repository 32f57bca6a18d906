"""Finds the 16 bits that a checkpoint had, in weights that were stored as float32."""

import numpy as np

from .._base._arrays import BFLOAT16
from ._blueprint import Array, Blueprint


def narrow(blueprint: Blueprint) -> None:
    """Keep in 16 bits the float32 weights that fit them exactly, which changes no result."""
    for stack in blueprint.stacks:
        for group in stack.matmuls():
            for linear, weight in zip(
                group, _narrowest([np.asarray(each.weight) for each in group]), strict=True
            ):
                linear.weight = weight
        if stack.tokens is not None:
            [stack.tokens] = _narrowest([np.asarray(stack.tokens)])


def _narrowest(matrices: list[Array]) -> list[Array]:
    """Give them all one type."""
    if any(each.dtype != np.float32 for each in matrices):
        return matrices
    for convert, is_exact in (_as_bfloat16, _fits_bfloat16), (_as_float16, _fits_float16):
        # One row usually shows that they do not fit.
        if all(is_exact(each[:1]) for each in matrices) and all(map(is_exact, matrices)):
            return list(map(convert, matrices))
    return matrices


def _fits_bfloat16(matrix: Array) -> bool:
    return not np.bitwise_or.reduce(matrix.view(np.uint32), axis=None) & 0xFFFF


def _as_bfloat16(matrix: Array) -> Array:
    return matrix[..., None].view(BFLOAT16)[..., 1]


def _fits_float16(matrix: Array) -> bool:
    return np.array_equal(_as_float16(matrix), matrix)


def _as_float16(matrix: Array) -> Array:
    with np.errstate(over="ignore"):
        return matrix.astype(np.float16)
