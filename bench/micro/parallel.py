"""Two threads against one."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np

import sbs_fast as sbs

from .baselines import Array, free_step, normal_logits
from .timing import Row, compare


def _copying_step(table: Array) -> sbs.NativeStep:
    """A native step that copies rows of the table, which the search then reads."""
    size = table.shape[1]

    @numba.cfunc(sbs.NativeStep.numba_signature(context=np.float32))
    def step(context: Any, calls: Any) -> int:
        call = calls[0]
        for i in range(call.rows * size):
            call.logits[i] = context[i]
        return 0

    return sbs.NativeStep(step, size, context=table)


def _row(label: str, work: Callable[..., object]) -> Row:
    return compare(label, partial(work, threads=2), {"one thread": partial(work, threads=1)})


def two_against_one() -> Iterator[Row]:
    for inputs, k, size in [(64, 32, 100), (16, 8, 8192), (2000, 4, 20)]:
        step = _copying_step(normal_logits(k, size))
        search = partial(sbs.stochastic_beam_search, step, k, max_length=100, batch=inputs, seed=0)
        yield _row(f"native step, {inputs} x k={k}, V={size}", search)
    for inputs, k, size in [
        (1, 64, 50257),
        (16, 16, 8192),
        (256, 32, 100),
        (1, 16, 50257),
        (1, 8, 32),
    ]:
        step = free_step(normal_logits(inputs * k, size))
        search = partial(sbs.stochastic_beam_search, step, k, max_length=100, batch=inputs, seed=0)
        yield _row(f"Python step, {inputs} x k={k}, V={size}", search)
    step = free_step(normal_logits(64, 50257))
    yield _row("beam_search, k=64, V=50257", partial(sbs.beam_search, step, 64, max_length=100))
    for rows, size, k in [(4096, 1000, 10), (1, 16_000_000, 100)]:
        values = normal_logits(rows, size)
        yield _row(f"top_k, {rows} x {k} of {size}", partial(sbs.top_k, values, k))
        yield _row(f"gumbel_top_k, {rows} x {k} of {size}", partial(sbs.gumbel_top_k, values, k))

    step = free_step(normal_logits(64, 32000))

    def decode(chunk: list[int], seeds: list[int]) -> list[sbs.Samples]:
        options = {"max_length": 20, "batch": len(chunk), "seed": seeds, "threads": 1}
        return sbs.stochastic_beam_search(step, 16, **options)

    def stream(threads: int) -> list[sbs.Samples]:
        return list(sbs.map_batches(decode, range(64), batch_size=4, workers=threads))

    yield _row("map_batches, 64 x k=16, V=32000", stream)
