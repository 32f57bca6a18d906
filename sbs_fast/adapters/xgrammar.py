"""Grammars of XGrammar, as constraints."""

from xgrammar import CompiledGrammar, GrammarMatcher

from .._grammar import Bitmask, Grammar
from ._refusals import went_past_the_end
from ._versions import require

require("xgrammar")

__all__ = ["constraint"]


def constraint(compiled_grammar: CompiledGrammar) -> Grammar:
    """Allow what the grammar allows. The search's `eos` must hold its tokenizer's stop tokens."""
    if not isinstance(compiled_grammar, CompiledGrammar):
        raise TypeError(
            "compiled_grammar must be what an xgrammar.GrammarCompiler returns, "
            f"not {type(compiled_grammar).__name__}"
        )
    return _Matcher(GrammarMatcher(compiled_grammar), compiled_grammar.tokenizer_info.vocab_size)


class _Matcher:
    __slots__ = ("_matcher", "vocab_size")

    def __init__(self, matcher: GrammarMatcher, vocab_size: int) -> None:
        self._matcher = matcher
        self.vocab_size = vocab_size

    def fork(self) -> "_Matcher":
        return _Matcher(self._matcher.fork(), self.vocab_size)

    def accept(self, token: int, /) -> None:
        if not self._matcher.accept_token(token):
            raise RuntimeError(f"xgrammar refused token {token}, which its bitmask had allowed")
        if self._matcher.is_terminated():
            raise went_past_the_end(token)

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        self._matcher.fill_next_token_bitmask(bitmask)
