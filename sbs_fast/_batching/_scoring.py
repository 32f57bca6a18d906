"""The log-probabilities of given tokens, as a request of a batcher."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base._arrays import Floats, Ints
from .._flat import top_k
from .._search._beam import greedy_search


@dataclass(frozen=True, eq=False)
class Scores:
    """What a model makes of each token of one continuation.

    Attributes:
        log_probs: Of each token, given those before it.
        top_tokens: Of shape (length, top): the likeliest tokens in each place, best first.
        top_log_probs: Theirs.
    """

    log_probs: Floats
    top_tokens: Ints
    top_log_probs: Floats


class Scoring:
    """Stands in a job where a search would. Each turn takes `k` rows of logits, or a few more."""

    def __init__(self, logits: Iterator[Any], continuations: list[Ints], top: int, k: int) -> None:
        self._logits, self._top = logits, top
        self._tokens = np.concatenate([np.empty(0, np.int64), *continuations])
        self._ends = np.cumsum([len(each) for each in continuations], dtype=np.int64)
        self._parts = [Scores(np.empty(0), np.empty((0, top), np.int64), np.empty((0, top)))]
        self._scored = 0
        self.k = max(min(k, len(self._tokens)), 1)
        self.max_length = -(-len(self._tokens) // self.k)  # in turns, as a search's is in steps

    @property
    def done(self) -> bool:
        return self._scored >= len(self._tokens)

    def take_turn(self) -> None:
        goal = min(self._scored + self.k, len(self._tokens))
        while self._scored < goal:
            self._add(np.asarray(next(self._logits)))

    def result(self) -> list[Scores]:
        fields = zip(*(vars(part).values() for part in self._parts), strict=True)
        pieces = [np.split(np.concatenate(field), self._ends)[:-1] for field in fields]
        return list(map(Scores, *pieces))

    def _add(self, logits: Any) -> None:
        rows = np.arange(len(logits))
        # A search's own sums are fast, and give the numbers that a search would.
        best = greedy_search(lambda _: logits, max_length=1, batch=len(rows), threads=1)
        totals = logits[rows, best.tokens[:, 0, 0]] - best.log_probs[:, 0]
        tokens = self._tokens[self._scored : self._scored + len(rows)]
        likeliest, values = top_k(logits, self._top) if self._top else (rows[:, None][:, :0], 0)
        top_log_probs = np.broadcast_to(values - totals[:, None], likeliest.shape)
        self._parts.append(Scores(logits[rows, tokens] - totals, likeliest, top_log_probs))
        self._scored += len(rows)

    def close(self) -> None:
        """Let go of the engine's iterator, and so of whatever that holds."""
        self._logits = iter(())
