"""Runs a checkpoint on our engine beside transformers' own model. Only this needs torch."""

from typing import Any

import numpy as np

from .._base._versions import require
from .._search._step import Beams
from ..models._blueprint import Array
from ..models._checkpoints import Checkpoint, _trials


def divergence_from_transformers(checkpoint: Checkpoint) -> float:
    """Return the mean KL of our next token from theirs in float32, along our own samples."""
    require("torch")
    import torch

    model, theirs = checkpoint.load(), _their_model(checkpoint)
    inputs = _trials.inputs_for(model, checkpoint.companions.tokenizer)[0]
    seen: dict[tuple[int, ...], Array] = {}  # by the input and then the tokens

    def record(beams: Beams, logits: Array) -> Array:
        keys = np.column_stack([beams.input_indices, beams.tokens]).tolist()
        seen.update(zip(map(tuple, keys), logits.copy(), strict=True))
        return logits

    requests = _trials.search(model, inputs, record)
    measured = []
    for key in seen.keys() - {key[:-1] for key in seen}:
        request = requests[key[0]]
        arguments = {"input_ids": np.array([*request.prompt, *key[1:]])}
        if request.source is not None:
            arguments = {
                "decoder_input_ids": arguments["input_ids"],
                "input_ids" if request.source.ndim == 1 else "input_features": request.source,
            }
        with torch.no_grad():
            batch = {name: torch.from_numpy(each)[None] for name, each in arguments.items()}
            expected = theirs(**batch, use_cache=False).logits[0, -len(key) :].numpy()
        measured += _trials.divergences(expected, [seen[key[: i + 1]] for i in range(len(key))])
    return float(np.mean(measured))


def _their_model(checkpoint: Checkpoint) -> Any:
    import torch
    import transformers as hf

    manifest = checkpoint.blueprint.manifest
    loader: Any = hf.AutoModelForSeq2SeqLM if manifest.start_tokens else hf.AutoModelForCausalLM
    loader = hf.AutoModelForSpeechSeq2Seq if manifest.features else loader
    return loader.from_pretrained(
        checkpoint.location.name, dtype=torch.float32, trust_remote_code=False
    )
