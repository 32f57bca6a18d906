"""Finds the work of transformers' logits processors that the search can do itself."""

import math
from typing import Any

import transformers as hf


def take_native_options(
    processors: list[Any], eos: list[int], prompt_length: int, samples: bool, logits_tie: bool
) -> dict[str, Any]:
    """Pop the last processors if the search does their work itself, and return its options.

    The search applies min_length, temperature, top_k, top_p and min_p in that order, without
    sorting or copying a row. Its top_p keeps all that tie at the cut, and transformers' does not.
    """

    def last(kind: type) -> Any:
        return processors[-1] if processors and type(processors[-1]) is kind else None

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


def applied_temperature(processors: list[Any]) -> float:
    kind = hf.TemperatureLogitsWarper
    return math.prod(each.temperature for each in processors if type(each) is kind)
