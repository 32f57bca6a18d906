"""The Gumbel distribution, in forms that stay accurate at any gap.

Arguments broadcast as in NumPy, results are float64, and NaN passes through.
"""

import numpy as np
from numpy.typing import ArrayLike

from . import _ufuncs
from ._base import _seeds
from ._base._arrays import Floats, as_doubles
from ._base._seeds import Seed

__all__ = [
    "cdf",
    "inverse_cdf",
    "log_survival",
    "sample",
    "sample_with_maximum",
    "shift_maximum",
    "truncate",
]


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Floats:
    """Return P(G <= x), for a Gumbel G with location `loc` and this `scale`."""
    return _ufuncs.cdf(_operand("x", x), _operand("loc", loc), _scale(scale))


def inverse_cdf(u: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Floats:
    """Return the x with P(G <= x) = u, for u from 0 to 1. G has location `loc` and `scale`."""
    u = _operand("u", u)
    if _lowest(u) < 0 or _highest(u) > 1:
        raise ValueError("u must be from 0 to 1")
    return _ufuncs.inverse_cdf(u, _operand("loc", loc), _scale(scale))


def log_survival(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Floats:
    """Return log P(G > x), for a Gumbel G with location `loc` and this `scale`.

    It stays finite long after P(G > x) underflows.
    """
    return _ufuncs.log_survival(_operand("x", x), _operand("loc", loc), _scale(scale))


def truncate(g: ArrayLike, bound: ArrayLike) -> Floats:
    """Map Gumbels of scale 1 to ones conditioned on lying below `bound`.

    That is -log(exp(-g) + exp(-bound)).
    """
    return _ufuncs.truncate(_operand("g", g), _operand("bound", bound))


def shift_maximum(g: ArrayLike, maximum: ArrayLike, target: ArrayLike) -> Floats:
    """Move Gumbels of scale 1 whose highest is `maximum` so that their highest is `target`.

    That is -log(exp(-target) - exp(-maximum) + exp(-g)), from arXiv:1903.06059.
    """
    g, maximum = _operand("g", g), _operand("maximum", maximum)
    if np.greater(g, maximum).any():
        raise ValueError("g must not exceed maximum")
    return _ufuncs.shift_maximum(g, maximum, _operand("target", target))


def sample(
    loc: ArrayLike = 0,
    scale: ArrayLike = 1,
    *,
    size: int | tuple[int, ...] | None = None,
    seed: Seed = None,
) -> Floats:
    """Draw independent Gumbels, of shape `size` or else that of `loc` and `scale` together.

    `seed` is an int, or a NumPy or torch `Generator`.
    """
    loc, scale = _operand("loc", loc), _scale(scale)
    shape = np.broadcast_shapes(np.shape(loc), np.shape(scale))
    rng = seed if isinstance(seed, np.random.Generator) else np.random.default_rng(_seeds.one(seed))
    uniforms = rng.random(shape if size is None else size)
    if np.broadcast_shapes(shape, uniforms.shape) != uniforms.shape:
        raise ValueError(f"size {uniforms.shape} cannot hold loc and scale of shape {shape}")
    np.maximum(uniforms, 2.0**-54, out=uniforms)  # 0 would give -inf
    return _ufuncs.inverse_cdf(uniforms, loc, scale)


def sample_with_maximum(loc: ArrayLike, maximum: ArrayLike, *, seed: Seed = None) -> Floats:
    """Draw Gumbels of scale 1, conditioned on their maximum along the last axis of `loc`.

    `loc` has shape (..., V), and `maximum` broadcasts against (...). `seed` is as in `sample`.
    """
    loc, target = as_doubles("loc", loc), as_doubles("maximum", maximum)[..., None]
    if loc.ndim == 0:
        raise ValueError("loc must have at least one dimension")
    free = sample(loc, size=np.broadcast_shapes(loc.shape, target.shape), seed=seed)
    return shift_maximum(free, free.max(axis=-1, keepdims=True, initial=-np.inf), target)


def _operand(name: str, value: ArrayLike) -> Floats | float:
    """Return float64 values. A plain number stays one, which a ufunc takes soonest."""
    if type(value) is float or (type(value) is int and abs(value) < 2**63):
        return float(value)
    return as_doubles(name, value)


def _scale(scale: ArrayLike) -> Floats | float:
    checked = _operand("scale", scale)
    if _lowest(checked) <= 0:
        raise ValueError("scale must be above 0")
    return checked


def _lowest(values: Floats | float) -> float:
    """Return the lowest value, passing over NaN."""
    return values if isinstance(values, float) else np.fmin.reduce(values, None, initial=np.inf)


def _highest(values: Floats | float) -> float:
    return values if isinstance(values, float) else np.fmax.reduce(values, None, initial=-np.inf)
