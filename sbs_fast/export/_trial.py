"""Runs an exported folder beside the model that it came from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import models
from .._base._arrays import Ints
from .._search._step import Beams, StepFunction
from .._search._stochastic import stochastic_beam_search
from ..models._blueprint import Manifest
from ..reference import log_softmax

# Of several kinds, since the scales that they calibrate must suit any use.
CALIBRATION_TEXTS = [
    "The harbour was quiet that morning, and only two boats had gone out.",
    "Question: Why does bread rise in the oven?\nAnswer:",
    "def median(values):\n    ordered = sorted(values)\n",
    "translate English to German: The committee will meet again on Friday, 14 March.",
    "summarize: Prices rose by 3.5% last year, while wages fell. Economists disagree on why.",
    "Dear Ms Okafor,\n\nThank you for your letter of last week.",
    "Am Abend saßen wir noch lange im Garten und sprachen über die Reise.",
    "Here are three ways to save water at home:\n1.",
]
CHECK_TEXTS = [
    "When the storm had passed, the farmer walked down to the river and",
    "translate English to French: My sister has lived in this town for eleven years.",
    "What is the difference between a planet and a star?",
    "The report lists 12 causes of the delay. The first is that",
]

_NEW_TOKENS = 32
_FORKS = 2


def trial_inputs(manifest: Manifest, tokenizer: Any, texts: list[str]) -> list[Any]:
    """Return the texts as tokens, or noise for a model that reads none or has no tokenizer."""
    rng = np.random.default_rng(len(texts))
    if manifest.features:
        sizes = rng.uniform(0.1, 0.6, size=(len(texts) // 2, 1, 1))
        return list((sizes * rng.normal(size=(len(sizes), *manifest.features))).astype(np.float32))
    if tokenizer is None:
        size = manifest.source_vocab_size or manifest.vocab_size
        inputs = [rng.integers(size, size=len(text) // 4) for text in texts]
    else:
        inputs = [np.array(tokenizer.encode(text)) for text in texts]
    room = manifest.max_source or (manifest.max_positions or 2**31) // 2
    return [tokens[:room] for tokens in inputs]


@torch.no_grad()
def mean_divergence(model: Any, folder: Path, inputs: list[Any], tick: Callable[[], Any]) -> float:
    """Return the mean KL of the folder's next token from the model's, along its own samples."""
    exported = models.load(folder)
    manifest = exported.manifest
    # From the start token alone, Whisper's samples also cover its choice of a language.
    start = manifest.start_tokens[:1] if manifest.features else manifest.start_tokens
    measured = []
    for seed, given in enumerate(inputs):
        prompt = np.array(start) if start else given
        room = (manifest.max_positions or 2**31) - len(prompt)
        source = {model.main_input_name: torch.from_numpy(given)[None]}
        step = models.model_step(exported, given, decoder_input_ids=start or None)
        for tokens, logits in _samples(step, exported.eos, min(_NEW_TOKENS, room), seed):
            read = torch.from_numpy(np.concatenate([prompt, tokens[:-1]]))[None]
            arguments = {"decoder_input_ids" if start else "input_ids": read}
            expected = model(**source | arguments, use_cache=False).logits[0, len(prompt) - 1 :]
            measured += divergences(expected.numpy(), logits)
        tick()
    return float(np.mean(measured))


def divergences(expected: Any, logits: Any) -> list[float]:
    """Return the KL of each row of `logits` from that of `expected`."""
    theirs, ours = (log_softmax(np.asarray(x, np.float64)) for x in (expected, logits))
    gaps = np.subtract(theirs, ours, out=np.zeros_like(ours), where=theirs > -np.inf)
    return list((np.exp(theirs) * gaps).sum(axis=1))


def _samples(step: StepFunction, eos: list[int], length: int, seed: int) -> list[tuple[Ints, Any]]:
    """Return a few sequences, each with the logits that its tokens were drawn from."""
    seen: dict[bytes, Any] = {}

    def recording(beams: Beams) -> Any:
        logits = step(beams)
        seen.update(zip(map(bytes, beams.tokens), logits.copy(), strict=True))
        return logits

    drawn = stochastic_beam_search(recording, _FORKS, max_length=length, eos=eos, seed=seed)
    return [
        (tokens, [seen[bytes(tokens[:depth])] for depth in range(len(tokens))])
        for tokens in drawn.sequences
    ]
