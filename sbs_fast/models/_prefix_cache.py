"""Keeps the slots of recent prompts, so that a later one computes only what is new."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from .. import _model
from .._base._arrays import Ints

# Each request renews the start that it shares, so only the ends of old prompts are lost.
_MAX_PROMPTS = 256


class CachedPrefix(NamedTuple):
    """The first tokens of a prompt, which have been read. `end` holds the last one's slot."""

    length: int
    end: _model.KvSlots


class PrefixCache:
    """Prompts that start alike share slots. In sorted order, each shares most with a neighbour."""

    def __init__(self, no_slots: _model.KvSlots, most_tokens: int) -> None:
        self._no_slots = no_slots
        self._most_tokens = most_tokens
        self.clear()

    def clear(self) -> None:
        self._ends: dict[bytes, _model.KvSlots] = {}  # each prompt's last slot, oldest first
        self._sorted: list[bytes] = []
        self._tokens = 0  # counting each shared one once

    def longest_prefix(self, prompt: Ints) -> CachedPrefix:
        """Return as much of the prompt as is here."""
        shared, nearest = self._nearest(prompt.tobytes())
        return CachedPrefix(
            shared, self._ends[nearest].ancestor(shared - 1) if shared else self._no_slots
        )

    def add(self, prompt: Ints, end: _model.KvSlots) -> None:
        """Keep a prompt, by its last slot."""
        key = prompt.tobytes()
        self._tokens += len(prompt) - self._nearest(key)[0]
        place = bisect_right(self._sorted, key)
        # A start of this prompt, such as an earlier piece of it, needs no place of its own.
        if place and key.startswith(self._sorted[place - 1]):
            del self._ends[self._sorted.pop(place := place - 1)]
        self._sorted.insert(place, key)
        self._ends[key] = end

    def trim(self) -> None:
        while self._tokens > self._most_tokens or len(self._ends) > _MAX_PROMPTS:
            key = next(iter(self._ends))
            del self._ends[key], self._sorted[bisect_left(self._sorted, key)]
            self._tokens -= len(_tokens_of(key)) - self._nearest(key)[0]

    def _nearest(self, key: bytes) -> tuple[int, bytes]:
        place = bisect_left(self._sorted, key)
        neighbours = self._sorted[max(place - 1, 0) : place + 1]
        return max(((_shared_length(key, other), other) for other in neighbours), default=(0, b""))


def _tokens_of(key: bytes) -> Ints:
    return np.frombuffer(key, np.int64)


def _shared_length(first: bytes, second: bytes) -> int:
    size = min(len(first), len(second))
    differs = _tokens_of(first[:size]) != _tokens_of(second[:size])
    return int(differs.argmax()) if differs.any() else len(differs)
