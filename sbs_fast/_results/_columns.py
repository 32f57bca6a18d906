"""What a batch has found, stored flat. Results are views of it, and never change it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core, gumbel
from .._base._arrays import Bools, Floats, Ints


def sizes_from(starts: Ints) -> Ints:
    return starts[1:] - starts[:-1]


def log_weights(log_probs: Floats, threshold: float | Floats) -> Floats:
    """Each probability over the chance that its Gumbel exceeds the threshold, in logarithms."""
    return log_probs - gumbel.log_survival(threshold, log_probs)


class Columns(NamedTuple):
    """Each kind of starts has an entry more, for the end."""

    # By input:
    starts: Ints
    dead_end_starts: Ints
    thresholds: Floats
    # By sequence:
    token_starts: Ints
    log_probs: Floats
    scores: Floats
    finished: Bools
    # By token:
    tokens: NDArray[np.int32]
    token_log_probs: Floats
    # By dead end:
    dead_end_log_probs: Floats
    # By input, and not from the core:
    seeds: NDArray[np.uint64]
    trees: "Sequence[_core._Explored] | None" = None
    why_no_weights: Sequence[str | None] | None = None

    @staticmethod
    def joined(inputs: "list[Columns]") -> "Columns":
        """Put the columns of single inputs end to end, less their trees."""

        def values(name: str, dtype: type = np.float64) -> NDArray[Any]:
            return np.concatenate([np.empty(0, dtype), *(getattr(each, name) for each in inputs)])

        def starts(name: str) -> Ints:
            return np.cumsum(np.hstack([0, *(sizes_from(getattr(each, name)) for each in inputs)]))

        return Columns(
            starts=starts("starts"),
            dead_end_starts=starts("dead_end_starts"),
            thresholds=values("thresholds"),
            token_starts=starts("token_starts"),
            log_probs=values("log_probs"),
            scores=values("scores"),
            finished=values("finished", bool),
            tokens=values("tokens", np.int32),
            token_log_probs=values("token_log_probs"),
            dead_end_log_probs=values("dead_end_log_probs"),
            seeds=values("seeds", np.uint64),
            why_no_weights=[(each.why_no_weights or [None])[0] for each in inputs],
        )

    @property
    def counts(self) -> Ints:
        return sizes_from(self.starts)

    def check_has_weights(self) -> None:
        if reason := next(filter(None, self.why_no_weights or ()), None):
            raise ValueError(reason)

    def log_weights(self) -> Floats:
        self.check_has_weights()
        return log_weights(self.log_probs, self.thresholds.repeat(self.counts))

    def is_present(self) -> Bools:
        """Where a stacked array has a sequence."""
        counts = self.counts
        return np.arange(counts.max(initial=0)) < counts[:, None]

    def stack(self, by_sequence: NDArray[Any], missing: float) -> NDArray[Any]:
        """Put the inputs along a new first axis. The result may be a view."""
        counts = self.counts
        most = counts.item(counts.argmax()) if len(counts) else 0  # max() is slow to start
        shape = (len(counts), most, *by_sequence.shape[1:])
        if len(by_sequence) == shape[0] * shape[1]:
            return by_sequence.reshape(shape)
        stacked = np.full(shape, missing, by_sequence.dtype)
        stacked[self.is_present()] = by_sequence
        return stacked

    def sequences_of(self, index: int) -> slice:
        return slice(self.starts.item(index), self.starts.item(index + 1))

    def token_starts_of(self, index: int) -> Ints:
        return self.token_starts[self.starts.item(index) : self.starts.item(index + 1) + 1]

    def dead_ends_of(self, index: int) -> Floats:
        starts = self.dead_end_starts
        return self.dead_end_log_probs[starts.item(index) : starts.item(index + 1)]

    def only(self, index: int) -> "Columns":
        """The columns of one input."""
        one, sequences = slice(index, index + 1), self.sequences_of(index)
        token_starts, dead_ends = self.token_starts_of(index), self.dead_ends_of(index)
        tokens = slice(token_starts[0], token_starts[-1])
        return Columns(
            starts=np.array([0, len(token_starts) - 1]),
            dead_end_starts=np.array([0, len(dead_ends)]),
            thresholds=self.thresholds[one],
            token_starts=token_starts - token_starts[0],
            log_probs=self.log_probs[sequences],
            scores=self.scores[sequences],
            finished=self.finished[sequences],
            tokens=self.tokens[tokens],
            token_log_probs=self.token_log_probs[tokens],
            dead_end_log_probs=dead_ends,
            seeds=self.seeds[one],
            trees=self.trees and self.trees[one],
            why_no_weights=self.why_no_weights and self.why_no_weights[one],
        )
