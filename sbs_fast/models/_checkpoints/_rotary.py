"""The frequencies of a rotary embedding, under each way to stretch it over a longer context."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._blueprint import Array
from ._settings import refusal

Parameters = dict[str, Any]  # each function takes out those that it uses


class Rotary(NamedTuple):
    """`scale` multiplies the numbers that turn, and `positions` is how far it may be used."""

    frequencies: Array
    positions: int
    scale: float = 1.0


def rotary(
    given: Mapping[str, Any], head_size: int, positions: int, may_be_partial: bool
) -> Rotary:
    parameters = dict(given)
    kind, base = parameters.pop("rope_type"), parameters.pop("rope_theta")
    # The others change their frequencies with the length, which would leave cached keys stale.
    if kind not in _STRETCHES:
        raise refusal("rope_type", kind)
    share = parameters.pop("partial_rotary_factor", None) or 1
    if share != 1 and not may_be_partial:
        raise refusal("partial_rotary_factor", share)
    size = int(head_size * share)
    # Rounded where transformers rounds, since a far position magnifies the last bit.
    exponents = np.arange(0, size, 2, dtype=np.float32) / size
    plain = Rotary(1 / (base ** exponents.astype(float)).astype(np.float32), positions)
    frequencies, positions, scale = _STRETCHES[kind](plain, parameters, base)
    for key in parameters.keys() - {"type", "finetuned", "original_max_position_embeddings"}:
        raise refusal(f"rope_parameters[{key!r}]", parameters[key])
    return Rotary(frequencies.astype(np.float32), int(positions), float(scale))


def _linear(plain: Rotary, parameters: Parameters, base: float) -> Rotary:
    factor = parameters.pop("factor")
    return Rotary(plain.frequencies / factor, plain.positions * max(factor, 1))


def _blend(plain: Rotary, factor: float, kept: Array) -> Array:
    """Slow each frequency by `factor`, except for the share of it that is `kept`."""
    kept = kept.clip(0, 1)
    blended: Array = plain.frequencies * (kept + (1 - kept) / factor)
    return blended


def _llama3(plain: Rotary, parameters: Parameters, base: float) -> Rotary:
    fewest, most = parameters.pop("low_freq_factor"), parameters.pop("high_freq_factor")
    turns = parameters["original_max_position_embeddings"] * plain.frequencies / math.tau
    kept = (turns - fewest) / max(most - fewest, 1e-9)
    return Rotary(_blend(plain, parameters.pop("factor"), kept), plain.positions)


def _yarn(plain: Rotary, parameters: Parameters, base: float) -> Rotary:
    """arXiv:2309.00071"""
    trained, pairs = parameters["original_max_position_embeddings"], len(plain.frequencies)
    factor = parameters.pop("factor") or plain.positions / trained
    turns = parameters.pop("beta_fast", None) or 32, parameters.pop("beta_slow", None) or 1
    # The pairs that turn so many times within the trained length.
    first, last = (pairs * math.log(trained / (math.tau * each), base) for each in turns)
    if parameters.pop("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - (np.arange(pairs) - first) / (last - first or 1e-3)

    growth = 0.1 * math.log(max(factor, 1))
    above, below = parameters.pop("mscale", None), parameters.pop("mscale_all_dim", None)
    usual = (1 + growth * above) / (1 + growth * below) if above and below else 1 + growth
    scale = parameters.pop("attention_factor", None) or usual
    return Rotary(_blend(plain, factor, kept), max(plain.positions, trained * factor), scale)


def _longrope(plain: Rotary, parameters: Parameters, base: float) -> Rotary:
    """arXiv:2402.13753. Past the trained length every frequency changes, so it ends there."""
    trained = parameters["original_max_position_embeddings"]
    factor = parameters.pop("factor", None) or plain.positions / trained
    usual = math.sqrt(1 + math.log(max(factor, 1), trained))
    del parameters["long_factor"]
    slowed = plain.frequencies / np.array(parameters.pop("short_factor"))
    return Rotary(slowed, trained, parameters.pop("attention_factor", None) or usual)


_STRETCHES: dict[str, Callable[[Rotary, Parameters, float], Rotary]] = {
    "default": lambda plain, parameters, base: plain,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
