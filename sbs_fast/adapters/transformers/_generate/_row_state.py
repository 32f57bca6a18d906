"""Refuses logits processors and stopping criteria that keep state by row.

A search moves sequences between rows, so such state would be applied to the wrong sequence. To
expose it, a copy of the processor is called with each input's rows rotated, and must agree.
"""

import pickle
import random
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import Tensor

from ._near_copy import NearCopy

# Their state is too large or too well hidden to copy.
_STATEFUL = {
    hf.UnbatchedClassifierFreeGuidanceLogitsProcessor: "guidance_scale",
    hf.SynthIDTextWatermarkLogitsProcessor: "a SynthID watermarking_config",
}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def refuse_known_stateful(processors: list[Any], width: int) -> None:
    for processor in processors:
        for kind, option in _STATEFUL.items():
            if isinstance(processor, kind):
                raise _refusal(option)
        # A copy would share its matchers, and advance them.
        if width > 1 and any(_is_from("xgrammar", kind) for kind in type(processor).__mro__):
            error = _refusal(f"xgrammar's {type(processor).__name__}")
            error.add_note("Search with model_step and adapters.xgrammar.constraint instead.")
            raise error


def call_checked(function: Any, input_ids: Tensor, scores: Any, width: int) -> Any:
    """Call a processor or criterion, and raise if its answer for a sequence depends on the row."""
    if width == 1 or _is_stock(function):
        return function(input_ids, scores)
    order = torch.arange(len(input_ids)).view(-1, width).roll(1, dims=1).flatten()
    twin = NearCopy(function)
    rotated = input_ids[order], _reordered(scores, order)
    generators = _random_states()
    name = getattr(function, "__qualname__", type(function).__qualname__)
    try:
        answer = function(input_ids, scores)
    except Exception as error:
        error.add_note(f"If {name} keeps state by row: sbs_fast moves sequences between rows.")
        raise
    if twin.holds(_GENERATORS) or generators != _random_states():
        return answer  # it is random, so no two calls would agree
    try:
        other = twin.value(*rotated)
    except Exception as error:
        raise _refusal(name) from error
    if not _agree(torch.as_tensor(answer), torch.as_tensor(other), order):
        raise _refusal(name)
    return answer


def as_it_is_now(function: Any) -> Any:
    """Return a copy whose calls leave the original's state alone."""
    return function if _is_stock(function) else NearCopy(function).value


def _is_stock(function: Any) -> bool:
    return _is_from("transformers.generation", type(function)) and not isinstance(function, list)


def _refusal(name: str) -> ValueError:
    return ValueError(
        f"sbs_fast cannot honour {name}: it keeps state by row, and a search moves sequences "
        "between rows. It must answer from input_ids alone"
    )


def _is_from(package: str, kind: type) -> bool:
    return f"{kind.__module__}.".startswith(f"{package}.")


def _reordered(scores: Any, order: Tensor) -> Any:
    if isinstance(scores, tuple):
        return tuple(step[order] for step in scores)
    return None if scores is None else scores[order]


def _agree(answer: Tensor, other: Tensor, order: Tensor) -> bool:
    if answer.is_floating_point():
        expected = answer[order]
        return torch.equal(expected, other) or torch.allclose(expected, other, 1e-3, 1e-3, True)
    # A criterion with one answer for all rows may read a clock.
    if all(flags.all() == flags.any() for flags in (answer, other)):
        return True
    return answer.shape == other.shape and torch.equal(answer[order], other)


def _random_states() -> bytes:
    legacy = np.random.get_state()  # noqa: NPY002
    return pickle.dumps((random.getstate(), legacy, torch.get_rng_state().numpy()))
