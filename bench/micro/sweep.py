"""Sweep V, k and the batch for each search and flat function, and draw the ratios to NumPy."""

import argparse
import itertools
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import sbs_fast as sbs

from . import baselines, chart, flat, searches
from .baselines import Array
from .timing import Work, best_times

SIZES = [2, 8, 30, 256, 1000, 30_000, 300_000]
KS = [1, 4, 32, 1000, 100_000]
BATCHES = [1, 30, 10_000]
SPREADS = [0.1, 4.0]  # flat and peaked rows
MAX_VALUES = 10**7  # in one call

# Each makes our work and NumPy's from (batch, k, V, spread), or None for a cell that it lacks.
Contest = Callable[[int, int, int, float], tuple[Work, Work] | None]


def _logits(spread: float, *shape: int) -> Array | None:
    return (
        baselines.normal_logits(*shape, spread=spread) if math.prod(shape) <= MAX_VALUES else None
    )


def _length(k: int, size: int) -> int:
    """Enough to fill the beam, and five steps more."""
    return math.ceil(math.log(k, size)) + 5


def _stochastic_search(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if (logits := _logits(spread, batch, k, size)) is None:
        return None
    length, rng = _length(k, size), np.random.default_rng(0)
    return searches.sampling(logits, length), partial(
        baselines.fast_numpy_search, logits, k, length, rng
    )


def _beam_search(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if (logits := _logits(spread, batch, k, size)) is None:
        return None
    length = _length(k, size)
    return searches.beam_searching(logits, length), partial(
        baselines.numpy_beam_search, logits, k, length
    )


def _stochastic_step(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if batch > 1 or (logits := _logits(spread, k, size)) is None:
        return None
    rng = np.random.default_rng(0)
    log_probs, gumbels = np.full(k, -50.0), -np.sort(rng.gumbel(size=k))
    ones = np.ones((1, k), np.float32)
    return (
        partial(sbs.stochastic_step, logits, log_probs, gumbels, k, rng=rng, threads=1),
        partial(baselines.fast_numpy_step, logits[None], ones, ones, k, rng),
    )


def _beam_step(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if batch > 1 or (logits := _logits(spread, k, size)) is None:
        return None
    log_probs = -np.sort(np.random.default_rng(0).random(k))
    return (
        partial(sbs.beam_step, logits, log_probs, k, threads=1),
        partial(
            baselines.numpy_beam_search, logits[None], k, 1, log_probs[None].astype(np.float32)
        ),
    )


def _top_k(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if k > size or (values := _logits(spread, batch, size)) is None:
        return None
    return partial(sbs.top_k, values, k, threads=1), partial(flat.numpy_top_k, values, k)


def _gumbel_top_k(batch: int, k: int, size: int, spread: float) -> tuple[Work, Work] | None:
    if k > size or (logits := _logits(spread, batch, size)) is None:
        return None
    return (
        partial(sbs.gumbel_top_k, logits, k, seed=0, threads=1),
        partial(flat.numpy_race, logits, k, np.random.default_rng(0)),
    )


CONTESTS: dict[str, Contest] = {
    "stochastic_beam_search": _stochastic_search,
    "beam_search": _beam_search,
    "stochastic_step": _stochastic_step,
    "beam_step": _beam_step,
    "top_k": _top_k,
    "gumbel_top_k": _gumbel_top_k,
}


def _worse_ratio(contest: Contest, batch: int, k: int, size: int) -> float:
    ratios = []
    for spread in SPREADS:
        if (pair := contest(batch, k, size, spread)) is None:
            return math.nan
        times = best_times(dict(zip(("ours", "NumPy"), pair, strict=True)), rounds=2)
        ratios.append(times["NumPy"] / times["ours"])
    return min(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.micro.sweep", description=__doc__)
    parser.add_argument("functions", nargs="*", help=f"of {', '.join(CONTESTS)}; all by default")
    parser.add_argument("--chart", type=Path, help="draw the heat map here")
    arguments = parser.parse_args()
    if unknown := set(arguments.functions) - set(CONTESTS):
        parser.error(f"unknown functions: {', '.join(sorted(unknown))}")

    np.ones(3_500_000)  # until it frees a large block, glibc faults in every output afresh
    shapes = list(itertools.product(BATCHES, KS))
    tables = {}
    print(f"instruction set: {sbs.instruction_set()}")
    for name in arguments.functions or CONTESTS:
        print(f"\n{name:<24}" + "".join(f"{f'V={size}':>10}" for size in SIZES))
        tables[name] = table = {}
        for batch, k in shapes:
            ratios = [_worse_ratio(CONTESTS[name], batch, k, size) for size in SIZES]
            if not np.isnan(ratios).all():
                table[label := f"{batch:,} x k={k:,}"] = ratios
                cells = "".join(f"{ratio:10.2f}" for ratio in ratios).replace("nan", "  -")
                print(f"  {label:<22}{cells}", flush=True)
    if arguments.chart:
        chart.draw_heat_maps(tables, SIZES, arguments.chart)


if __name__ == "__main__":
    main()
