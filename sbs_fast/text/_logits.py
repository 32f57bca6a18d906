"""The settings that a search has no option for, as a hook on its logits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import Beams, greedy_search
from ._tokenizer import Tokenizer

Logits = NDArray[np.float32]


@dataclass
class LogitRules:
    """It is false if it has nothing to do.

    Attributes:
        context: The tokens before the search's, in which a phrase may start.
        forced: The only tokens that are allowed at some depths.
        bans: Tokens that are banned at some depths.
        biases: What is added to the last token of each phrase, once the others have come.
        owed: The bytes that the first tokens must spell.
        normalizes: Whether to take the log-softmax before banning, so that no other token gains.
    """

    tokenizer: Tokenizer
    context: list[int]
    forced: dict[int, list[int]] = field(default_factory=dict)
    bans: list[tuple[range, list[int]]] = field(default_factory=list)
    biases: dict[tuple[int, ...], float] = field(default_factory=dict)
    owed: bytes = b""
    normalizes: bool = False

    def __bool__(self) -> bool:
        return bool(self.forced or self.bans or self.biases or self.owed)

    def __call__(self, beams: Beams, logits: Logits) -> Logits:
        if only := self.forced.get(beams.depth):
            logits[:] = -np.inf
            logits[:, only] = 0
            return logits
        if beams.depth < len(self.owed):
            self._spell_what_is_owed(beams, logits)
        if self.normalizes:
            best = greedy_search(lambda _: logits, max_length=1, batch=len(logits), threads=1)
            highest = np.take_along_axis(logits, best.tokens[:, 0], axis=1)
            logits -= (highest - best.log_probs).astype(logits.dtype)
        for depths, tokens in self.bans:
            if beams.depth in depths:
                logits[:, tokens] = -np.inf
        for (*start, last), amount in self.biases.items():
            logits[self._rows_after(beams, start), last] += amount
        return logits

    def _rows_after(self, beams: Beams, start: list[int]) -> Any:
        generated = min(len(start), beams.depth)
        earlier = len(start) - generated
        if earlier and self.context[-earlier:] != start[:earlier]:
            return slice(0)
        return (
            (beams.tokens[:, -generated:] == start[earlier:]).all(axis=1)
            if generated
            else slice(None)
        )

    def _spell_what_is_owed(self, beams: Beams, logits: Logits) -> None:
        for row, tokens in zip(logits, beams.tokens.tolist(), strict=True):
            if left := self.owed[len(self.tokenizer.spell(tokens)) :]:
                allowed = [each for each in self.tokenizer.tokens_toward(left) if each < len(row)]
                values = row[allowed]
                row[:] = -np.inf
                row[allowed] = values
