"""The text of one request's tokens, with its stop strings."""

import codecs
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ._tokenizer import Tokenizer

# A token may spell nothing, so a stop string can span a few more tokens than it has bytes.
_SILENT_TOKENS = 8


class Speller:
    """Its methods take the tokens that the search has generated.

    Args:
        lead: What the first token spells before the text starts.
        kept: Tokens of the prefix, which the search did not generate.
        prefix: The text that every choice starts with. No stop string ends within it.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        eos: list[int],
        stop: list[str],
        lead: bytes,
        kept: Sequence[int] = (),
        prefix: str = "",
    ) -> None:
        self._tokenizer, self._eos, self._lead = tokenizer, set(eos), lead
        self._start = tokenizer.spell(kept)
        self._prefix_size = len(prefix.encode())
        self._stops = [each.encode() for each in stop]
        self._pattern = re.compile(b"|".join(map(re.escape, self._stops)) or b"(?!)")
        self._longest = max(map(len, self._stops), default=0)
        # Other special tokens spell nothing, so that a stop string could never match them.
        self._shown = {t for t, name in tokenizer.controls.items() if any(name in x for x in stop)}

    def text_of(self, tokens: Sequence[int]) -> tuple[str, bool]:
        """Return the text, and whether a stop string has cut it."""
        spelt = self._spell(tokens[:-1] if tokens and tokens[-1] in self._eos else tokens)
        found = self._pattern.search(spelt, self._prefix_size)
        return spelt[: found and found.start()].decode(errors="replace"), bool(found)

    def stops(self, candidates: NDArray[np.int64], inputs: object) -> list[bool]:
        """The `stop` of a search. An earlier match would have stopped a row already."""
        window = self._longest + _SILENT_TOKENS
        if candidates.shape[1] <= window + self._prefix_size:
            return [self.text_of(row)[1] for row in candidates.tolist()]
        spell, search = self._tokenizer.spell, self._pattern.search
        return [bool(search(spell(row, self._shown))) for row in candidates[:, -window:].tolist()]

    def settled_text(self, tokens: Sequence[int]) -> str:
        """Return the text that no later token can change or cut."""
        spelt = self._spell(tokens)
        starts = range(max(len(spelt) - self._longest, self._prefix_size), len(spelt))
        open_ends = (i for i in starts if any(each.startswith(spelt[i:]) for each in self._stops))
        end = next(open_ends, len(spelt))
        return codecs.getincrementaldecoder("utf-8")("replace").decode(spelt[:end])

    def _spell(self, tokens: Sequence[int]) -> bytes:
        return (self._start + self._tokenizer.spell(tokens, self._shown)).removeprefix(self._lead)
