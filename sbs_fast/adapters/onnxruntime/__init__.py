"""Decoding with other exporters' ONNX graphs; docs/onnxruntime.md is the manual."""

from typing import Any

from numpy.typing import ArrayLike

from ..._base._versions import require
from ..._search._step import StepFunction
from ...models._prompts import unpadded
from ._telemetry import turn_off_telemetry

turn_off_telemetry()
require("onnxruntime")

from ._session_step import SessionStep  # noqa: E402

__all__ = ["model_step"]


def model_step(
    session: Any, input_ids: ArrayLike, attention_mask: ArrayLike | None = None
) -> StepFunction:
    """Make a step callback, for any search or `Sampler`, that continues the given prompts.

    The prompts run here, once. The callback returns the raw logits, and serves any number of
    searches, one at a time. With several prompts, pass their number to the search as `batch`.

    Args:
        session: An `onnxruntime.InferenceSession` of a decoder-only model with a KV cache, as the
            onnxruntime-genai builder or optimum exports it. The first call for a session runs a
            few tokens to learn how the graph treats its cache.
        input_ids: One prompt, an array of shape (inputs, length), or a list of prompts of any
            lengths.
        attention_mask: 0 where `input_ids` has padding, which may be on either side.

    Raises:
        ValueError: The graph cannot be decoded exactly.
    """
    if not hasattr(session, "run_with_iobinding"):
        raise TypeError(
            f"session must be an InferenceSession, not {type(session).__name__}; for an exported "
            "folder, use sbs_fast.models"
        )
    return SessionStep(session, unpadded(input_ids, attention_mask))
