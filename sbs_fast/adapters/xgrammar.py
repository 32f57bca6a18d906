"""Grammars of XGrammar, as constraints."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from xgrammar import CompiledGrammar, GrammarMatcher, TokenizerInfo, VocabType

from .._base._versions import require
from .._constraints._grammar import Bitmask, Grammar
from . import _tokenizer_json
from ._refusals import went_past_the_end
from ._tokenizer_json import BYTE_SPACE, PIECE_SPACE

require("xgrammar")

__all__ = ["constraint", "read_tokenizer"]


def read_tokenizer(tokenizer: Any, eos: int | Iterable[int] | None = None) -> TokenizerInfo:
    """Return what an `xgrammar.GrammarCompiler` needs to know about a tokenizer.

    Unlike `TokenizerInfo.from_huggingface`, it reads T5's spaces, and it keeps special tokens
    such as `<pad>` from passing as text.

    Args:
        tokenizer: A tokenizer of transformers, a `tokenizers.Tokenizer`, or the path of a
            `tokenizer.json` or its folder.
        eos: The model's end token, or several. By default it is the tokenizer's `eos_token_id`.

    Example:
        compiler = xgrammar.GrammarCompiler(read_tokenizer(tokenizer))
        grammar = constraint(compiler.compile_regex("[0-9]{4}"))
    """
    if hasattr(tokenizer, "all_special_ids") and not hasattr(tokenizer, "backend_tokenizer"):
        vocabulary, special = tokenizer.get_vocab(), set(tokenizer.all_special_ids)
    else:
        described = _tokenizer_json.read(tokenizer)
        vocabulary = _tokenizer_json.vocabulary(described)
        special = {added["id"] for added in described["added_tokens"] if added["special"]}
    names = [""] * (max(vocabulary.values()) + 1)  # xgrammar reads no text in a nameless token
    end = _tokenizer_json.end_token(tokenizer, eos, len(names))
    for name, token in vocabulary.items():
        if token != end and token not in special:
            names[token] = name
    has_pieces = _tokenizer_json.space_mark(vocabulary) == PIECE_SPACE
    kind = VocabType.BYTE_FALLBACK if has_pieces else VocabType.BYTE_LEVEL
    return TokenizerInfo(names, kind, stop_token_ids=[end], add_prefix_space=has_pieces)


def constraint(compiled_grammar: CompiledGrammar) -> Grammar:
    """Allow what the grammar allows. The search's `eos` must hold its tokenizer's stop tokens."""
    if not isinstance(compiled_grammar, CompiledGrammar):
        raise TypeError(
            "compiled_grammar must be what an xgrammar.GrammarCompiler returns, "
            f"not {type(compiled_grammar).__name__}"
        )
    info = compiled_grammar.tokenizer_info
    _check_spaces(info)
    end_tokens = tuple(token for token in info.stop_token_ids if token < info.vocab_size)
    return _Matcher(GrammarMatcher(compiled_grammar), info.vocab_size, end_tokens)


def _check_spaces(info: TokenizerInfo) -> None:
    if info.vocab_type != VocabType.RAW:
        return
    texts = info.decoded_vocab
    for mark in PIECE_SPACE, BYTE_SPACE:
        # A mark that starts more tokens than a space does is no ordinary letter.
        starts = mark.encode()
        marked = sum(text.startswith(starts) and text != starts for text in texts)
        if marked > sum(text.startswith(b" ") for text in texts):
            raise ValueError(
                f"this grammar's TokenizerInfo reads {mark!r} as a letter, where the tokenizer "
                "means a space; make it with sbs_fast.adapters.xgrammar.read_tokenizer(tokenizer)"
            )


class _Matcher:
    __slots__ = ("_matcher", "end_tokens", "vocab_size")

    def __init__(
        self, matcher: GrammarMatcher, vocab_size: int, end_tokens: tuple[int, ...]
    ) -> None:
        self._matcher = matcher
        self.vocab_size = vocab_size
        self.end_tokens = end_tokens

    def fork(self) -> "_Matcher":
        return _Matcher(self._matcher.fork(), self.vocab_size, self.end_tokens)

    def accept(self, token: int, /) -> None:
        if not self._matcher.accept_token(token):
            raise RuntimeError(f"xgrammar refused token {token}, which its bitmask had allowed")
        if self._matcher.is_terminated():
            raise went_past_the_end(token)

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        self._matcher.fill_next_token_bitmask(bitmask)
        for token in self.end_tokens:
            word, bit = divmod(token, 32)
            if bitmask[word] >> bit & 1 and not self._may_end_with(token):
                bitmask.view(np.uint32)[word] ^= 1 << bit

    def _may_end_with(self, token: int) -> bool:
        """Newer releases allow a stop token wherever the grammar spells its name."""
        if not hasattr(self._matcher, "is_completed") or self._matcher.is_completed():
            return True
        after = self._matcher.fork()
        return bool(after.accept_token(token) and after.is_completed())
