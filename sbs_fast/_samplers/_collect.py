"""One call of `Sampler.collect`."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._base import _checks
from .._base._arrays import Ints
from .._results._columns import Columns
from .._search._keywords import PerInput
from .._search._options import Options

Key: TypeAlias = Callable[[Ints], Hashable]

USUAL_ROUND = 256

_COLLECTED = (
    "collect stops on what it has drawn, so it has no weights; take a fixed number with draw"
)
_MOSTLY_FORBIDDEN = (
    ". A conditioned sampler suits a model that mostly obeys its constraint; one that does not "
    "meets dead end after dead end"
)


class Collection:
    """Reads a sampler's draws from those that it has `given` on, and hands nothing out itself."""

    def __init__(
        self,
        rounds: _core.Rounds,
        options: Options,
        given: int | Ints,
        n: PerInput[int],
        key: Key | None,
        max_draws: int | None,
    ) -> None:
        counts = _checks.per_input("n", n, options.batch, _checks.round_size, np.int64)
        if key is not None and not callable(key):
            raise TypeError(f"key must be a function of a sequence, not {type(key).__name__}")
        if max_draws is not None:
            max_draws = _checks.integer("max_draws", max_draws, 1, 2**62)
        self._rounds, self._options = rounds, options
        each = np.stack(np.broadcast_arrays(range(options.count), counts, given), axis=1).tolist()
        self._inputs = [
            _Collector(rounds, index, count, key, begin, max_draws or 1000 * count)
            for index, count, begin in each
        ]

    def read_on(self) -> Ints:
        """Read what has been found, and return how many draws each input should have next."""
        for collector in self._inputs:
            collector.read()
        return np.array([collector.wanted for collector in self._inputs], np.int64)

    @property
    def ends(self) -> Any:
        """Of the draws that have been read."""
        ends = np.array([collector.end for collector in self._inputs], np.int64)
        return ends.item() if self._options.batch is None else ends

    @property
    def has_passed_over(self) -> bool:
        return True in [collector.has_passed_over for collector in self._inputs]

    def columns(self, may_fall_short: bool = False) -> Columns:
        """Return what it has kept. By default too little raises, if more could be drawn."""
        options = self._options
        found = self._rounds.results_of([collector.draws for collector in self._inputs], self.ends)
        for index, collector in enumerate(self._inputs):
            if not may_fall_short and collector.missing and found["thresholds"][index] > -np.inf:
                whose = "" if options.batch is None else f", for input {index},"
                hint = _MOSTLY_FORBIDDEN if options.values["conditioned"] else ""
                raise RuntimeError(f"collect has{whose} {collector.shortfall}{hint}")
        return Columns(**found, seeds=options.seeds, why_no_weights=[_COLLECTED] * options.count)


class _Collector:
    """Reads an input's draws in order, until n are sequences with distinct keys."""

    def __init__(
        self, rounds: _core.Rounds, index: int, n: int, key: Key | None, begin: int, max_draws: int
    ) -> None:
        self._rounds, self._index, self._n, self._key = rounds, index, n, key
        self._begin, self._limit = begin, rounds.found(index) + max_draws
        self._max_draws = max_draws
        self._repeats = 0
        self._keys: set[Hashable] = set()
        self.end = begin  # of the draws that it has read
        self.missing = n
        self.draws: list[int] = []  # those of the sequences that it keeps, and of the dead ends

    def read(self) -> None:
        found = self._rounds.found(self._index)
        while self.missing and self.end < found:
            sequence = self._rounds.sequence(self.end, self._index)
            if sequence is None or self._is_new(sequence):
                self.draws.append(self.end)
                self.missing -= sequence is not None
            self.end += 1

    @property
    def has_passed_over(self) -> bool:
        return self.end - self._begin > self._n - self.missing

    @property
    def shortfall(self) -> str:
        kept, read = self._n - self.missing, self.end - self._begin
        return (
            f"only {kept:,} of {self._n:,} sequences after max_draws={self._max_draws:,} new "
            f"draws; {self._repeats:,} of its {read:,} draws repeated a key. Nothing is lost: "
            "another call goes on from here, and one that asks for no more returns these"
        )

    @property
    def wanted(self) -> int:
        """How many draws there should be after the next round, by the yield so far.

        A round replays the model from the root, so it is better a little too large than too small.
        """
        read, kept = self.end - self._begin, self._n - self.missing
        more = math.ceil(1.5 * self.missing * (read + 1) / (kept + 1)) if read else self.missing
        return min(self.end + min(more, max(self._n, USUAL_ROUND)), self._limit)

    def _is_new(self, sequence: Ints) -> bool:
        if self._key is None:
            return True
        key = self._key(sequence)
        try:
            is_new = key is not None and key not in self._keys
            self._keys.add(key)
        except TypeError:
            raise TypeError(
                f"key must return something hashable, such as a string, not {type(key).__name__}"
            ) from None
        self._repeats += key is not None and not is_new
        return is_new
