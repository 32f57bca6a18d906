"""Refuses a `min_length` that no sequence of a constraint can reach."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _core
from . import _grammar
from ._constraint import Constraints
from ._grammar import Grammar

MAX_PREFIXES = 1000  # that one walk asks a grammar about


def check_reachable(constraints: Constraints, checked: dict[str, Any], batch: int | None) -> None:
    """Raise if `min_length` is certain to leave an input without a sequence."""
    eos, count = checked["eos"], 1 if batch is None else batch
    if not eos or not np.any(checked["min_length"]):
        return
    tries = constraints.trie if isinstance(constraints.trie, list) else [constraints.trie] * count
    grammars = constraints.grammars or [None] * count
    limits = (
        np.broadcast_to(checked[name], count).tolist() for name in ("min_length", "max_length")
    )
    seen = set()
    for i, (trie, grammar, least, most) in enumerate(zip(tries, grammars, *limits, strict=True)):
        if (case := (id(trie), id(grammar), least, most)) in seen:
            continue
        seen.add(case)
        # A prefix that reaches max_length is a result too, though it is not finished.
        needed = min(least, most)
        longest = _longest_in_trie(trie) if grammar is None else _longest(grammar, eos, needed)
        if longest is not None and longest < needed:
            whose = "the constraint" if batch is None else f"the constraint of input {i}"
            raise ValueError(
                f"min_length is {least}, but {whose} allows no sequence with more than {longest} "
                "tokens before its end token; lower min_length"
            )


def _longest_in_trie(trie: _core.Trie | None) -> int | None:
    return None if trie is None or trie.sequence_count == 0 else trie.depth - 1


def _longest(grammar: Grammar, eos: list[int], needed: int) -> int | None:
    """Return the most tokens before an end token, if all the grammar's prefixes are too short."""
    try:
        return _walk(grammar, eos, needed) if needed else None
    except Exception:  # the search may never come to that prefix, and raises if it does
        return None


def _walk(root: Grammar, eos: list[int], needed: int) -> int | None:
    size = root.vocab_size
    ends = [token for token in eos if token < size]
    longest, asked = None, 0
    path: list[Iterator[Grammar]] = [iter([_grammar.checked_fork(root)])]
    while path:
        grammar, length = next(path[-1], None), len(path) - 1
        if grammar is None:
            path.pop()
            continue
        if length == needed or asked == MAX_PREFIXES:
            return None
        asked += 1
        bitmask = np.zeros(-(-size // 32), np.int32)
        grammar.fill_bitmask(bitmask)
        allowed = np.unpackbits(bitmask.view(np.uint8), count=size, bitorder="little").view(bool)
        if allowed[ends].any():
            longest = max(longest or 0, length)
        allowed[ends] = False
        # The budget runs out before any later child is reached.
        path.append(_children(grammar, np.flatnonzero(allowed)[:MAX_PREFIXES].copy()))
    return longest


def _children(grammar: Grammar, tokens: Any) -> Iterator[Grammar]:
    for token in tokens:
        child = _grammar.checked_fork(grammar)
        child.accept(int(token))
        yield child
