"""Turns text into tokens and back, from the files that transformers saves."""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import tokenizers

from . import _pieces

# Byte-level BPE writes a printable byte as itself, and numbers the others from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_UNWRITABLE = "\ufffd"


class Tokenizer:
    """Text is put together from each token's bytes, so no later token changes an earlier one's.

    Attributes:
        backend: The tokenizer of the `tokenizers` package. For SentencePiece files it only decodes.
        controls: The name of each special token.
        starts_with_space: Whether a text's first token has a space that is no part of the text.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.config: dict[str, Any] = json.loads(files.get("tokenizer_config.json", b"{}"))
        self._pieces = None
        if "tokenizer.json" in files:
            self.backend = _from_json(files["tokenizer.json"])
        else:
            self._pieces = _pieces.SentencePieces(files, self.config)
            self.backend = self._pieces.backend
        self.backend.no_truncation()  # a tokenizer.json can keep these from its last use
        self.backend.no_padding()
        added = self.backend.get_added_tokens_decoder()
        self.controls = {token: each.content for token, each in added.items() if each.special}
        self.unknown = self.backend.token_to_id("<unk>")
        self._bytes: dict[int, bytes] = {}
        tokens = self.encode("a")
        self._anchor = tokens[-1]
        self.starts_with_space = (self.spell(tokens), self.backend.decode(tokens)) == (b" a", "a")

    def encode(self, text: str, *, as_input: bool = False) -> list[int]:
        """Only `as_input` does it get the special tokens that the model expects around an input."""
        check_text(text)
        if self._pieces:
            return self._pieces.encode(text, as_input)
        return list(self.backend.encode(text, add_special_tokens=as_input).ids)

    def bytes_of(self, token: int) -> bytes:
        """A special token has none, and neither has one that only the model knows."""
        if (known := self._bytes.get(token)) is None:
            known = self._bytes[token] = self._read_bytes(token)
        return known

    def spell(self, tokens: Iterable[int], shown: Collection[int] = ()) -> bytes:
        """The special tokens that are `shown` are spelt by their names."""
        return b"".join(
            self.controls[t].encode() if t in shown else self.bytes_of(t) for t in tokens
        )

    def tokens_toward(self, wanted: bytes) -> list[int]:
        """Return the tokens that spell a start of these bytes, or all of them and more."""
        spellings, tokens = self._sorted_spellings
        ranges = [(wanted[:end], wanted[:end] + b"\0") for end in range(1, len(wanted))]
        ranges.append((wanted, wanted + b"\xff" * 8))
        places = [slice(*(bisect_left(spellings, end) for end in ends)) for ends in ranges]
        return [token for place in places for token in tokens[place] if token != self.unknown]

    @cached_property
    def _sorted_spellings(self) -> tuple[list[bytes], list[int]]:
        tokens = sorted(self.backend.get_vocab().values(), key=self.bytes_of)
        return list(map(self.bytes_of, tokens)), tokens

    def _read_bytes(self, token: int) -> bytes:
        if token == self.unknown:
            return _UNWRITABLE.encode()
        if token in self.controls or (name := self.backend.id_to_token(token)) is None:
            return b""
        # After another token, since a decoder may drop the first one's space.
        before = self.backend.decode([self._anchor])
        text = self.backend.decode([self._anchor, token])[len(before) :]
        if _UNWRITABLE not in text or _UNWRITABLE in name:
            return str(text).encode()
        if found := re.fullmatch("<0x(..)>", name):  # it is part of a character
            return bytes.fromhex(found[1])
        return bytes(map(_BYTE_OF.__getitem__, name))


def check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"the text is not valid Unicode: {error}") from None


def _from_json(described: bytes) -> Any:
    try:
        return tokenizers.Tokenizer.from_buffer(described)
    except Exception as error:  # it raises nothing narrower
        raise ValueError(f"the model's tokenizer.json is damaged: {error}") from error
