"""Constraints that are computed as the search goes."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base import _checks
from .._base._step_rows import INPUTS, LAST, PARENTS

Bitmask = NDArray[np.int32]


@runtime_checkable
class Grammar(Protocol):
    """Says which tokens may follow one prefix. The one given as `constraint=` is only forked.

    It may also have `end_tokens`, the tokens that it allows exactly where a sequence is complete.
    The search then allows every token of its `eos` in those places, and in no others.
    """

    @property
    def vocab_size(self) -> int:
        """How many tokens it knows. A model's further tokens are forbidden."""
        ...

    def fork(self) -> "Grammar":
        """Return an independent copy at the same prefix."""
        ...

    def accept(self, token: int, /) -> None:
        """Move on by a token that it allowed."""
        ...

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        """Set bit `t % 32` of word `t // 32` for each token t that may come next.

        The array has a word for every 32 tokens of `vocab_size`, and starts as zeros.
        """
        ...


def checked_size(grammar: Grammar) -> int:
    return _checks.integer("a grammar's vocab_size", grammar.vocab_size, 1, _checks.MAX_CHOICES)


class RowGrammars:
    """Keeps a fork of its input's grammar at each row's prefix."""

    def __init__(self, roots: Sequence[Grammar | None], sizes: Sequence[int]) -> None:
        self._roots = roots
        self._words = [-(-size // 32) for size in sizes]
        self._bitmasks: Bitmask = np.empty((0, max(self._words)), np.int32)
        self._views: list[Bitmask] = []
        self._is_ragged = len(set(self._words) - {0}) > 1
        self._grammars: list[Grammar | None] = []
        self._depth: int | None = None  # of those; None while a failure could leave them midway

    def bitmasks(self, core: _core.Search) -> Bitmask:
        """Return one for each row of the search, and perhaps more."""
        rows, depth = core.rows(), core.depth()
        assert rows is not None
        columns = rows.tolist()
        inputs, had = columns[INPUTS], self._depth
        self._depth = None
        if had == depth - 1:
            self._descend(columns[PARENTS], columns[LAST])
        elif had != depth:
            self._replay(inputs, core.tokens().tolist())
        self._depth = depth

        if len(self._views) < len(inputs):
            self._views = []
            self._bitmasks = np.empty((len(inputs), self._bitmasks.shape[1]), np.int32)
            self._views = list(self._bitmasks)
        self._bitmasks[: len(inputs)].view(np.uint8).fill(0)  # bytes are cleared fastest
        views = self._views
        if self._is_ragged:
            views = [view[: self._words[i]] for view, i in zip(views, inputs, strict=False)]
        for grammar, view in zip(self._grammars, views, strict=False):
            if grammar is not None:
                grammar.fill_bitmask(view)
        return self._bitmasks

    def _descend(self, parents: list[int], tokens: list[int]) -> None:
        """A child that keeps its parent's row takes over its grammar, as forks can be costly."""
        old = self._grammars
        self._grammars = [
            old[row] if parent == row else _fork(old[parent]) for row, parent in enumerate(parents)
        ]
        for grammar, token in zip(self._grammars, tokens, strict=True):
            if grammar is not None:
                grammar.accept(token)

    def _replay(self, inputs: list[int], prefixes: list[list[int]]) -> None:
        self._grammars = [_fork(self._roots[i]) for i in inputs]
        for grammar, prefix in zip(self._grammars, prefixes, strict=True):
            if grammar is not None:
                for token in prefix:
                    grammar.accept(token)


def _fork(grammar: Grammar | None) -> Grammar | None:
    return None if grammar is None else checked_fork(grammar)


def checked_fork(grammar: Grammar) -> Grammar:
    fork = grammar.fork()
    if fork is None:
        raise TypeError(f"{type(grammar).__name__}.fork must return a copy of the grammar")
    return fork
