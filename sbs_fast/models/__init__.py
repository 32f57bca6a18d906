"""Runs exported models, without torch; docs/serving.md is the manual."""

import os
from pathlib import Path

from numpy.typing import ArrayLike

from .. import _core
from .._base import _checks
from .._search._step import StepFunction
from ._model import Model
from ._model_step import ModelStep
from ._requests import make_requests

__all__ = ["Model", "load", "model_step"]


def load(
    folder: str | os.PathLike[str], *, threads: int | None = None, prefix_cache_bytes: int = 2**28
) -> Model:
    """Open a folder that `python -m sbs_fast export` wrote.

    Args:
        folder: Its files are checked against their digests.
        threads: How many threads run the model. The default is that of the searches.
        prefix_cache_bytes: The most memory for the keys and values of earlier prompts, which a
            decoder-only model keeps for later prompts that start with the same tokens.

    Raises:
        ValueError: The folder is damaged, or from a newer release. The message says which.
    """
    return Model(
        Path(folder),
        min(_checks.thread_limit(threads) or _core.usable_cpus(), _core.MAX_THREADS),
        _checks.integer("prefix_cache_bytes", prefix_cache_bytes, 0, 2**63),
    )


def model_step(
    model: Model,
    input_ids: ArrayLike | None = None,
    attention_mask: ArrayLike | None = None,
    *,
    decoder_input_ids: ArrayLike | None = None,
    input_features: ArrayLike | None = None,
) -> StepFunction:
    """Make a step callback, for any search or `Sampler`, that continues the given inputs.

    The encoder and the prompts run here, once. The callback returns the raw logits, and serves any
    number of searches, one at a time. With several inputs, pass their number to the search as
    `batch`.

    Args:
        model: What `load` returns.
        input_ids: One input, an array of shape (inputs, length), or a list of inputs of any
            lengths. For Whisper, its features.
        attention_mask: 0 where `input_ids` has padding, which may be on either side.
        decoder_input_ids: What an encoder-decoder model's decoder reads first, without padding:
            one prompt for all inputs, or one for each. A prompt that lacks the start token gets
            it, except Whisper's. The default is the model's `start_tokens`, for Whisper with the
            language that it detects in each input.
        input_features: Another name for Whisper's input, as its feature extractor returns it.

    Raises:
        ValueError: An input is too long for the model.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be what models.load returns, not {type(model).__name__}")
    inputs = input_ids, attention_mask, decoder_input_ids, input_features
    return ModelStep(model, make_requests(model.manifest, model.start_tokens, *inputs))
