"""Turns the two callbacks of `trees` into a step callback."""

from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any, TypeAlias

import numpy as np

from .._base._arrays import Floats, as_doubles
from .._search._step import Beams, Step

ChildLogProbabilityFn: TypeAlias = Callable[[list[Any]], Iterable[Any]]
ChildStateFn: TypeAlias = Callable[[list[tuple[Any, int]]], Iterable[tuple[Any, bool]]]

_NO_CHILDREN = np.empty(0)


class TreeStep:
    """With `remembers`, it keeps the callbacks' answers for later rounds, by the prefixes' ids."""

    def __init__(
        self,
        log_probabilities: ChildLogProbabilityFn,
        children: ChildStateFn,
        root: Any,
        *,
        remembers: bool,
    ) -> None:
        self._log_probabilities = log_probabilities
        self._children = children
        self._root = root
        self._remembers = remembers
        self._states: list[Any] = []
        self._known_rows: dict[int, Floats] = {}
        self._known_children: dict[int, tuple[Any, bool]] = {}
        self._outputs: dict[int, Any] = {}  # of the leaves
        self._handed_out: list[int] = []

    def step(self, beams: Beams) -> Step:
        ids = beams.ids.tolist()
        if beams.depth == 0:
            self._states, done = [self._root], [False]
        else:
            done = self._descend(beams, ids)
        is_inner = [not is_leaf for is_leaf in done]
        inner = list(compress(ids, is_inner)), list(compress(self._states, is_inner))
        rows = iter(self._recall(self._known_rows, *inner, self._ask_for_rows))
        logits = [_NO_CHILDREN if is_leaf else next(rows) for is_leaf in done]
        return Step(logits, done=np.array(done))

    def outputs(self, ids: list[int]) -> list[Any]:
        """Return those of leaves that are being handed out."""
        self._handed_out += ids
        return list(map(self._outputs.__getitem__, ids))

    def forget(self) -> None:
        """Drop the leaves that the caller has."""
        for leaf in self._handed_out:
            self._known_children.pop(leaf, None)
        self._outputs, self._handed_out = {}, []

    def _descend(self, beams: Beams, ids: list[int]) -> list[bool]:
        parents = map(self._states.__getitem__, beams.parents.tolist())
        pairs = list(zip(parents, beams.last.tolist(), strict=True))
        children = self._recall(self._known_children, ids, pairs, self._ask_for_children)
        self._states = [child for child, _ in children]
        done = [is_leaf for _, is_leaf in children]
        self._outputs.update(compress(zip(ids, self._states, strict=True), done))
        return done

    def _ask_for_rows(self, states: list[Any]) -> list[Floats]:
        answers = _call("child_log_probability_fn", self._log_probabilities, states)
        rows = [as_doubles("log-probabilities", row) for row in answers]
        return list(map(np.array, rows)) if self._remembers else rows  # a buffer may be reused

    def _ask_for_children(self, pairs: list[tuple[Any, int]]) -> list[tuple[Any, bool]]:
        answers = _call("child_state_fn", self._children, pairs)
        return [(child, bool(is_leaf)) for child, is_leaf in answers]

    def _recall(
        self,
        known: dict[int, Any],
        ids: list[int],
        items: list[Any],
        ask: Callable[[list[Any]], list[Any]],
    ) -> list[Any]:
        if not self._remembers:
            return ask(items)
        is_new = [each not in known for each in ids]
        known.update(zip(compress(ids, is_new), ask(list(compress(items, is_new))), strict=True))
        return list(map(known.__getitem__, ids))


def _call(name: str, function: Callable[[list[Any]], Iterable[Any]], items: list[Any]) -> list[Any]:
    count = len(items)
    results = list(function(items)) if items else []
    if len(results) != count:
        raise ValueError(f"{name} returned {len(results)} results for {count} arguments")
    return results
