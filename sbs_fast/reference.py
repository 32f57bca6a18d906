"""The paper's algorithms in plain NumPy: the tests' oracle and the benchmarks' baseline.

Nothing here calls the compiled core.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._base._arrays import Bools, Floats, Ints


class Leaf(NamedTuple):
    """A complete sequence, or a dead end. `score` is its Gumbel, or its score in beam search."""

    tokens: tuple[int, ...]
    log_prob: float
    score: float = 0.0
    dead_end: bool = False


@dataclass(frozen=True)
class Tree:
    """A model with the options that shape its tree; they mean what they do in the searches.

    Attributes:
        logits: Maps (rows, depth) prefixes to (rows, V) logits.
        allowed: The sequences of a constraint.
        done: Maps prefixes to whether each is complete.
    """

    logits: Callable[[Ints], NDArray[Any]]
    max_length: int
    eos: Collection[int] = ()
    min_length: int = 0
    temperature: float = 1.0
    mask_below: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    allowed: Collection[tuple[int, ...]] | None = None
    done: Callable[[Ints], Bools] | None = None

    def sampling_log_probs(self, prefixes: Ints) -> Floats:
        """Masks, then temperature, then truncation, renormalised."""
        log_probs = log_softmax(self._ban_ends(prefixes, self._tempered(self._allowed(prefixes))))
        if self.top_k is not None and self.top_k < log_probs.shape[1]:
            log_probs = _cut(log_probs, np.sort(log_probs)[:, -self.top_k])
        if self.top_p is not None and self.top_p < 1:
            descending = -np.sort(-log_probs)
            before_cut = (np.exp(descending).cumsum(axis=1) < self.top_p)[:, :-1].sum(axis=1)
            log_probs = _cut(log_probs, descending[np.arange(len(descending)), before_cut])
        if self.min_p:
            log_probs = _cut(log_probs, log_probs.max(axis=1) + np.log(self.min_p))
        return log_probs

    def ranking_log_probs(self, prefixes: Ints) -> Floats:
        """The model's own log-probabilities, with what is not allowed at -inf."""
        log_probs = log_softmax(self._tempered(self.logits(prefixes)))
        return self._ban_ends(prefixes, self._restrict(prefixes, log_probs))

    def ends(self, prefixes: Ints) -> Bools:
        """Whether each prefix has just ended, by an end token or the constraint."""
        ended = np.isin(prefixes[:, -1:], list(self.eos)).any(axis=1)
        if self.allowed is not None:
            ended |= np.array([tuple(row) in self.allowed for row in prefixes.tolist()], bool)
        return np.asarray(ended)

    def is_done(self, prefixes: Ints) -> Bools:
        return np.zeros(len(prefixes), bool) if self.done is None else self.done(prefixes)

    def is_leaf(self, prefixes: Ints) -> Bools:
        at_limit = prefixes.shape[1] == self.max_length
        return np.asarray(self.ends(prefixes) | at_limit | self.is_done(prefixes))

    def _tempered(self, logits: NDArray[Any]) -> Floats:
        """A row that the searches refuse as ambiguous is a dead end here."""
        wide = logits.astype(np.float64)
        if self.mask_below is not None:
            with np.errstate(over="ignore"):
                is_score = wide > np.float64(self.mask_below).astype(logits.dtype)
        else:
            is_score = wide > -6e4
            if logits.dtype != np.float16:
                highest = wide.max(axis=1, keepdims=True, initial=-np.inf)
                is_near = (highest > -6e4) & (wide >= highest - 745 * self.temperature)
                is_score |= is_near & (wide > -1e8)
        return np.where(is_score, wide, -np.inf) / self.temperature

    def _allowed(self, prefixes: Ints) -> NDArray[Any]:
        return self._restrict(prefixes, self.logits(prefixes))

    def _restrict(self, prefixes: Ints, values: NDArray[Any]) -> NDArray[Any]:
        depth = prefixes.shape[1]
        possible = np.full(values.shape, self.allowed is None)
        for sequence in self.allowed or ():
            if len(sequence) > depth:
                possible[(prefixes == sequence[:depth]).all(axis=1), sequence[depth]] = True
        return np.where(possible, values, np.array(-np.inf, values.dtype))

    def _ban_ends(self, prefixes: Ints, values: Floats) -> Floats:
        is_end = np.isin(np.arange(values.shape[1]), list(self.eos))
        return np.where(is_end & (prefixes.shape[1] < self.min_length), -np.inf, values)


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Normalise each row. A row with nothing possible stays at -inf."""
    highest = logits.max(axis=1, keepdims=True)
    shifted = logits - np.where(highest > -np.inf, highest, 0)
    total = np.exp(shifted).sum(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.maximum(total, 1)))


def dense_step(
    token_log_probs: NDArray[Any],
    log_probs: Floats,
    gumbels: Floats,
    k: int,
    rng: np.random.Generator,
) -> tuple[Ints, Ints, Floats, Floats, float]:
    """Perturb all rows * V children and keep the best k, as `sbs_fast.stochastic_step` does."""
    child_log_probs = log_probs[:, None] + token_log_probs
    free = child_log_probs + rng.gumbel(size=child_log_probs.shape)
    target = gumbels[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        v = target - free + np.log1p(-np.exp(free - free.max(axis=1, keepdims=True)))
        shifted = target - np.maximum(v, 0) - np.log1p(np.exp(-np.abs(v)))
    scores = np.where(free > -np.inf, shifted, -np.inf).ravel()

    best = np.argpartition(-scores, min(k, scores.size - 1))[: k + 1]
    best = best[np.argsort(-scores[best])]
    best = best[scores[best] > -np.inf]
    threshold = float(scores[best[k]]) if len(best) > k else -np.inf
    parents, tokens = np.divmod(best[:k], token_log_probs.shape[1])
    return parents, tokens, child_log_probs[parents, tokens], scores[best[:k]], threshold


def stochastic_beam_search(
    tree: Tree, k: int, rng: np.random.Generator
) -> tuple[list[Leaf], float]:
    """Return k leaves in the order drawn, and the threshold (arXiv:1903.06059)."""
    prefixes, log_probs, gumbels = np.empty((1, 0), np.int64), np.zeros(1), rng.gumbel(size=1)
    leaves: list[Leaf] = []
    threshold = -np.inf
    while True:
        found, inner, token_log_probs = _settle(tree, prefixes, log_probs, gumbels)
        leaves = sorted(leaves + found, key=lambda leaf: -leaf.score)
        if len(inner) == 0:
            return leaves, threshold
        parents, tokens, log_probs, gumbels, left_out = dense_step(
            token_log_probs, log_probs[inner], gumbels[inner], k, rng
        )
        # Leaves compete with the new prefixes for the k places.
        ranked = np.sort(np.concatenate([gumbels, [leaf.score for leaf in leaves]]))[::-1]
        threshold = max(threshold, left_out, *ranked[k : k + 1])
        leaves = [leaf for leaf in leaves if leaf.score > threshold]
        kept = gumbels > threshold
        prefixes = np.column_stack([prefixes[inner[parents]], tokens])[kept]
        log_probs, gumbels = log_probs[kept], gumbels[kept]


def enumerate_leaves(tree: Tree) -> list[Leaf]:
    """Return every leaf with its probability under sampling."""
    prefixes, log_probs = np.empty((1, 0), np.int64), np.zeros(1)
    leaves: list[Leaf] = []
    while True:
        found, inner, token_log_probs = _settle(tree, prefixes, log_probs, np.zeros_like(log_probs))
        leaves += found
        if len(inner) == 0:
            return leaves
        parents, tokens = np.nonzero(token_log_probs > -np.inf)
        prefixes = np.column_stack([prefixes[inner[parents]], tokens])
        log_probs = log_probs[inner[parents]] + token_log_probs[parents, tokens]


def sample_by_enumeration(tree: Tree, k: int, rng: np.random.Generator) -> tuple[list[Leaf], float]:
    """Perturb every leaf and keep the best k: the law that the search must follow."""
    leaves = [leaf._replace(score=rng.gumbel(leaf.log_prob)) for leaf in enumerate_leaves(tree)]
    leaves.sort(key=lambda leaf: -leaf.score)
    return leaves[:k], leaves[k].score if len(leaves) > k else -np.inf


def beam_search(
    tree: Tree, k: int, length_penalty: float = 1.0, early_stopping: bool | str = False
) -> list[Leaf]:
    """Return the best k candidates. Under "never" it runs on to the limit."""

    def score(log_prob: float, length: int) -> float:
        return float(log_prob / max(length, 1) ** length_penalty)

    def best_of(leaves: list[Leaf]) -> list[Leaf]:
        scored = [leaf._replace(score=score(leaf.log_prob, len(leaf.tokens))) for leaf in leaves]
        return sorted(scored, key=lambda leaf: -leaf.score)[:k]

    prefixes, log_probs = np.empty((1, 0), np.int64), np.zeros(1)
    candidates: list[Leaf] = []
    for depth in range(tree.max_length + 1):
        done = tree.is_done(prefixes) | (depth == tree.max_length)
        candidates += _leaves(prefixes[done], log_probs[done], log_probs[done])
        prefixes, log_probs = prefixes[~done], log_probs[~done]
        if len(prefixes) == 0:
            break
        totals = log_probs[:, None] + tree.ranking_log_probs(prefixes)
        order = np.argsort(-totals, axis=None, kind="stable")[: (totals > -np.inf).sum()]
        parents, tokens = np.divmod(order, totals.shape[1])
        prefixes, log_probs = np.column_stack([prefixes[parents], tokens]), totals[parents, tokens]
        ended = tree.ends(prefixes)
        best = np.flatnonzero(ended[:k])
        candidates += _leaves(prefixes[best], log_probs[best], log_probs[best])
        prefixes, log_probs = prefixes[~ended][:k], log_probs[~ended][:k]
        may_stop = early_stopping != "never" and depth + 1 < tree.max_length
        if may_stop and len(candidates) >= k:
            best_live = score(log_probs.max(initial=-np.inf), depth + 1)
            if early_stopping or best_live <= best_of(candidates)[-1].score:
                break
    return best_of(candidates)


def _cut(log_probs: Floats, lowest_kept: Floats) -> Floats:
    return log_softmax(np.where(log_probs >= lowest_kept[:, None], log_probs, -np.inf))


def _leaves(prefixes: Ints, log_probs: Floats, scores: Floats, dead: bool = False) -> list[Leaf]:
    rows = zip(prefixes.tolist(), log_probs.tolist(), scores.tolist(), strict=True)
    return [Leaf(tuple(tokens), log_prob, score, dead) for tokens, log_prob, score in rows]


def _settle(
    tree: Tree, prefixes: Ints, log_probs: Floats, scores: Floats
) -> tuple[list[Leaf], Ints, Floats]:
    """Split prefixes into leaves, and the rows of the others with their children's log-probs."""
    is_leaf = tree.is_leaf(prefixes)
    leaves = _leaves(prefixes[is_leaf], log_probs[is_leaf], scores[is_leaf])
    rows = np.flatnonzero(~is_leaf)
    if len(rows) == 0:
        return leaves, rows, np.empty((0, 0))
    token_log_probs = tree.sampling_log_probs(prefixes[rows])
    alive = (token_log_probs > -np.inf).any(axis=1)
    dead = rows[~alive]
    leaves += _leaves(prefixes[dead], log_probs[dead], scores[dead], dead=True)
    return leaves, rows[alive], token_log_probs[alive]
