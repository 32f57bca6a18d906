"""Numbers that a caller gives for each sequence of a result."""

import sys
from typing import Any

import numpy as np

from .._base._arrays import Floats, as_doubles, foreign_namespace, is_tensor
from ._batches import SampleBatch, stacked_columns
from ._columns import Columns
from ._single import Samples, own_columns


def columns_of_samples(samples: object) -> Columns:
    if isinstance(samples, Samples):
        return own_columns(samples)
    if isinstance(samples, SampleBatch):
        return stacked_columns(samples)
    hint = "; SampleBatch(samples) stacks a list" if isinstance(samples, list) else ""
    raise TypeError(f"samples must be Samples or a SampleBatch, not {type(samples).__name__}{hint}")


def shape_of(samples: Samples | SampleBatch) -> tuple[int, ...]:
    """That of the result's `log_probs`."""
    if isinstance(samples, Samples):
        return (len(samples),)
    counts = stacked_columns(samples).counts
    return len(counts), int(counts.max(initial=0))


def check_shape(
    name: str, found: tuple[int, ...], shape: tuple[int, ...], *, may_go_on: bool
) -> None:
    if found[: len(shape) if may_go_on else None] == shape:
        return
    if len(shape) == 1 and may_go_on:
        wanted = f"{shape[0]} rows, one for each sequence"
    else:
        wanted = f"the shape of samples.log_probs, {shape}{', and any more axes' * may_go_on}"
    raise ValueError(f"{name} must have {wanted}, not shape {found}")


def by_sequence(name: str, values: Any, samples: Samples | SampleBatch) -> Floats:
    """Return them end to end, as constants, and without those of missing sequences."""
    array = as_doubles(name, values)
    check_shape(name, array.shape, shape_of(samples), may_go_on=False)
    if isinstance(samples, Samples):
        return array
    columns = stacked_columns(samples)
    return array.ravel() if array.size == len(columns.log_probs) else array[columns.is_present()]


def in_shape_of(samples: Samples | SampleBatch, values: Floats) -> Floats:
    """The inverse, with 0 for missing sequences."""
    return values if isinstance(samples, Samples) else stacked_columns(samples).stack(values, 0)


def like(values: Any, array: Any) -> Any:
    """Return a NumPy result in the library of `values`, on their device, in float32 or better."""
    library = sys.modules["torch"] if is_tensor(values) else foreign_namespace(values)
    if library is None:
        return array
    dtype = library.float64 if values.dtype == library.float64 else library.float32
    return library.asarray(np.asarray(array), dtype=dtype, device=values.device)
