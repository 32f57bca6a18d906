"""Adaptive rounds, estimates and gradient weights, the randomizer, and saved runs."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sbs_fast as sbs

from .baselines import free_step, normal_logits, unique_randomizer
from .timing import Row, compare


def _adaptive(step: Any, top_p: float | None, **options: Any) -> None:
    sampler = sbs.AdaptiveSampler(step, **options)
    for _ in range(4):
        samples = sampler.draw(32, top_p=top_p)
        sampler.reinforce(samples, samples.log_probs - samples.log_probs.mean())


def _plain(step: Any, **options: Any) -> None:
    for _ in range(4):
        sbs.stochastic_beam_search(step, 32, **options)


def adaptive_rounds() -> Iterator[Row]:
    for size, spread, top_p, batch in [
        (50, 1, None, None),
        (50, 1, None, 64),
        (50, 5, None, None),
        (50, 5, None, 64),
        (50, 1, 0.9, None),
        (50257, 3, None, None),
        (50257, 10, None, None),
    ]:
        step = free_step(normal_logits(32 * (batch or 1), size, spread=spread))
        options = {"max_length": 50, "batch": batch, "seed": 0, "threads": 1}
        yield compare(
            f"{batch or 1} x 4 x 32, V={size}, spread {spread}, top_p={top_p}",
            partial(_adaptive, step, top_p, **options),
            {},
            plain_searches_a_round=partial(_plain, step, top_p=top_p, **options),
        )


def estimates() -> Iterator[Row]:
    for batch, k, size, length in (10_000, 3, 5, 4), (512, 8, 20, 20), (1, 10_000, 30, 12):
        step = free_step(normal_logits(batch * k, size, spread=1))
        search = partial(
            sbs.stochastic_beam_search, step, k, max_length=length, batch=batch, seed=0, threads=1
        )
        results = search()
        for function, method in [
            (sbs.estimate, "unbiased"),
            (sbs.estimate, "unordered"),
            (sbs.reinforce_weights, "normalized"),
            (sbs.reinforce_weights, "unordered"),
        ]:
            work = partial(function, results, results.log_probs, method)
            yield compare(
                f"{function.__name__}, {method}, {batch} x {k}", work, {}, searches=search
            )


def _runs(make: Any, probabilities: Any, runs: int, length: int) -> None:
    randomizer = make()
    for _ in range(runs):
        for _ in range(length):
            randomizer.sample_distribution(probabilities)
        randomizer.mark_sequence_complete()


def randomizer() -> Iterator[Row]:
    theirs = unique_randomizer()[1].UniqueRandomizer
    for size, length, form in (
        (2, 20, list),
        (30, 12, list),
        (30, 12, np.array),
        (5000, 3, np.array),
    ):
        probabilities = form(np.random.default_rng(0).dirichlet(np.ones(size)).tolist())
        work = partial(_runs, probabilities=probabilities, runs=300, length=length)
        with np.errstate(divide="ignore"):
            yield compare(
                f"300 runs of {length} choices of {size}, {form.__name__}",
                partial(work, sbs.trees.Randomizer),
                {"unique-randomizer": partial(work, theirs)},
            )


def saving() -> Iterator[Row]:
    step = free_step(np.broadcast_to(normal_logits(30, spread=1), (100_000, 30)))

    def draw() -> sbs.Sampler:
        sampler = sbs.Sampler(step, max_length=12, seed=0, threads=1)
        sampler.draw(100_000)
        return sampler

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.npz")
        row = compare("save 100,000 draws of 12", partial(draw().save, path), {}, draws=draw)
        row.notes.append(f"{path.stat().st_size / 1e6:.0f} MB")
        yield row
        yield compare("  load", partial(sbs.Sampler.load, path, step), {}, draws=draw)
