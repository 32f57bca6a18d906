"""Rebuilds a saved sampler's draws under the constraint that it has now."""

import numpy as np

from .. import _core
from .._base._arrays import Ints
from .._constraints import _grammar
from .._constraints._constraint import Constraints
from .._constraints._grammar import Grammar
from .._search._options import Options
from ._checkpoint import Progress

_DEAD_END = 3


def restore(options: Options, progress: Progress) -> _core.Rounds:
    """A draw made ahead that the constraint no longer allows becomes a dead end."""
    draws = progress.draws
    rounds = _core.Rounds.restore(options.inputs, draws)
    if not options.constraints.allow_less:
        return rounds
    forbidden = [
        (index, draw)
        for index, given in enumerate(np.broadcast_to(progress.given, options.count).tolist())
        for draw in range(given, rounds.found(index))
        if (tokens := rounds.sequence(draw, index)) is not None
        and not _allows(options.constraints, index, tokens)
    ]
    for index, draw in forbidden:
        draws["endings"][draws["leaf_starts"][index] + draw] = _DEAD_END
        draws["changed"][index] = True
    return _core.Rounds.restore(options.inputs, draws) if forbidden else rounds


def _allows(constraints: Constraints, index: int, tokens: Ints) -> bool:
    if constraints.grammars and (grammar := constraints.grammars[index]) is not None:
        return _grammar_allows(_grammar.checked_fork(grammar), tokens.tolist())
    trie = constraints.trie[index] if isinstance(constraints.trie, list) else constraints.trie
    return trie is None or trie.has_prefix(tokens)


def _grammar_allows(grammar: Grammar, tokens: list[int]) -> bool:
    size = grammar.vocab_size
    for depth, token in enumerate(tokens):
        if depth:  # as in a search, it is never given a sequence's last token
            grammar.accept(tokens[depth - 1])
        bitmask = np.zeros(-(-size // 32), np.int32)
        grammar.fill_bitmask(bitmask)
        if token >= size or not bitmask.item(token // 32) >> token % 32 & 1:
            return False
    return True
