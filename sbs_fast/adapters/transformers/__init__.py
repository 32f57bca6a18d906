"""Decoding with Hugging Face transformers; docs/transformers.md is the manual."""

from typing import Any

from ..._base._versions import require
from ..._search._step import StepFunction

require("torch", "transformers")

from ._generate._loop import GenerateOutput, generate  # noqa: E402
from ._step._model_step import ModelStep  # noqa: E402

__all__ = ["GenerateOutput", "generate", "model_step"]


def model_step(model: Any, **inputs: Any) -> StepFunction:
    """Make a step callback, for any search or `Sampler`, that continues the given inputs.

    The encoder and the prompts run here, once. The callback returns the model's raw logits, and
    serves any number of searches, one at a time. With several inputs, pass their number to the
    search as `batch`. The model is never changed.

    Args:
        model: A decoder-only or encoder-decoder model that can generate, on any device. It may
            be in training mode if it has no dropout. Once its weights change, the callback raises.
        **inputs: What the tokenizer or processor returns, one row for each input. A decoder-only
            model takes `input_ids` or `inputs_embeds`, and optionally `attention_mask`,
            `position_ids` and `token_type_ids`; padding may be on either side. An
            encoder-decoder model takes its encoder's arguments or `encoder_outputs`, and
            optionally `decoder_input_ids` with `decoder_attention_mask`. A decoder prompt that
            lacks the start token gets it, except Whisper's and Donut's. By default Whisper reads
            its detected language, the transcribe task and no timestamps.

    Raises:
        ValueError: The model cannot be decoded exactly. The message names it and the reason.
    """
    return ModelStep(model, inputs)
