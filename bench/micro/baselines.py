"""What people would write without this library, and the inputs that all contestants get."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import sbs_fast as sbs
from sbs_fast import reference

Array = NDArray[Any]


def normal_logits(*shape: int, spread: float = 3.0) -> Array:
    """With a spread of 3, a row of 50,000 has about the entropy of a hard step of text."""
    return np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(spread)


def free_step(logits: Array) -> Callable[[sbs.Beams], Array]:
    """A callback that costs nothing: the same rows at every depth."""
    return lambda beams: logits[: len(beams)]


def one_thread_torch() -> ModuleType:
    import torch

    torch.set_num_threads(1)
    return torch


def fast_numpy_step(
    logits: Array, probs: Array, times: Array, k: int, rng: np.random.Generator
) -> tuple[Array, Array, Array, Array]:
    """The step as a race of exponentials, for (inputs, rows, V) logits.

    It has the search's law with no logarithms, but its floats overflow on long sequences.
    """
    with np.errstate(all="ignore"):
        weights = logits - logits.max(axis=2, keepdims=True)
        np.exp(weights, out=weights)
        totals = weights.sum(axis=2)
        race = rng.standard_exponential(logits.shape, np.float32)
        race /= weights
        race -= race.min(axis=2, keepdims=True)
        race *= (totals / probs)[:, :, None]
        race += times[:, :, None]
        race = race.reshape(len(race), -1)
        best = np.argpartition(race, min(k, race.shape[1]) - 1)[:, :k]
        inputs = np.arange(len(race))[:, None]
        parents, tokens = np.divmod(best, logits.shape[2])
        child_probs = probs[inputs, parents] * weights[inputs, parents, tokens]
        return parents, tokens, child_probs / totals[inputs, parents], race[inputs, best]


def fast_numpy_search(logits: Array, k: int, length: int, rng: np.random.Generator) -> Array:
    """Return (inputs, k, length) tokens, for (inputs, k, V) logits reused at every depth."""
    probs = np.ones((len(logits), 1), np.float32)
    times = rng.standard_exponential(probs.shape, np.float32)
    steps = []
    for _ in range(length):
        rows = logits[:, : probs.shape[1]]
        parents, tokens, probs, times = fast_numpy_step(rows, probs, times, k, rng)
        # A common factor keeps this baseline's floats in range, so that it times real numbers.
        scale = probs.max(axis=1, keepdims=True)
        probs, times = np.maximum(probs / scale, 1e-20), times * scale + np.float32(1e-20)
        steps.append((parents, tokens))
    return _trace_back(steps, np.broadcast_to(np.arange(probs.shape[1]), probs.shape))


def numpy_beam_search(logits: Array, k: int, length: int, start: Array | None = None) -> Array:
    """Beam search by `argpartition`, in float32, with the shapes of `fast_numpy_search`."""
    inputs = np.arange(len(logits))[:, None]
    log_probs = np.zeros((len(logits), 1), np.float32) if start is None else start
    steps = []
    for _ in range(length):
        rows = logits[:, : log_probs.shape[1]]
        scores = rows - rows.max(axis=2, keepdims=True)
        scores += (log_probs - np.log(np.exp(scores).sum(axis=2)))[:, :, None]
        scores = scores.reshape(len(scores), -1)
        best = np.argpartition(scores, -min(k, scores.shape[1]))[:, -k:]
        log_probs = scores[inputs, best]
        steps.append(np.divmod(best, logits.shape[2]))
    return _trace_back(steps, np.argsort(-log_probs))


def _trace_back(steps: list[tuple[Array, Array]], rows: Array) -> Array:
    """Return the tokens that lead to these rows, from each step's parents and tokens."""
    inputs, columns = np.arange(len(rows))[:, None], []
    for parents, tokens in reversed(steps):
        columns.append(tokens[inputs, rows])
        rows = parents[inputs, rows]
    return np.stack(columns[::-1], axis=2)


def torch_dense_step(logits: Any, log_probs: Any, gumbels: Any, k: int) -> Any:
    """The paper's step on tensors."""
    child_log_probs = log_probs[:, None] + logits.log_softmax(1)
    free = child_log_probs - child_log_probs.new_empty(logits.shape).exponential_().log_()
    v = gumbels[:, None] - free + (free - free.amax(1, keepdim=True)).exp_().neg_().log1p_()
    shifted = gumbels[:, None] - v.relu() - v.abs().neg_().exp_().log1p_()
    return shifted.flatten().topk(k)


def unique_randomizer() -> tuple[ModuleType, ModuleType]:
    """Its modules for one search and for repeated draws."""
    vars(np)["NINF"] = -np.inf  # it predates NumPy 2
    from unique_randomizer import stochastic_beam_search, unique_randomizer

    return stochastic_beam_search, unique_randomizer


def tree_callbacks(
    logits: Array, length: int
) -> tuple[Callable[..., Any], Callable[..., Any], int]:
    """The same model in unique-randomizer's convention. A state is a depth."""
    rows = list(reference.log_softmax(logits.astype(np.float64)))
    return (
        lambda states: rows[: len(states)],
        lambda pairs: [(depth + 1, depth + 1 == length) for depth, _ in pairs],
        0,
    )
