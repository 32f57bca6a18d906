"""Moves the outliers of a product's input into its weights (SmoothQuant, arXiv:2211.10438).

A few channels are often a hundred times the others, and would take all of a row's int8 range.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..models._blueprint import Array, Blueprint, FeedForward, Linear, Norm, Stack

Peaks = dict[Any, Array]  # by module, the largest size of each channel of its input

_STRENGTH = 0.5


@contextmanager
def recording_peaks(blueprint: Blueprint) -> Iterator[Peaks]:
    """Watch the inputs of the model's products while it runs."""
    peaks: Peaks = {}

    def record(module: Any, inputs: tuple[Any, ...]) -> None:
        sizes = inputs[0].abs().flatten(0, -2).amax(0).numpy()
        peaks[module] = np.maximum(sizes, peaks.get(module, sizes))

    with ExitStack() as hooks:
        for stack in blueprint.stacks:
            linears = [part for block in stack.blocks for part in (block.first, block.last)]
            for linear in [*linears, stack.output]:
                hooks.enter_context(linear.module.register_forward_pre_hook(record))
        yield peaks


def smooth(blueprint: Blueprint, peaks: Peaks) -> None:
    """Change the model in place, leaving what it computes as it is."""
    divisors, *_ = [_smooth_stack(stack, peaks) for stack in blueprint.stacks]
    for stack in blueprint.stacks:
        if stack.tied_scales is not None:
            stack.tied_scales = stack.tied_scales / divisors


def _smooth_stack(stack: Stack, peaks: Peaks) -> Array:
    """Return what multiplies the weights of its output."""
    for block in stack.blocks:
        readers = [block.first]
        if isinstance(block, FeedForward):
            if block.up is not None:
                readers.append(block.up)
            if block.up is not None or block.activation == "relu":  # which a scale passes through
                _divide(readers[-1], [block.last], peaks)
        _divide(None if stack.norms_follow else block.norm, readers, peaks)
    return _divide(stack.last_norm, [stack.output], peaks)


def _divide(maker: Norm | Linear | None, readers: list[Linear], peaks: Peaks) -> Array:
    """Shrink the channels that `readers` share: in their maker, or else by a step of its own."""
    inputs = peaks[readers[0].module]
    weights = np.max([np.abs(reader.weight).max(axis=0) for reader in readers], axis=0)
    # A channel that was quiet on these inputs may not be on others, so none is blown up.
    inputs, weights = (np.maximum(sizes, np.median(sizes) + 1e-12) for sizes in (inputs, weights))
    ratios = inputs**_STRENGTH / weights ** (1 - _STRENGTH)
    divisors: Array = (ratios / np.median(ratios)).astype(np.float32)
    for reader in readers:
        reader.weight = reader.weight * divisors
    if maker is None:
        for reader in readers:
            reader.input_scale = 1 / divisors
        return divisors
    if isinstance(maker, Norm):
        maker.gain = maker.gain / divisors
    else:
        maker.weight = maker.weight / divisors[:, None]
    if maker.bias is not None:
        maker.bias = maker.bias / divisors
    return divisors
