"""Biases, and penalties on repetition."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _core
from .._base import _checks, _sequences
from .._base._sequences import Flat

_LARGEST_BIAS = 1e30  # with these limits no float32 overflows
_LONGEST_PROMPT = 10**7
_NO_PROMPTS: dict[str, Any] = {
    "prompt_tokens": np.empty(0, np.uint32),
    "prompt_starts": np.empty(0, np.int64),
}


class Penalties:
    """Changes to each step's scores, to pass as `penalties=`. They apply in the order below.

    Sampling and greedy search change the logits, before the temperature. Beam search changes the
    log-probabilities, and does not renormalise them.

    Args:
        prompts: For each input, the tokens that `repetition` and `no_repeat_ngram` count as used
            already. A -1 is padding.
        bias: Maps tokens to what is added to them; -inf bans a token.
        repetition: Divides a used token's positive score, and multiplies its negative one.
        presence: Is subtracted from each token that has been generated.
        frequency: Is subtracted for each time that it has.
        no_repeat_ngram: Bans what would repeat this many tokens in a row; 0 for nothing.
    """

    def __init__(
        self,
        prompts: Any = None,
        *,
        repetition: float = 1.0,
        no_repeat_ngram: int = 0,
        bias: Mapping[int, float] | None = None,
        presence: float = 0.0,
        frequency: float = 0.0,
    ) -> None:
        self._prompts = None if prompts is None else _checked_prompts(prompts)
        self._bias = {} if bias is None else _checked_bias(bias)
        self._amounts: dict[str, Any] = {
            "repetition": _checks.real("repetition", repetition, 1e-6, 1e6, "from 1e-6 to 1e6"),
            "no_repeat_ngram": _checks.integer(
                "no_repeat_ngram", no_repeat_ngram, 0, _checks.MAX_LENGTH
            ),
            "presence": _amount("presence", presence),
            "frequency": _amount("frequency", frequency),
        }

    def __repr__(self) -> str:
        prompts = 0 if self._prompts is None else len(self._prompts.lengths)
        amounts = ", ".join(f"{name}={value}" for name, value in self._amounts.items())
        return f"Penalties({prompts} prompts, {len(self._bias)} biases, {amounts})"


def for_core(penalties: object, inputs: int) -> _core.Penalties:
    """Check a search's `penalties`, and return what the core takes for them."""
    if not isinstance(penalties, Penalties):
        raise TypeError(
            f"penalties must be one Penalties, which holds each input's prompt, "
            f"not {type(penalties).__name__}"
        )
    prompts = penalties._prompts
    if prompts is not None and (count := len(prompts.starts) - 1) != inputs:
        raise ValueError(f"penalties has {count} prompts, but the search has {inputs} inputs")
    return _core.Penalties(**_NO_PROMPTS | to_arrays(penalties))


def to_arrays(penalties: Penalties | None) -> dict[str, Any]:
    if penalties is None:
        return {}
    bias, prompts = penalties._bias, penalties._prompts
    arrays = penalties._amounts | {
        "biased_tokens": np.fromiter(bias, np.uint32, len(bias)),
        "biases": np.fromiter(bias.values(), float, len(bias)),
    }
    if prompts is not None:
        arrays |= {"prompt_tokens": prompts.tokens, "prompt_starts": prompts.starts}
    return arrays


def from_arrays(arrays: dict[str, Any]) -> Penalties:
    prompts = None
    if "prompt_starts" in arrays:
        tokens, starts = arrays.pop("prompt_tokens"), arrays.pop("prompt_starts")
        prompts = [tokens[start:end] for start, end in pairwise(starts)]
    bias = dict(zip(arrays.pop("biased_tokens"), arrays.pop("biases"), strict=True))
    return Penalties(prompts, bias=bias, **{name: each.item() for name, each in arrays.items()})


def _checked_prompts(prompts: Any) -> Flat:
    try:
        flat = _sequences.flatten("prompts", prompts)
    except TypeError as error:
        raise TypeError(
            "prompts must hold a list of tokens for each input, such as [tokens] for one"
        ) from error
    _checks.integer("the length of a prompt", flat.lengths.max(initial=0), 0, _LONGEST_PROMPT)
    return _sequences.checked("prompts", flat, may_pad_start=True)


def _checked_bias(bias: Any) -> dict[int, float]:
    if not isinstance(bias, Mapping):
        raise TypeError(f"bias must map tokens to amounts, not be a {type(bias).__name__}")
    tokens = [_checks.integer("each token of bias", key, 0, _checks.HIGHEST_TOKEN) for key in bias]
    amounts = [
        _checks.real("each amount of bias", amount, -math.inf, _LARGEST_BIAS, "at most 1e30")
        for amount in bias.values()
    ]
    return dict(sorted(zip(tokens, amounts, strict=True)))


def _amount(name: str, value: Any) -> float:
    return _checks.real(name, value, -1e20, 1e20, "from -1e20 to 1e20")
