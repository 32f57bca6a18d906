"""Rounds a blueprint's weights to int8, with a scale for each output.

A few channels of a matmul's input are often a hundred times the others, and would take all of a
row's range. So they first move into the weights (SmoothQuant, arXiv:2211.10438). Outliers that come
and go with the token remain, and a Hadamard rotation of both sides spreads each over 64 channels.
"""

from functools import reduce

import numpy as np

from .._blueprint import Array, Blueprint, FeedForward, Linear, Norm, Stack
from .._network import Peaks
from ._tensors import floats

_STRENGTH = 0.5
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / 8


def quantize(blueprint: Blueprint, peaks: Peaks) -> None:
    """Change the model in place. Only one block at a time is in float32."""
    divisors, *_ = [_quantize_stack(stack, peaks) for stack in blueprint.stacks]
    tables = {id(stack.tokens): stack.tokens for stack in blueprint.stacks}
    halves = {
        key: _in_16_bits(np.asarray(each)) for key, each in tables.items() if each is not None
    }
    for stack in blueprint.stacks:
        stack.tokens = halves.get(id(stack.tokens))
        if stack.tied_scales is not None:
            stack.tied_scales = stack.tied_scales / divisors


def _quantize_stack(stack: Stack, peaks: Peaks) -> Array:
    """Return what multiplies the weights of its output."""
    for block in stack.blocks:
        readers = [block.first]
        if isinstance(block, FeedForward) and block.up is not None:
            readers.append(block.up)
        weights = {linear: _weights_of(linear) for linear in (*readers, block.last)}
        # A scale passes through a gate's product and through a ReLU.
        if isinstance(block, FeedForward) and (block.up is not None or block.activation == "relu"):
            divisors = _smooth(peaks[block.last], [weights[block.last]])
            weights[readers[-1]] /= divisors[:, None]
            _divide_bias(readers[-1], divisors)
        divisors = _smooth(peaks[block.first], [weights[each] for each in readers])
        _divide_input(None if stack.norms_follow else block.norm, readers, divisors)
        for linear, weight in weights.items():
            _rotate_and_round(linear, weight)
    weight = _weights_of(stack.output)
    divisors = _smooth(peaks[stack.output], [weight])
    _divide_input(stack.last_norm, [stack.output], divisors)
    _rotate_and_round(stack.output, weight)
    return divisors


def _weights_of(linear: Linear) -> Array:
    """They are newly read, and so may be changed."""
    weight = np.require(floats(linear.weight), requirements="W")
    if linear.scales is not None:
        weight *= linear.scales[:, None]
    return weight


def _sizes(weight: Array, axis: int) -> Array:
    sizes: Array = np.maximum(weight.max(axis), -weight.min(axis))
    return sizes


def _smooth(peaks: Array, weights: list[Array]) -> Array:
    """Multiply the weights of one matmul by what is to divide its inputs, and return that."""
    largest = np.max([_sizes(weight, axis=0) for weight in weights], axis=0)
    # A channel that was quiet on these inputs may not be on others, so none is blown up.
    peaks, largest = (np.maximum(sizes, np.median(sizes) + 1e-12) for sizes in (peaks, largest))
    ratios = peaks**_STRENGTH / largest ** (1 - _STRENGTH)
    divisors: Array = (ratios / np.median(ratios)).astype(np.float32)
    for weight in weights:
        weight *= divisors
    return divisors


def _divide_input(norm: Norm | None, readers: list[Linear], divisors: Array) -> None:
    """Divide in the norm that makes the input, or else by a step of its own."""
    if norm is None:
        for reader in readers:
            reader.input_scale = 1 / divisors
    else:
        norm.gain = norm.gain / divisors
        _divide_bias(norm, divisors)


def _divide_bias(part: Norm | Linear, divisors: Array) -> None:
    if part.bias is not None:
        part.bias = part.bias / divisors


def _rotate_and_round(linear: Linear, weight: Array) -> None:
    size = len(_HADAMARD)
    for first in range(0, len(weight), 1024):  # so that the copies stay small
        rows = weight[first : first + 1024, : weight.shape[1] // size * size]
        rows[:] = (rows.reshape(-1, size) @ _HADAMARD).reshape(rows.shape)
    linear.is_rotated = True
    linear.scales = np.maximum(_sizes(weight, axis=1) / 127, np.float32(1e-30))
    if not np.isfinite(linear.scales).all():
        raise ValueError("this model's weights or activations are not finite")
    weight /= linear.scales[:, None]
    linear.weight = np.rint(weight, out=weight).astype(np.int8)


def _in_16_bits(table: Array) -> Array:
    if table.itemsize == 4 and max(table.max(), -table.min()) <= np.finfo(np.float16).max:
        return table.astype(np.float16)
    return table
