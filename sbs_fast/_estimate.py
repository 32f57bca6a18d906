"""Estimates of an expectation from a sample without replacement."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from . import gumbel
from ._arrays import Floats, as_doubles
from ._results import Samples, log_weights

_MOST_CELLS = 2**20  # of a thresholds-by-draws table in memory at once
# Less is lost in the rounding of 1 - sum(p). The threshold's weights then stand in: given the set
# that was drawn they have the same mean, so switching on it adds no bias.
_LEAST_LEFT_OUT = 1e-4


def estimate(
    samples: Samples,
    values: ArrayLike,
    method: Literal["unbiased", "normalized", "unordered"] = "unbiased",
) -> Any:
    """Estimate E[f] under the distribution sampled. f counts as 0 at a dead end.

    Args:
        samples: From a search, or `sampler.samples`.
        values: f of each sequence, of shape (len(samples), ...).
        method: "unbiased" weighs by `samples.weights` (arXiv:1903.06059). "normalized" scales
            those to sum to 1, which adds a little bias and often removes much variance.
            "unordered" (arXiv:2002.06043) is unbiased, and never has more variance than the first.

    Returns:
        A float, or an array of shape (...).
    """
    if not isinstance(samples, Samples):
        raise TypeError(f"samples must be one input's Samples, not {type(samples).__name__}")
    if method not in ("unbiased", "normalized", "unordered"):
        raise ValueError(f"method must be 'unbiased', 'normalized' or 'unordered', not {method!r}")
    values = as_doubles("values", values)
    if values.shape[:1] != (len(samples),):
        raise ValueError(
            f"values must have {len(samples)} rows, one for each sequence, not shape {values.shape}"
        )
    log_probs = samples.drawn_log_probs
    if len(log_probs) == 0:
        raise ValueError("samples must hold at least one draw")

    left_out = 1 - float(np.exp(log_probs).sum())
    if method == "unordered" and left_out > _LEAST_LEFT_OUT:
        weights = _unordered_weights(log_probs, left_out)
    else:
        weights = np.exp(log_weights(log_probs, samples.threshold))
    if method == "normalized":
        weights /= weights.sum()
    result = np.tensordot(weights[: len(samples)], values, axes=1)
    return result if result.ndim else float(result)


def _unordered_weights(log_probs: Floats, left_out: float) -> Floats:
    """Average the importance weights over the threshold's law given the set that was drawn.

    The threshold is a Gumbel of the mass left out, conditioned on every drawn Gumbel exceeding
    it. That density is smooth and log-concave, so the trapezoid rule converges geometrically.
    """
    location = math.log(left_out)

    def parts(offsets: Floats) -> list[Floats]:
        count = math.ceil(len(offsets) * len(log_probs) / _MOST_CELLS)
        return np.array_split(offsets[:, None] + location, min(count, len(offsets)))

    def log_density(offsets: Floats) -> Floats:
        survivals = [gumbel.log_survival(part, log_probs).sum(axis=1) for part in parts(offsets)]
        total = np.concatenate(survivals) - offsets - np.exp(-offsets)
        return np.asarray(total - total.max())

    # The peak narrows as the sample grows, so close in on it.
    low, high = -math.log(len(log_probs) + 1) - 4.5, 45.0
    for _ in range(3):
        offsets = np.linspace(low, high, 32)
        inside = np.flatnonzero(log_density(offsets) > -80)
        low, high = offsets[max(inside[0] - 1, 0)], offsets[min(inside[-1] + 1, 31)]
    offsets = np.linspace(low, high, 192)
    density = np.exp(log_density(offsets))

    thresholds = parts(offsets)
    shares = np.array_split(density / density.sum(), len(thresholds))
    weights = np.zeros_like(log_probs)
    for share, threshold in zip(shares, thresholds, strict=True):
        weights += share @ np.exp(log_weights(log_probs, threshold))
    return weights
