"""Follows prefixes with llguidance's matchers, and replaces them when their lexer is full.

All copies of a matcher share one lexer, which gains states as they explore. At its limit it fails
for good, in every copy. Only compiling the grammar again gives a new lexer.
"""

from collections.abc import Callable, Iterator

import numpy as np
from llguidance import LLMatcher

from .._constraints._grammar import Bitmask
from ._refusals import went_past_the_end

_NOTHING_ALLOWED = "NoExtensionBias"  # llguidance reports a dead end as this error
_LONGEST_MESSAGE = 500  # its errors quote the whole grammar


class Lexer:
    """One compilation of a grammar: a matcher at the start, which is only ever copied."""

    def __init__(self, root: LLMatcher) -> None:
        self.root = root
        self._probe: int | None = None
        if root.is_error():
            raise ValueError(f"llguidance refuses this grammar: {_error_of(root)}")
        self.vocab_size = len(root.deep_copy().compute_logit_bias())  # it tells in no other way
        self.end_tokens = _end_tokens(root)
        first = root.deep_copy()
        bitmask = self.allowed(first)
        if bitmask is None:
            raise ValueError(f"llguidance refuses this grammar: {_error_of(first)}")
        texts = (token for token in _tokens_in(bitmask) if token not in self.end_tokens)
        self._probe = next((t for t in texts if root.deep_copy().consume_token(t)), None)

    def allowed(self, matcher: LLMatcher) -> bytes | None:
        """Return the bitmask of a copy of the root, or None if llguidance has failed."""
        bitmask = matcher.compute_bitmask()
        if matcher.is_error():
            if not matcher.get_error().startswith(_NOTHING_ALLOWED):
                return None
            bitmask = bytes(len(bitmask))
        else:
            bitmask = self._corrected(matcher, bitmask)
        return None if self.is_full() else bitmask

    def is_full(self) -> bool:
        """llguidance does not check its lexer on forcing a token, only on consuming one."""
        return self._probe is not None and not self.root.deep_copy().consume_token(self._probe)

    def _corrected(self, matcher: LLMatcher, bitmask: bytes) -> bytes:
        """Undo the effects of special tokens that llguidance has taken for text.

        It trusts the tokenizer's spelling of forced text, even where that is `<unk>` or `</s>`.
        """
        bits = given = int.from_bytes(bitmask, "little")
        for token in self.end_tokens:
            if bits >> token & 1 and not _may_end_with(matcher, token):
                bits ^= 1 << token
        last = bits.bit_length() - 1
        if bits.bit_count() == 1 and last not in self.end_tokens:
            bits *= matcher.validate_tokens([last])
        if bits or self.is_full():
            return bitmask if bits == given else bits.to_bytes(len(bitmask), "little")
        valid = np.array([matcher.validate_tokens([t]) for t in range(self.vocab_size)], bool)
        valid[list(self.end_tokens)] = matcher.is_accepting()
        return np.packbits(valid, bitorder="little").tobytes().ljust(len(bitmask), b"\0")


class Source:
    """Holds the newest lexer of a grammar. Threads that race to replace it each get a good one."""

    def __init__(self, root: LLMatcher, compiled: Callable[[], LLMatcher] | None = None) -> None:
        self.lexer = Lexer(root)
        self._compiled = compiled

    def start(self) -> "Matcher":
        return Matcher(self, self.lexer, self.lexer.root.deep_copy(), ())

    def recover(
        self, failed: Lexer, matcher: LLMatcher, prefix: tuple[int, ...]
    ) -> tuple[Lexer, LLMatcher, bytes]:
        """Return a lexer that works, a matcher of it after the prefix, and that one's bitmask."""
        for lexer, warms_up in self._replacements(failed):
            matcher = lexer.root.deep_copy()
            for token in prefix:
                if warms_up:
                    matcher.compute_bitmask()
                matcher.consume_token(token)
            if (bitmask := lexer.allowed(matcher)) is not None:
                self.lexer = lexer
                return lexer, matcher, bitmask
        advice = "raise its limits" if self._compiled else "use constraint(tokenizer, grammar)"
        raise RuntimeError(f"llguidance failed; {advice}: {_error_of(matcher)}")

    def _replacements(self, failed: Lexer) -> Iterator[tuple[Lexer, bool]]:
        if (newest := self.lexer) is not failed:
            yield newest, False
        if self._compiled:
            yield Lexer(self._compiled()), False
            # Each bitmask has a budget of work, which may only suffice after the earlier ones.
            yield Lexer(self._compiled()), True


class Matcher:
    """A `Grammar` that remembers its prefix, so that it can move to another lexer."""

    __slots__ = ("_lexer", "_matcher", "_prefix", "_source")

    def __init__(
        self, source: Source, lexer: Lexer, matcher: LLMatcher, prefix: tuple[int, ...]
    ) -> None:
        self._source = source
        self._lexer = lexer
        self._matcher = matcher
        self._prefix = prefix

    @property
    def vocab_size(self) -> int:
        return self._lexer.vocab_size

    @property
    def end_tokens(self) -> tuple[int, ...]:
        return self._lexer.end_tokens

    def fork(self) -> "Matcher":
        if not self._prefix:
            return self._source.start()
        return Matcher(self._source, self._lexer, self._matcher.deep_copy(), self._prefix)

    def accept(self, token: int, /) -> None:
        if token in self.end_tokens and self._matcher.is_accepting():
            raise went_past_the_end(token)
        self._prefix += (token,)
        self._matcher.consume_token(token)  # a failure lasts, so fill_bitmask deals with it

    def fill_bitmask(self, bitmask: Bitmask, /) -> None:
        allowed = self._lexer.allowed(self._matcher)
        if allowed is None:
            recovered = self._source.recover(self._lexer, self._matcher, self._prefix)
            self._lexer, self._matcher, allowed = recovered
        bitmask[:] = np.frombuffer(allowed, np.int32, len(bitmask))


def _may_end_with(matcher: LLMatcher, token: int) -> bool:
    """A grammar may also name its end token, as the last thing that it asks for."""
    if matcher.is_accepting():
        return True
    after = matcher.deep_copy()
    return after.consume_token(token) and after.is_accepting()


def _end_tokens(root: LLMatcher) -> tuple[int, ...]:
    """A matcher that has failed allows just these, and a rollback past the start fails quietly."""
    failed = root.deep_copy()
    failed.rollback(2**31)
    return tuple(_tokens_in(failed.compute_bitmask()))


def _tokens_in(bitmask: bytes) -> list[int]:
    bits = np.unpackbits(np.frombuffer(bitmask, np.uint8), bitorder="little")
    tokens: list[int] = np.flatnonzero(bits).tolist()
    return tokens


def _error_of(matcher: LLMatcher) -> str:
    return (matcher.get_error() or "its lexer has too many states")[:_LONGEST_MESSAGE]
