"""Grammars of llguidance, as constraints."""

import numpy as np
from llguidance import LLMatcher

from .._grammar import Bitmask, Grammar
from ._refusals import went_past_the_end
from ._versions import require

require("llguidance")

__all__ = ["constraint"]


def constraint(matcher: LLMatcher) -> Grammar:
    """Allow what the matcher allows from where it stands. It is copied, and never changed.

    The search's `eos` must hold the end tokens of the matcher's tokenizer.
    """
    if not isinstance(matcher, LLMatcher):
        raise TypeError(f"matcher must be an llguidance.LLMatcher, not {type(matcher).__name__}")
    own = matcher.deep_copy()
    vocab_size = len(own.compute_logit_bias())  # it tells its size in no other way
    if own.is_error():
        raise ValueError(f"llguidance refuses this grammar: {own.get_error()}")
    return _Matcher(own, vocab_size)


class _Matcher:
    __slots__ = ("_matcher", "vocab_size")

    def __init__(self, matcher: LLMatcher, vocab_size: int) -> None:
        self._matcher = matcher
        self.vocab_size = vocab_size

    def fork(self) -> "_Matcher":
        return _Matcher(self._matcher.deep_copy(), self.vocab_size)

    def accept(self, token: int, /) -> None:
        matcher = self._matcher
        was_complete = matcher.is_stopped()
        if not matcher.consume_token(token):
            raise self._failure()
        if was_complete or matcher.stop_reason() == "EndOfSentence":
            raise went_past_the_end(token)

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        bitmask[:] = np.frombuffer(self._matcher.compute_bitmask(), np.int32, len(bitmask))
        if self._matcher.is_error():  # it would allow the end token, and so an invalid sequence
            raise self._failure()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"llguidance failed: {self._matcher.get_error()}")
