"""Grammars of llguidance, as constraints."""

import json
import warnings
from collections.abc import Iterable
from typing import Any

from llguidance import LLMatcher, LLTokenizer

from .._base import _checks
from .._base._versions import require
from .._constraints._grammar import Grammar
from . import _tokenizer_json
from ._llguidance_matchers import Source
from ._tokenizer_json import PIECE_SPACE

require("llguidance")

__all__ = ["constraint", "read_tokenizer"]

# llguidance encodes forced text from the middle of a sequence, so no space may come or go. It
# also knows SentencePiece only by this decoder.
_PIECES = {
    "normalizer": None,
    "pre_tokenizer": {
        "type": "Metaspace",
        "replacement": PIECE_SPACE,
        "prepend_scheme": "never",
        "split": False,
    },
    "decoder": {
        "type": "Sequence",
        "decoders": [
            {"type": "Replace", "pattern": {"String": PIECE_SPACE}, "content": " "},
            {"type": "ByteFallback"},
        ],
    },
}


def read_tokenizer(tokenizer: Any, eos: int | Iterable[int] | None = None) -> LLTokenizer:
    """Return llguidance's form of a tokenizer. Keep it, since it is slow to make.

    Unlike `llguidance.hf.from_tokenizer`, it takes T5's tokenizer, and needs no transformers.

    Args:
        tokenizer: A fast tokenizer of transformers, a `tokenizers.Tokenizer`, or the path of a
            `tokenizer.json` or its folder.
        eos: The model's end token, or several. By default it is the tokenizer's `eos_token_id`.
    """
    described = _tokenizer_json.read(tokenizer) | {"padding": None, "truncation": None}
    vocabulary = _tokenizer_json.vocabulary(described)
    end = _tokenizer_json.end_token(tokenizer, eos, max(vocabulary.values()) + 1)
    if _tokenizer_json.space_mark(vocabulary) == PIECE_SPACE:
        described |= _PIECES
    elif (splitter := described.get("pre_tokenizer")) and splitter.get("add_prefix_space"):
        splitter["add_prefix_space"] = False
    return LLTokenizer(json.dumps(described), eos_token=end)


def constraint(
    tokenizer: LLTokenizer | LLMatcher,
    grammar: str | None = None,
    *,
    prefix: Iterable[int] = (),
    limits: Any = None,
) -> Grammar:
    """Allow what a grammar allows, for any number of searches and from any thread.

    Args:
        tokenizer: What `read_tokenizer` returns, or any `LLTokenizer`. The search's `eos` must
            hold its end tokens. An `LLMatcher` in place of all the arguments is deprecated.
        grammar: Lark text, or what one of `LLMatcher.grammar_from_*` returns.
        prefix: Tokens that the grammar has read before the search starts.
        limits: An `llguidance.LLParserLimits`, for a grammar too large for the defaults.

    Example:
        grammar = constraint(read_tokenizer(tokenizer), LLMatcher.grammar_from_regex("[0-9]{4}"))
    """
    tokens = _checks.integers("prefix", prefix, 0, _checks.HIGHEST_TOKEN)
    if isinstance(tokenizer, LLMatcher):
        if grammar is not None or tokens or limits is not None:
            raise TypeError("grammar, prefix and limits go with an LLTokenizer, not an LLMatcher")
        warnings.warn(
            "an LLMatcher shares a limited lexer with all its copies, so after enough searches "
            "it and this constraint fail for good; call constraint(tokenizer, grammar) instead",
            FutureWarning,
            stacklevel=2,
        )
        return Source(tokenizer.deep_copy()).start()
    if not isinstance(tokenizer, LLTokenizer):
        raise TypeError(
            "tokenizer must be an llguidance.LLTokenizer, as read_tokenizer returns, "
            f"not {type(tokenizer).__name__}"
        )
    if not isinstance(grammar, str):
        raise TypeError(
            "grammar must be Lark text, or what one of LLMatcher.grammar_from_* returns, "
            f"not {type(grammar).__name__}"
        )

    def compiled() -> LLMatcher:
        matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
        if not matcher.is_error() and not all(map(matcher.consume_token, tokens)):
            raise ValueError(f"the grammar does not allow this prefix: {matcher.get_error()}")
        return matcher

    return Source(compiled(), compiled).start()
