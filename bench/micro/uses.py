"""Repeated draws, opaque trees and tries."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

import sbs_fast as sbs

from .baselines import free_step, normal_logits, tree_callbacks, unique_randomizer
from .timing import Row, added_peak_megabytes, best_times, compare, in_new_process

_LOGITS = np.broadcast_to(normal_logits(30, spread=1), (10_000, 30))
_OPTIONS = {"max_length": 12, "seed": 0, "threads": 1}


def _our_rounds() -> None:
    sampler = sbs.Sampler(free_step(_LOGITS), **_OPTIONS)
    for _ in range(100):
        sampler.draw(100)


def _their_rounds(rounds: int = 100) -> None:
    randomizer, callbacks = unique_randomizer()[1].UniqueRandomizer(), _callbacks()
    with np.errstate(divide="ignore"):
        for _ in range(rounds):
            randomizer.sample_batch(*callbacks, 100)


def _callbacks() -> tuple[object, ...]:
    return tree_callbacks(_LOGITS[:256], 12)


def _rounds_megabytes(ours: bool) -> float:
    unique_randomizer()  # so that importing it is not counted
    return added_peak_megabytes(_our_rounds if ours else _their_rounds)


def against_peers() -> Iterator[Row]:
    one_search = partial(sbs.stochastic_beam_search, free_step(_LOGITS), 10_000, **_OPTIONS)
    row = compare(
        "Sampler, 100 rounds of 100, V=30, length 12",
        _our_rounds,
        {"unique-randomizer": _their_rounds},
        single_searches=one_search,
    )
    ours, theirs = (in_new_process(_rounds_megabytes, ours) for ours in (True, False))
    row.notes.append(f"{ours:.1f} MB against {theirs:.0f} MB")
    yield row
    yield compare(
        "  by iteration",
        lambda: list(islice(sbs.Sampler(free_step(_LOGITS), **_OPTIONS), 10_000)),
        {},
        single_searches=one_search,
    )
    with np.errstate(divide="ignore"):
        yield compare(
            "trees, k=100, V=30, length 12",
            partial(sbs.trees.stochastic_beam_search, *_callbacks(), 100),
            {
                "unique-randomizer": partial(
                    unique_randomizer()[0].stochastic_beam_search, *_callbacks(), 100
                )
            },
        )
        yield compare(
            "trees.Sampler, 3,000 by iteration",
            lambda: list(islice(sbs.trees.Sampler(*_callbacks()), 3000)),
            {"unique-randomizer": partial(_their_rounds, 30)},
            samplers=lambda: list(islice(sbs.Sampler(free_step(_LOGITS), **_OPTIONS), 3000)),
        )
    yield from _tries()


def _tries() -> Iterator[Row]:
    for size in (256, 50257):
        sequences = np.random.default_rng(0).integers(size, size=(10_000_000, 4), dtype=np.int32)
        seconds = best_times({"build": partial(sbs.Trie, sequences)}, rounds=0)["build"]
        trie = sbs.Trie(sequences)
        yield Row(
            f"Trie of 10,000,000 x 4, V={size}", seconds, notes=[f"{trie.nbytes / 1e6:.0f} MB"]
        )
        step = free_step(normal_logits(100, size))
        search = partial(sbs.stochastic_beam_search, step, 100, max_length=4, seed=0, threads=1)
        yield compare("  search, k=100", partial(search, constraint=trie), {}, free_searches=search)
