"""Estimates of an expectation, and of its gradient, from a sample without replacement."""

import sys
from typing import Any, Literal

import numpy as np

from . import _core
from ._base._arrays import Bools, Floats, as_doubles, is_tensor
from ._results import _values
from ._results._batches import SampleBatch
from ._results._columns import Columns, log_weights, sizes_from
from ._results._single import Samples


def estimate(
    samples: Samples | SampleBatch,
    values: Any,
    method: Literal["unordered", "unbiased", "normalized"] = "unordered",
) -> Any:
    """Estimate E[f] under the distribution sampled. f counts as 0 at a dead end.

    Args:
        samples: From a search, or `sampler.samples`.
        values: f of each sequence, of shape (len(samples), ...). For a batch it is (batch, most
            sequences, ...), and what stands for a missing sequence is ignored.
        method: "unordered" (arXiv:2002.06043) is unbiased. "unbiased" weighs by `samples.weights`
            (arXiv:1903.06059), and never has less variance. "normalized" scales those weights to
            sum to 1, which adds a little bias and often removes much variance.

    Returns:
        A float, or an array of shape (...); for a batch, one for each input, and NaN for one
        with no draw. For a tensor it is a tensor, through which the gradient of the values flows.
        Values on a device give a result on that device.
    """
    columns = _values.columns_of_samples(samples)
    if method not in ("unbiased", "normalized", "unordered"):
        raise ValueError(f"method must be 'unbiased', 'normalized' or 'unordered', not {method!r}")
    if is_tensor(values) or _is_traced(values):  # a gradient may have to flow
        return _estimate(samples, columns, values, method)
    return _values.like(values, _estimate(samples, columns, as_doubles("values", values), method))


def _estimate(samples: Samples | SampleBatch, columns: Columns, values: Any, method: str) -> Any:
    _values.check_shape("values", tuple(values.shape), _values.shape_of(samples), may_go_on=True)
    weights = np.exp(columns.log_weights())
    is_empty = columns.counts + sizes_from(columns.dead_end_starts) == 0
    if isinstance(samples, Samples):
        _refuse(samples, is_empty, "must hold at least one draw")
    if method == "unordered":
        _average_over_thresholds(columns, weights)
    if method == "normalized":
        dead_ends = columns.thresholds.repeat(sizes_from(columns.dead_end_starts))
        dead_ends = np.exp(log_weights(columns.dead_end_log_probs, dead_ends))
        totals = _sums(weights, columns.starts) + _sums(dead_ends, columns.dead_end_starts)
        weights /= totals.repeat(columns.counts)

    if isinstance(samples, Samples):
        result = _weigh(weights[None], values[None], None)[0]
        return float(result) if isinstance(result, np.floating) else result
    stacked = columns.stack(weights, 0)
    result = _weigh(stacked, values, None if stacked.size == weights.size else columns.is_present())
    if not is_empty.any():
        return result
    unknown = np.where(is_empty, np.nan, 0).reshape(-1, *[1] * (result.ndim - 1))
    return result + _values.like(result, unknown)


def reinforce_weights(
    samples: Samples | SampleBatch,
    values: Any,
    method: Literal["unordered", "normalized"] = "unordered",
) -> Any:
    """Return the c for which the sum of c[i] * grad(log p[i]) estimates the gradient of E[f].

    A baseline is built in, and p is the distribution that was sampled. So the loss to minimise is
    `-(c * log_probs).sum()`, with the log-probabilities computed again under autograd.

    Args:
        samples: From a search without dead ends, with at least two draws unless it has drawn all.
        values: f of each sequence, in the shape of `samples.log_probs`.
        method: "unordered" (arXiv:2002.06043) is unbiased. "normalized" has a little bias, and
            a little less variance.

    Returns:
        An array in the same shape, with 0 for missing sequences; for a tensor, a constant tensor.
        Values on a device give a result on that device.
    """
    columns = _values.columns_of_samples(samples)
    if method not in ("unordered", "normalized"):
        raise ValueError(f"method must be 'unordered' or 'normalized', not {method!r}")
    f = _values.by_sequence("values", values, samples)
    if not np.isfinite(f).all():
        raise ValueError("values must be finite, since one NaN or inf would spoil every weight")
    weights, counts = np.exp(columns.log_weights()), columns.counts
    _refuse(
        samples,
        sizes_from(columns.dead_end_starts) > 0,
        "has dead ends, whose hidden tokens would bias the gradient; end such a prefix with an "
        "end token or done, and give it a value",
    )
    _refuse(
        samples,
        (counts == 1) & (columns.thresholds > -np.inf),
        "has a single draw, and a baseline needs another; draw at least 2",
    )
    probs, weighted = np.exp(columns.log_probs), weights * f
    baselines = _sums(weighted, columns.starts).repeat(counts)
    if method == "normalized":
        totals = _sums(weights, columns.starts).repeat(counts)
        result = weights * (f - baselines / totals) / (totals - weights + probs)
    else:
        crossed = weights * (baselines - weighted)
        _average_over_thresholds(columns, weights, f, crossed)
        result = weights * f * (1 - probs) - crossed
    return _values.like(values, _values.in_shape_of(samples, result))


def _average_over_thresholds(
    columns: Columns, weights: Floats, f: Floats | None = None, crossed: Floats | None = None
) -> None:
    _core.average_over_thresholds(
        columns.starts,
        columns.log_probs,
        columns.dead_end_starts,
        columns.dead_end_log_probs,
        columns.thresholds,
        f,
        weights,
        crossed,
    )


def _refuse(samples: object, is_at_fault: Bools, fault: str) -> None:
    if is_at_fault.any():
        whose = "samples" if isinstance(samples, Samples) else f"input {is_at_fault.argmax()}"
        raise ValueError(f"{whose} {fault}")


def _sums(values: Floats, starts: Any) -> Floats:
    """Of each input's values, of which there may be none."""
    sums = np.add.reduceat(np.append(values, 0), starts)[:-1]
    return np.where(sizes_from(starts) > 0, sums, 0)


def _is_traced(values: Any) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(values, jax.core.Tracer)


def _weigh(weights: Floats, values: Any, is_present: Bools | None) -> Any:
    """Sum over each input's sequences, in the values' own library."""
    library: Any = sys.modules["jax"].numpy if _is_traced(values) else np
    factors: Any = weights
    present: Any = is_present
    if is_tensor(values):
        library, factors = sys.modules["torch"], _values.like(values, weights)
        values = values.to(factors.dtype)
        present = (
            None if is_present is None else library.as_tensor(is_present, device=values.device)
        )
    if present is not None:
        values = library.where(present.reshape(*weights.shape, *[1] * (values.ndim - 2)), values, 0)
    return library.einsum("bn,bn...->b...", factors, values)
