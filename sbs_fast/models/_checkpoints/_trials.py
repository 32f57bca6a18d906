"""Runs a model along its own samples, to calibrate int8 and to measure what that costs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._search._step import Beams
from ..._search._stochastic import stochastic_beam_search
from ...reference import log_softmax
from .._blueprint import Array
from .._model import Model
from .._model_step import ModelStep
from .._requests import Request, make_requests
from ._speech_features import speech_like
from ._texts import CALIBRATION_TEXTS, CHECK_TEXTS

NEW_TOKENS = 32

Inputs = dict[str, Any]  # the arguments of `model_step`


def inputs_for(model: Model, tokenizer: Any) -> tuple[Inputs, Inputs]:
    """Return the inputs for calibration, and others for the check."""
    rng, manifest = np.random.default_rng(0), model.manifest

    def tokens_of(text: str, is_chat: bool = False) -> list[int]:
        if tokenizer is None:
            size = manifest.source_vocab_size or manifest.vocab_size
            return list(map(int, rng.integers(size, size=len(text) // 4)))
        if is_chat and tokenizer.chat_template and not manifest.start_tokens:
            turns = [{"role": "user", "content": text}]
            return list(tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids)
        return list(tokenizer.encode(text, add_special_tokens=not manifest.features))

    room = manifest.max_source or (manifest.max_positions or 2**31) // 2

    def texts(given: list[str]) -> Inputs:
        return {"input_ids": [tokens_of(text, i == 1)[:room] for i, text in enumerate(given)]}

    def sounds(given: list[str], shares: list[float], channels: int, frames: int) -> Inputs:
        """The first clip's samples start with a language. For the others, the texts come first."""
        count = len(shares) - 1
        said = [tokens_of(" ".join(given[first::count])) for first in range(count)]
        prompts = [model.start_tokens[:1], *((model.start_tokens + each)[:room] for each in said)]
        features = np.stack([speech_like(rng, channels, frames, share) for share in shares])
        return {"input_features": features, "decoder_input_ids": prompts}

    if shape := manifest.features:
        return sounds(CALIBRATION_TEXTS, [0.1, 0.5, 1], *shape), sounds(
            CHECK_TEXTS[:1], [0.7, 0.2], *shape
        )
    return texts(CALIBRATION_TEXTS), texts(CHECK_TEXTS)


def sample(
    model: Model, inputs: Inputs, tick: Callable[[], object], keeps_logits: bool = False
) -> list[Array]:
    """Sample from the model, and return each step's logits if they are to be kept."""
    kept = []

    def follow(beams: Beams, logits: Array) -> Array:
        if keeps_logits:
            kept.append(logits.copy())
        tick()
        return logits

    search(model, inputs, follow)
    return kept


def mean_divergence(model: Model, inputs: Inputs, expected: list[Array]) -> float:
    """Return the mean KL of the model's next token, along the samples that `expected` gave."""
    measured = []

    def follow(beams: Beams, logits: Array) -> Array:
        measured.extend(divergences(expected[beams.depth], logits))
        return expected[beams.depth]

    search(model, inputs, follow)
    return float(np.mean(measured))


def divergences(expected: Any, logits: Any) -> list[float]:
    """Return the KL of each row of `logits` from that of `expected`."""
    theirs, ours = (log_softmax(np.asarray(x, np.float64)) for x in (expected, logits))
    gaps = np.subtract(theirs, ours, out=np.zeros_like(ours), where=theirs > -np.inf)
    return list((np.exp(theirs) * gaps).sum(axis=1))


def search(model: Model, inputs: Inputs, follow: Callable[[Beams, Array], Array]) -> list[Request]:
    """Draw from what `follow` makes of the model's logits, always with the same noise."""
    requests = make_requests(model.manifest, model.start_tokens, **inputs)
    room = (model.manifest.max_positions or 2**31) - max(len(each.prompt) for each in requests)
    step = ModelStep(model, requests)
    stochastic_beam_search(
        lambda beams: follow(beams, step(beams)),
        4 if model.manifest.features else 1,  # a clip costs far more than its samples
        max_length=min(NEW_TOKENS, room),
        eos=model.eos,
        batch=len(requests),
        seed=0,
    )
    return requests
