"""Stateless functions over arrays, for code that keeps its own beam. Only -inf is a mask here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._base import _checks, _seeds
from ._base._arrays import Floats, Ints, as_doubles, as_floats
from ._base._seeds import Seed


def stochastic_step(
    logits: Any,
    log_probs: Any,
    gumbels: Any,
    k: int,
    *,
    temperature: float = 1.0,
    rng: np.random.Generator | None = None,
    threads: int | None = None,
) -> tuple[Ints, Ints, Floats, Floats, float]:
    """Take one step of stochastic beam search (arXiv:1903.06059).

    Args:
        logits: (rows, V) logits of each parent's children.
        log_probs: (rows,) log-probabilities of the parents; 0 for a root.
        gumbels: (rows,) their Gumbels. Draw a root's from `rng.gumbel()`.
        k: How many children to keep.
        temperature: Divides the logits.
        rng: A generator, never an int: a loop would reuse that at every step.
        threads: The most threads to use.

    Returns:
        `(parents, tokens, log_probs, gumbels, threshold)`: the k children with the highest
        Gumbels, best first, or all if there are fewer; and the best Gumbel that this step left
        out. A search's threshold is the highest of its steps'. If a row can be all -inf, also
        drop the children at or below that: they only fill the place of a dead end.
    """
    if rng is not None and not isinstance(rng, np.random.Generator):
        raise TypeError(
            f"rng must be a numpy.random.Generator, not {type(rng).__name__}: "
            "a loop would reuse a seed at every step"
        )
    matrix = _matrix(logits)
    return _core.stochastic_step(
        matrix,
        _per_row("log_probs", log_probs, matrix),
        _per_row("gumbels", gumbels, matrix),
        _checks.draw_count("k", k),
        _checks.temperature("temperature", temperature),
        _seeds.one(rng),
        _checks.thread_limit(threads),
    )


def beam_step(
    logits: Any, log_probs: Any, k: int, *, temperature: float = 1.0, threads: int | None = None
) -> tuple[Ints, Ints, Floats]:
    """Return `(parents, tokens, log_probs)` of the k likeliest children, best first.

    Ties go to the likelier parent, then to the lower row, then to the lower token.

    Args:
        logits: (rows, V) logits of each parent's children.
        log_probs: (rows,) log-probabilities of the parents.
        k: How many children to keep.
        temperature: Divides the logits.
        threads: The most threads to use.
    """
    matrix = _matrix(logits)
    return _core.beam_step(
        matrix,
        _per_row("log_probs", log_probs, matrix),
        _checks.draw_count("k", k),
        _checks.temperature("temperature", temperature),
        _checks.thread_limit(threads),
    )


def gumbel_top_k(
    logits: Any, k: int, *, temperature: float = 1.0, seed: Seed = None, threads: int | None = None
) -> tuple[Ints, Floats]:
    """Draw k indices without replacement along the last axis, by the Gumbel-top-k trick.

    Args:
        logits: An array of any shape, in which -inf is impossible.
        k: How many to draw from each row.
        temperature: Divides the logits.
        seed: An int, or a NumPy or torch `Generator`.
        threads: The most threads to use.

    Returns:
        `(indices, gumbels)` of shape (..., k), in the order drawn. The Gumbels perturb the
        log-softmax. Once a row runs out they are padded with -1 and -inf.
    """
    array = as_floats("logits", logits)
    if array.ndim == 0:
        raise ValueError("logits must have at least one dimension")
    return _core.gumbel_top_k(
        array,
        _checks.draw_count("k", k),
        _checks.temperature("temperature", temperature),
        _seeds.one(seed),
        _checks.thread_limit(threads),
    )


def top_k(values: Any, k: int, *, threads: int | None = None) -> tuple[Ints, NDArray[Any]]:
    """Find the k highest values along the last axis.

    Args:
        values: A floating-point array of any shape.
        k: How many to find in each row, at most its length.
        threads: The most threads to use.

    Returns:
        `(indices, values)` of shape (..., k), best first, with ties in index order. The values
        keep their dtype, except that bfloat16 becomes float32.
    """
    # Large integers would tie as floats.
    array = as_floats("values", values, takes_integers=False)
    shape = array.shape
    if not shape:
        raise ValueError("values must have at least one dimension")
    k = _checks.draw_count("k", k)
    if k > shape[-1]:
        raise ValueError(f"k must be at most the length of the last axis, {shape[-1]}, not {k}")
    return _core.top_k(array, k, _checks.thread_limit(threads))


def _matrix(logits: Any) -> NDArray[Any]:
    matrix = as_floats("logits", logits)
    if matrix.ndim != 2:
        raise ValueError(f"logits must have shape (rows, V), not {matrix.shape}")
    return matrix


def _per_row(name: str, values: Any, matrix: NDArray[Any]) -> Floats:
    array = as_doubles(name, values)
    if array.shape != matrix.shape[:1]:
        raise ValueError(
            f"{name} must have shape ({len(matrix)},), one for each row of logits, "
            f"not {array.shape}"
        )
    return array
