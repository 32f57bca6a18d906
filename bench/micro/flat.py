"""The flat functions, against the best that NumPy and torch offer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import sbs_fast as sbs

from .baselines import Array, normal_logits, one_thread_torch
from .timing import Row, compare

# rows, V, k
SHAPES = [
    (1, 1_000_000, 100),
    (1, 700_000, 64),
    (1024, 1000, 10),
    (1, 1_000_000, 1),
    (1, 1_000_000, 50_000),
    (1, 1_000_000, 1_000_000),
    (1024, 1000, 1000),
    (50_000, 20, 3),
]


def against_numpy_and_torch() -> Iterator[Row]:
    for rows, size, k in SHAPES:
        yield from _both(f"{rows} x {k} of {size}", normal_logits(rows, size, spread=1), k)
    values = normal_logits(1, 1_000_000, spread=1)
    for name, special in {
        "ascending": np.sort(values),
        "descending": -np.sort(values),
        "constant": np.zeros_like(values),
        "99.9% masked": np.where(values > 3.09, values, -np.inf),
    }.items():
        yield from _both(f"100 of 1000000, {name}", special, 100)


def _both(label: str, values: Array, k: int) -> Iterator[Row]:
    tensor, rng = one_thread_torch().from_numpy(values), np.random.default_rng(0)
    yield compare(
        f"top_k, {label}",
        partial(sbs.top_k, values, k, threads=1),
        {
            "NumPy": partial(numpy_top_k, values, k),
            "NumPy's indices alone": partial(numpy_top_indices, values, k),
            "torch": partial(tensor.topk, k),
        },
    )
    yield compare(
        f"gumbel_top_k, {label}",
        partial(sbs.gumbel_top_k, values, k, seed=0, threads=1),
        {
            "NumPy": partial(numpy_race, values, k, rng),
            "torch": lambda: tensor.softmax(1).multinomial(k),
        },
    )


def numpy_top_k(values: Array, k: int) -> tuple[Array, Array]:
    """Indices and values, as we return them. Ties fall in any order, which spares NumPy time."""
    indices = numpy_top_indices(values, k)
    return indices, np.take_along_axis(values, indices.reshape(-1, k), 1)


def numpy_top_indices(values: Array, k: int) -> Array:
    return _lowest(-values, k)


def _lowest(values: Array, k: int) -> Array:
    if k == 1:
        return values.argmin(axis=1)
    if k == values.shape[1]:
        return values.argsort()
    best = np.argpartition(values, k)[:, :k]
    return np.take_along_axis(best, np.take_along_axis(values, best, 1).argsort(), 1)


def numpy_race(logits: Array, k: int, rng: np.random.Generator) -> Array:
    """The indices alone, from float32 noise and with no softmax: less than we return."""
    race = rng.standard_exponential(logits.shape, np.float32)
    with np.errstate(all="ignore"):
        race /= np.exp(logits)
    return _lowest(race, k)


def distribution() -> Iterator[Row]:
    """`sbs_fast.gumbel` against the stable formulas written in NumPy and torch."""
    torch, rng = one_thread_torch(), np.random.default_rng(0)
    g, u = rng.gumbel(size=100_000), rng.random(100_000)
    top, tensor, one = g.max() + 0.1, torch.from_numpy(g), torch.ones((), dtype=torch.float64)

    def numpy_shift() -> Array:
        return -np.logaddexp(-1.0, np.log(-np.expm1(g - top)) - g)

    for name, ours, peers in [
        ("cdf", partial(sbs.gumbel.cdf, g), {"NumPy": lambda: np.exp(-np.exp(-g))}),
        ("inverse_cdf", partial(sbs.gumbel.inverse_cdf, u), {"NumPy": lambda: -np.log(-np.log(u))}),
        (
            "log_survival",
            partial(sbs.gumbel.log_survival, g),
            {"NumPy": lambda: np.where(g > 37, -g, np.log(-np.expm1(-np.exp(-g))))},
        ),
        (
            "truncate",
            partial(sbs.gumbel.truncate, g, 1.0),
            {"NumPy": lambda: -np.logaddexp(-g, -1.0), "torch": lambda: -(-tensor).logaddexp(-one)},
        ),
        ("shift_maximum", partial(sbs.gumbel.shift_maximum, g, top, 1.0), {"NumPy": numpy_shift}),
        ("sample", partial(sbs.gumbel.sample, g, seed=rng), {"NumPy": partial(rng.gumbel, g)}),
    ]:
        yield compare(f"gumbel.{name}, 100000 values", ours, peers)
