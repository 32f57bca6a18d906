"""The `constraint` option: tries for the core to read, and grammars for Python to follow."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._base import _checks
from . import _end_tokens, _grammar, _trie
from ._grammar import Grammar, RowGrammars
from ._trie import Trie

Constraint: TypeAlias = Trie | Grammar

_ADAPTED = {"LLMatcher": "llguidance", "CompiledGrammar": "xgrammar", "GrammarMatcher": "xgrammar"}


class Constraints(NamedTuple):
    """The first two are as the core takes them: one for all inputs, or one for each."""

    trie: _core.Trie | list[_core.Trie | None] | None = None
    grammar_size: Any = 0
    grammars: list[Grammar | None] | None = None

    @property
    def allow_less(self) -> bool:
        """Whether any input has a constraint."""
        return bool(self.grammars or (any(self.trie) if isinstance(self.trie, list) else self.trie))

    def follow_grammars(self) -> RowGrammars | None:
        """Return what one search needs to keep its grammars in step, if it has any."""
        if not self.grammars:
            return None
        sizes = np.broadcast_to(self.grammar_size, len(self.grammars))
        return RowGrammars(self.grammars, sizes.tolist())


NONE = Constraints()


def checked(constraint: Any, batch: int | None, eos: list[int]) -> Constraints:
    if isinstance(constraint, Trie):
        return Constraints(_trie.index_of(constraint))
    if isinstance(constraint, Grammar) or not _checks.is_several(constraint):
        size = _grammar_size("constraint", constraint)
        grammar = _end_tokens.ending_with(constraint, eos)
        return Constraints(None, size, [grammar] * (1 if batch is None else batch))
    each = list(constraint)
    sizes = [_grammar_size("constraint, or each entry of it,", one) for one in each]
    _checks.one_for_each(
        "constraint", constraint if hasattr(constraint, "__len__") else each, batch
    )
    tries = [_trie.index_of(one) if isinstance(one, Trie) else None for one in each]
    if not any(sizes):
        return Constraints(tries)
    distinct = {id(one): one for one, size in zip(each, sizes, strict=True) if size}
    ending = {key: _end_tokens.ending_with(one, eos) for key, one in distinct.items()}
    grammars = [ending.get(id(one)) for one in each]
    return Constraints(tries, np.array(sizes, np.uint32), grammars)


def _grammar_size(name: str, constraint: object) -> int:
    if constraint is None or isinstance(constraint, Trie):
        return 0
    if isinstance(constraint, Grammar):
        return _grammar.checked_size(constraint)
    kind = type(constraint).__name__
    hint = f"; see sbs_fast.adapters.{_ADAPTED[kind]}.constraint" if kind in _ADAPTED else ""
    raise TypeError(f"{name} must be a Trie or a Grammar, not {kind}{hint}")
