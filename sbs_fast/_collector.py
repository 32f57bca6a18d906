"""One input's share of `Sampler.collect`."""

import math
from collections.abc import Callable, Hashable
from typing import TypeAlias

from . import _core
from ._arrays import Ints

Key: TypeAlias = Callable[[Ints], Hashable]

_USUAL_ROUND = 256


class Collector:
    """Reads an input's draws in order, until n are sequences with distinct keys."""

    def __init__(self, index: int, n: int, key: Key | None, begin: int, limit: int) -> None:
        """It starts at draw number `begin`, and asks for none from `limit` on."""
        self._index, self._n, self._key = index, n, key
        self._begin, self._limit = begin, limit
        self._keys: set[Hashable] = set()
        self.end = begin  # of the draws that it has read
        self.missing = n
        self.draws: list[int] = []  # those of the sequences that it keeps, and of the dead ends

    def read(self, rounds: _core.Rounds, found: int) -> None:
        while self.missing and self.end < found:
            sequence = rounds.sequence(self.end, self._index)
            if sequence is None or self._is_new(sequence):
                self.draws.append(self.end)
                self.missing -= sequence is not None
            self.end += 1

    @property
    def has_passed_over(self) -> bool:
        return self.end - self._begin > self._n - self.missing

    @property
    def wanted(self) -> int:
        """How many draws there should be after the next round, by the yield so far.

        A round replays the model from the root, so it is better a little too large than too small.
        """
        read, kept = self.end - self._begin, self._n - self.missing
        more = math.ceil(1.5 * self.missing * (read + 1) / (kept + 1)) if read else self.missing
        return min(self.end + min(more, max(self._n, _USUAL_ROUND)), self._limit)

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
        return is_new
