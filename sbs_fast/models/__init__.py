"""Runs checkpoints and exported models, without torch; docs/serving.md is the manual."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from .._base import _checks
from .._search._step import StepFunction
from ._folder import is_exported, open_folder, read_companions, read_generation_config
from ._loading import open_checkpoint
from ._model import Model
from ._model_step import ModelStep
from ._network import Network, thread_count
from ._requests import make_requests
from ._whisper import prompt_from_folder

__all__ = ["Model", "load", "load_generation_config", "model_step"]


def load(
    folder: str | os.PathLike[str],
    *,
    int8: bool = False,
    threads: int | None = None,
    prefix_cache_bytes: int = 2**28,
    progress: bool = True,
) -> Model:
    """Load a checkpoint of transformers, or a folder that `python -m sbs_fast export` wrote.

    A checkpoint needs the `export` extra, but not torch. An exported folder needs only NumPy.

    Args:
        folder: An exported folder, the folder of a checkpoint or of a LoRA adapter, or a name on
            the hub, such as "google-t5/t5-small".
        int8: Whether to calibrate and quantise a checkpoint, which takes some seconds each time. By
            default its weights keep their type, and the results are those of float32. An exported
            folder is what it was exported as.
        threads: How many threads run the model. The default is that of the searches.
        prefix_cache_bytes: The most memory for the keys and values of earlier prompts, which a
            decoder-only model keeps for later prompts that start with the same tokens.
        progress: Whether to show progress bars while a checkpoint is read.

    Raises:
        ValueError: The files are damaged or from a newer release, the checkpoint has a tensor or a
            setting that sbs_fast would not reproduce, or int8 spoils it. The message says which.
        FileNotFoundError: There is no such folder, and no such model on the hub.
    """
    threads, int8 = thread_count(threads), _checks.flag("int8", int8)
    prefix_cache_bytes = _checks.integer("prefix_cache_bytes", prefix_cache_bytes, 0, 2**63)
    if not is_exported(path := Path(folder)):
        checkpoint = open_checkpoint(folder, threads, _checks.flag("progress", progress))
        if int8:
            checkpoint.quantize(" (`sbs_fast export` saves this)")
        return checkpoint.load(prefix_cache_bytes)

    with open_folder(path) as blueprint:
        manifest = blueprint.manifest
        network = None if int8 and not manifest.int8 else Network(blueprint, threads)
    if network is None:
        raise ValueError(f"{path} was exported without int8; load or export its checkpoint instead")
    whisper = None
    if manifest.architecture == "whisper":
        whisper = prompt_from_folder(path, manifest.start_tokens, manifest.vocab_size)
    companions = partial(read_companions, path.absolute())
    return Model(network, prefix_cache_bytes, read_generation_config(path), whisper, companions)


def load_generation_config(name: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Return the `generation_config` that `load(name)` would have, without reading any weights."""
    if is_exported(path := Path(name)):
        return read_generation_config(path)
    from ._checkpoints import generation_settings

    return generation_settings(os.fspath(name))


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
