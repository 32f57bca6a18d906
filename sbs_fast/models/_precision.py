"""Changes the type of a blueprint's weights, in place."""

import numpy as np

from .._base._arrays import BFLOAT16
from ._blueprint import Array, Blueprint


def quantize(blueprint: Blueprint) -> None:
    """Round float32 weights to int8 with a scale for each output, and embeddings to 16 bits."""
    for stack in blueprint.stacks:
        for linear in (each for group in stack.matmuls() for each in group):
            scales = np.maximum(np.abs(linear.weight).max(axis=1) / 127, np.float32(1e-30))
            linear.weight = np.rint(linear.weight / scales[:, None]).astype(np.int8)
            linear.scales = scales
        if stack.tokens is not None:
            [stack.tokens] = _narrowest([stack.tokens])
            if (
                stack.tokens.itemsize == 4
                and np.abs(stack.tokens).max() <= np.finfo(np.float16).max
            ):
                stack.tokens = stack.tokens.astype(np.float16)


def tie(blueprint: Blueprint) -> None:
    """Drop each float32 table of tokens that is a multiple of the decoder's output weights."""
    weight = blueprint.decoder.output.weight
    largest = np.unravel_index(np.abs(weight[:64]).argmax(), weight[:64].shape)
    for stack in blueprint.stacks:
        if stack.tokens is None or stack.tokens.shape != weight.shape or weight[largest] == 0:
            continue
        ratio = stack.tokens[largest] / weight[largest]
        # The ratio of two rounded numbers can be one step from the scale.
        for scale in ratio, *np.nextafter(ratio, np.array([-np.inf, np.inf], np.float32)):
            if all(np.array_equal(stack.tokens[:n], weight[:n] * scale) for n in (64, None)):
                stack.tokens, stack.tied_scales = None, np.full(weight.shape[1], scale)
                break


def narrow(blueprint: Blueprint) -> None:
    """Keep in 16 bits the float32 weights that fit them exactly, which changes no result."""
    for stack in blueprint.stacks:
        for group in stack.matmuls():
            for linear, weight in zip(
                group, _narrowest([each.weight for each in group]), strict=True
            ):
                linear.weight = weight
        if stack.tokens is not None:
            [stack.tokens] = _narrowest([stack.tokens])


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
