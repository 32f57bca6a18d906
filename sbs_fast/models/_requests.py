"""Checks what users give an exported model, and turns it into one request for each input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _model
from .._base._arrays import Ints, as_doubles
from ._blueprint import Manifest
from ._prefix_cache import CachedPrefix
from ._prompts import check_vocabulary, refuse_wrapped, unpadded, with_start

_WHISPER_HINT = "; give the language and task as decoder_input_ids=tokenizer.prefix_tokens"


@dataclass(eq=False)
class Request:
    """One input, and the slots that it holds while it runs.

    Attributes:
        prompt: What the decoder reads first.
        source: What the encoder reads, if there is one.
        encoding: The encoder's work on it so far, until that is `encoded`.
        read: How much of a long prompt earlier calls have read.
        rows: The slots of the last step's rows.
    """

    prompt: Ints
    source: NDArray[Any] | None = None
    encoding: _model.Encoding | None = None
    encoded: _model.EncodedSource | None = None
    read: CachedPrefix | None = None
    rows: _model.KvSlots | None = None

    @property
    def unread_source(self) -> int:
        """The encoder's work that is left, in tokens. Two frames of features make a token."""
        if self.source is None or self.encoded is not None:
            return 0
        return self.encoding.unread if self.encoding else self.source.shape[-1] // self.source.ndim


def make_requests(
    manifest: Manifest,
    start_tokens: list[int],
    /,
    input_ids: Any = None,
    attention_mask: Any = None,
    decoder_input_ids: Any = None,
    input_features: Any = None,
    **unknown: Any,
) -> list[Request]:
    if unknown:
        hint = _WHISPER_HINT if manifest.features else ""
        raise TypeError(f"an exported model has no use for {', '.join(unknown)}{hint}")
    if manifest.features:  # their mask changes nothing in transformers either
        given = input_ids if input_features is None else input_features
        inputs: list[NDArray[Any]] = _features(given, tuple(manifest.features))
    elif input_ids is None or input_features is not None:
        raise TypeError("this model reads input_ids")
    else:
        inputs = unpadded(input_ids, attention_mask)
    if "encoder" not in manifest.attentions:
        if decoder_input_ids is not None:
            raise TypeError("this model has no encoder, so it takes no decoder_input_ids")
        check_vocabulary("input_ids", inputs, manifest.vocab_size)
        return [Request(prompt) for prompt in inputs]

    if not manifest.features:
        check_vocabulary("input_ids", inputs, manifest.source_vocab_size)
        if (longest := max(map(len, inputs))) > manifest.max_source:
            raise ValueError(
                f"an input of {longest:,} tokens is too long: the model's encoder reads at most "
                f"{manifest.max_source:,}"
            )
    start = start_tokens if decoder_input_ids is None else decoder_input_ids
    prompts = unpadded(start, None, "decoder_")
    check_vocabulary("decoder_input_ids", prompts, manifest.vocab_size)
    # Whisper's prompt may begin with earlier text, and the first mBART's begins with a language.
    is_first_mbart = manifest.architecture == "mbart" and start_tokens[0] not in manifest.eos
    if not (manifest.features or is_first_mbart):
        prompts = [with_start(prompt, start_tokens[0]) for prompt in prompts]
    if len(prompts) == 1:
        prompts *= len(inputs)
    if len(prompts) != len(inputs):
        raise ValueError(
            f"decoder_input_ids must be one prompt, or one for each of the {len(inputs)} inputs, "
            f"not {len(prompts)}{_WHISPER_HINT if manifest.features else ''}"
        )
    return list(map(Request, prompts, inputs))


def check_length(manifest: Manifest, request: Request, new_tokens: int) -> None:
    """The last new token is never read, so it needs no position."""
    limit, length = manifest.max_positions, len(request.prompt)
    if limit is not None and length + max(new_tokens, 1) - 1 > limit:
        room = f"leaves room for {limit - length + 1:,}" if length <= limit else "does not fit"
        raise ValueError(
            f"a prompt of {length:,} tokens with {new_tokens:,} new ones is too long: the model "
            f"has {limit:,} positions, so the prompt {room}"
        )


def _features(given: Any, shape: tuple[int, ...]) -> list[NDArray[np.float32]]:
    refuse_wrapped("input_features", given)
    features = as_doubles("input_features", given)
    if features.shape[-2:] != shape or features.ndim > 3 or features.size == 0:
        raise ValueError(
            f"this model reads features of shape {shape}, as its feature extractor makes them, "
            f"not {features.shape}"
        )
    if not np.isfinite(features).all():
        raise ValueError("input_features contain NaN or an infinity")
    return list(features.astype(np.float32, order="C").reshape(-1, *shape))
