"""Makes all of a search's end tokens obey a grammar that knows only its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._base import _checks
from . import _grammar
from ._grammar import Bitmask, Grammar


def ending_with(grammar: Grammar, eos: Sequence[int]) -> Grammar:
    """Return a grammar that allows the tokens of `eos` only where this one may end.

    A grammar without `end_tokens` decides about every token itself, and is returned as it is.
    """
    named = getattr(grammar, "end_tokens", None)
    if named is None:
        return grammar
    size = _grammar.checked_size(grammar)
    own = _checks.integers("a grammar's end_tokens", named, 0, size - 1)
    others = [token for token in eos if token < size and token not in own]
    if not own or not others:
        return grammar
    # If eos lacks the grammar's own end, the adapters raise. A way around would make that erratic.
    offers_others = not set(own).isdisjoint(eos)
    return _MoreEnds(grammar, _Ends(_places(own), _places(others), offers_others))


class _Ends(NamedTuple):
    own: list[tuple[int, np.int32]]
    others: list[tuple[int, np.int32]]
    offers_others: bool


def _places(tokens: list[int]) -> list[tuple[int, np.int32]]:
    """Return each token's word and bit in a bitmask."""
    return [(token // 32, np.uint32(1 << token % 32).astype(np.int32)) for token in tokens]


class _MoreEnds:
    __slots__ = ("_ends", "_grammar")

    def __init__(self, grammar: Grammar, ends: _Ends) -> None:
        self._grammar = grammar
        self._ends = ends

    @property
    def vocab_size(self) -> int:
        return self._grammar.vocab_size

    def fork(self) -> "_MoreEnds":
        return _MoreEnds(_grammar.checked_fork(self._grammar), self._ends)

    def accept(self, token: int, /) -> None:
        self._grammar.accept(token)

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        self._grammar.fill_bitmask(bitmask)
        own, others, offers_others = self._ends
        may_end = offers_others and any(bitmask[word] & bit for word, bit in own)
        for word, bit in others:
            bitmask[word] = bitmask[word] | bit if may_end else bitmask[word] & ~bit
