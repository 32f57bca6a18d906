"""Whole searches over small vocabularies, where the cost of each child shows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import sbs_fast as sbs

from .baselines import (
    Array,
    fast_numpy_search,
    free_step,
    normal_logits,
    numpy_beam_search,
    tree_callbacks,
    unique_randomizer,
)
from .timing import Row, Work, compare

# inputs, k, V, length
SHAPES = [
    (16, 32, 100, 100),
    (1, 1000, 64, 60),
    (1, 8, 32, 100),
    (1, 100_000, 21, 10),
    (1, 1, 333, 10_000),
    (1, 77, 1001, 30),
    (10_000, 3, 5, 4),
    (1, 3, 5, 4),
]
BEAM_SHAPES = [
    (1, 1280, 100, 50),
    (64, 100, 256, 10),
    (256, 8, 30, 30),
    (2000, 4, 12, 10),
    (1, 4, 32, 100),
]
TRUNCATIONS = [{"top_k": 20}, {"top_p": 0.9}, {"min_p": 0.05}, {"top_k": 20, "top_p": 0.9}]


def sampling(logits: Array, length: int, **options: Any) -> Work:
    """Our search of (inputs, k, V) logits. Like the baselines, it ends in an array of tokens."""
    return _tokens_of(partial(sbs.stochastic_beam_search, seed=0, **options), logits, length)


def beam_searching(logits: Array, length: int) -> Work:
    return _tokens_of(sbs.beam_search, logits, length)


def _tokens_of(search: Callable[..., Any], logits: Array, length: int) -> Work:
    inputs, k, size = logits.shape
    step = free_step(logits.reshape(-1, size))
    return lambda: search(step, k, max_length=length, batch=inputs, threads=1).tokens


def against_numpy() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for number, (inputs, k, size, length) in enumerate(SHAPES):
        logits = normal_logits(inputs, k, size, spread=1)
        peers = {"fast NumPy": partial(fast_numpy_search, logits, k, length, rng)}
        if number < 2:
            peers["unique-randomizer"] = partial(_unique_randomizer, logits, length)
        yield _row("search", logits, length, sampling(logits, length), peers)


def beam_against_numpy() -> Iterator[Row]:
    for inputs, k, size, length in BEAM_SHAPES:
        logits = normal_logits(inputs, k, size, spread=1)
        peers = {"NumPy": partial(numpy_beam_search, logits, k, length)}
        yield _row("beam", logits, length, beam_searching(logits, length), peers)


def truncated_against_numpy() -> Iterator[Row]:
    inputs, k, size, length = SHAPES[0]
    logits = normal_logits(inputs, k, size, spread=1)
    peer = partial(fast_numpy_search, logits, k, length, np.random.default_rng(0))
    for options in TRUNCATIONS:
        yield compare(
            ", ".join(f"{name}={value}" for name, value in options.items()) + f", V={size}",
            sampling(logits, length, **options),
            {"untruncated NumPy": peer},
            plain_searches=sampling(logits, length),
        )


def _row(name: str, logits: Array, length: int, ours: Work, peers: dict[str, Work]) -> Row:
    inputs, k, size = logits.shape
    row = compare(f"{name}, {inputs} x k={k}, V={size}, length {length}", ours, peers)
    row.notes.append(f"{row.seconds / length * 1e6:.1f} us a step")
    row.notes.append(f"{row.seconds / (inputs * k * length) * 1e9:.0f} ns a child")
    return row


def _unique_randomizer(logits: Array, length: int) -> None:
    search = unique_randomizer()[0].stochastic_beam_search
    with np.errstate(divide="ignore"):
        for rows in logits:
            search(*tree_callbacks(rows, length), len(rows))
