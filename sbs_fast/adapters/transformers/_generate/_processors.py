"""Finds the work of transformers' logits processors that the search can do itself."""

import math
from functools import partial
from typing import Any

import numpy as np
import transformers as hf
from torch import Tensor

from ...._constraints._penalties import Penalties

# Beyond it an amount may be meant as a mask, which the search would take for a score.
_LARGEST = 1e4


def take_native_options(
    processors: list[Any], eos: list[int], prompt_length: int, samples: bool, logits_tie: bool
) -> dict[str, Any]:
    """Pop the last processors if the search does their work itself, and return its options.

    The search applies min_length, temperature, top_k, top_p and min_p in that order, without
    sorting or copying a row. Its top_p keeps all that tie at the cut, and transformers' does not.
    """
    last = partial(_last, processors)
    options: dict[str, Any] = {}
    if samples:
        if last(hf.LogitNormalization):
            processors.pop()
        for name, kind in (
            ("min_p", hf.MinPLogitsWarper),
            ("top_p", hf.TopPLogitsWarper),
            ("top_k", hf.TopKLogitsWarper),
        ):
            cut = last(kind)
            if cut and cut.filter_value == -math.inf and cut.min_tokens_to_keep == 1:
                if name == "top_p" and (logits_tie or cut.top_p == 0):
                    break
                options[name] = getattr(processors.pop(), name)
        if last(hf.TemperatureLogitsWarper):
            options["temperature"] = processors.pop().temperature
    while floor := last(hf.MinNewTokensLengthLogitsProcessor) or last(hf.MinLengthLogitsProcessor):
        if set(floor.eos_token_id.reshape(-1).tolist()) != set(eos):
            break
        if isinstance(processors.pop(), hf.MinLengthLogitsProcessor):
            total = floor.min_length
        else:
            total = floor.prompt_length_to_skip + floor.min_new_tokens
        options["min_length"] = max(options.get("min_length", 0), total - prompt_length)
    return options


def take_penalties(processors: list[Any], prompts: Tensor) -> Penalties | None:
    """Pop the last processors if `Penalties` does their work. It does so in transformers' order."""
    if applied_temperature(processors) != 1:  # which the step undoes, and so would scale a bias
        return None
    count, tokens = len(processors), prompts.cpu().numpy()
    options: dict[str, Any] = {}
    bans = _take_bias(processors, hf.NoBadWordsLogitsProcessor)
    if _last(processors, hf.NoRepeatNGramLogitsProcessor):
        options["no_repeat_ngram"] = processors.pop().ngram_size
    repetition = _last(processors, hf.RepetitionPenaltyLogitsProcessor)
    if repetition and 1 / _LARGEST <= repetition.penalty <= _LARGEST:
        ignored = repetition.prompt_ignore_length
        ignored = np.ravel(ignored.cpu() if isinstance(ignored, Tensor) else ignored or 0)
        # It leaves out a prompt's padding, which the n-grams count.
        if ignored.max() <= (0 if options else tokens.shape[1]):
            options["repetition"] = processors.pop().penalty
            ignored = ignored[:: max(len(ignored) // len(tokens), 1), None]
            tokens = np.where(np.arange(tokens.shape[1]) < ignored, -1, tokens)
    bias = _take_bias(processors, hf.SequenceBiasLogitsProcessor) | bans
    if len(processors) == count:
        return None
    return Penalties(tokens if options else None, bias=bias, **options)


def _take_bias(processors: list[Any], kind: type) -> dict[int, float]:
    biased = _last(processors, kind)
    if biased and all(
        len(tokens) == 1 and (abs(amount) <= _LARGEST or amount == -math.inf)
        for tokens, amount in biased.sequence_bias.items()
    ):
        return {token: amount for (token,), amount in processors.pop().sequence_bias.items()}
    return {}


def _last(processors: list[Any], kind: type) -> Any:
    return processors[-1] if processors and type(processors[-1]) is kind else None


def applied_temperature(processors: list[Any]) -> float:
    kind = hf.TemperatureLogitsWarper
    return math.prod(each.temperature for each in processors if type(each) is kind)
