"""What a `TextModel` gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import Scores

Finish: TypeAlias = Literal["stop", "length", "timeout"]
Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Choice:
    """One answer.

    Attributes:
        text: Without the prompt, special tokens or a stop string. U+FFFD marks what the model could
            not write.
        tokens: Those that follow the prompt, with any end token or stop string.
        finish: "stop" if the model or a stop string ended it, and else "length" or "timeout".
        token_log_probs: With `logprobs`, the model's own log-probability of each token.
        alternatives: With `logprobs=m`, the m likeliest (token, log-probability) in each place.
    """

    text: str
    tokens: list[int] = field(repr=False)
    finish: Finish
    token_log_probs: list[float] | None = field(default=None, repr=False)
    alternatives: list[list[tuple[int, float]]] | None = field(default=None, repr=False)


class Generation(Sequence[Choice]):
    """The choices for one prompt, in the order drawn or best first.

    Attributes:
        prompt_tokens: What the model has read. For an encoder-decoder that is the source.
    """

    def __init__(
        self, choices: list[Choice], prompt_tokens: list[int], weights: Floats | None = None
    ) -> None:
        self._choices, self._weights = choices, weights
        self.prompt_tokens = prompt_tokens

    def __len__(self) -> int:
        return len(self._choices)

    def __getitem__(self, index: Any) -> Any:
        return self._choices[index]

    def __repr__(self) -> str:
        return f"Generation({self.texts!r})"

    @property
    def texts(self) -> list[str]:
        """The text of each choice."""
        return [choice.text for choice in self._choices]

    @property
    def weights(self) -> Floats:
        """The importance weight of each choice, for a vote or a sum."""
        if self._weights is None:
            raise ValueError('only choices that were sampled with distinct="tokens" have weights')
        return self._weights.copy()


def with_scores(generation: Generation, scores: list[Scores]) -> Generation:
    def scored(choice: Choice, own: Scores) -> Choice:
        places = zip(own.top_tokens.tolist(), own.top_log_probs.tolist(), strict=True)
        alternatives = [list(zip(*place, strict=True)) for place in places]
        return replace(choice, token_log_probs=own.log_probs.tolist(), alternatives=alternatives)

    choices = list(map(scored, generation, scores))
    return Generation(choices, generation.prompt_tokens, generation._weights)
