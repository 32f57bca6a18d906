"""t5-small on 40 sentences, and Whisper on speech, with real stopping."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ctranslate2
import numpy as np
import transformers

import sbs_fast as sbs

from .checkpoints import T5, WHISPER, WHISPER_BASE, Setup
from .race import race
from .texts import SENTENCES, speak

LIMIT = 256
TASK = "translate English to German: "


def _ours(model: Any, inputs: list[Any], make: Callable[[], Any], returned: int) -> int:
    with sbs.Batcher(model) as batcher:
        results = batcher.map((each, make()) for each in inputs)
        return sum(int(result.lengths[:returned].sum()) for result in results)


def t5(setup: Setup) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    sources = tokenizer([TASK + sentence for sentence in SENTENCES]).input_ids
    pieces = list(map(tokenizer.convert_ids_to_tokens, sources))
    model, translator = setup.ours(T5), setup.ctranslate2(T5, ctranslate2.Translator)
    options = {"max_length": LIMIT, "eos": model.eos, "threads": setup.threads}

    def theirs(size: int, **search: Any) -> int:
        results = translator.translate_batch(
            pieces, max_batch_size=size, max_decoding_length=LIMIT, return_end_token=True, **search
        )
        return sum(len(tokens) for result in results for tokens in result.hypotheses)

    race(
        "t5-small, beam 4",
        setup.rounds,
        partial(_ours, model, sources, partial(sbs.BeamSearch, 4, **options), 1),
        CTranslate2={f"batch {n}": partial(theirs, n, beam_size=4) for n in (8, 16, 40)},
    )
    sampling = {"beam_size": 1, "sampling_topk": 0, "num_hypotheses": 16}
    race(
        "t5-small, 16 samples",
        setup.rounds,
        partial(
            _ours, model, sources, partial(sbs.StochasticBeamSearch, 16, seed=1, **options), 16
        ),
        CTranslate2={f"batch {n}": partial(theirs, n, **sampling) for n in (2, 4, 8)},
    )


def speech(name: str) -> tuple[Any, list[int], list[np.ndarray]]:
    """Return a model's processor and prompt, and six clips."""
    processor = transformers.AutoProcessor.from_pretrained(name)
    processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
    texts = [" ".join(SENTENCES[start : start + 1 + start // 2]) for start in range(0, 12, 2)]
    return processor, processor.tokenizer.prefix_tokens, list(map(speak, texts))


def whisper(setup: Setup) -> None:
    processor, prompt, clips = speech(WHISPER)
    features = processor(clips, sampling_rate=16_000, return_tensors="np").input_features
    model, peer = setup.ours(WHISPER), setup.ctranslate2(WHISPER, ctranslate2.models.Whisper)

    def theirs(size: int) -> int:
        tokens = 0
        for start in range(0, len(features), size):
            batch = features[start : start + size]
            view, prompts = ctranslate2.StorageView.from_array(batch), [prompt] * len(batch)
            results = peer.generate(view, prompts, beam_size=5)
            tokens += sum(1 + len(result.sequences_ids[0]) for result in results)
        return tokens

    inputs = [{"input_features": each, "decoder_input_ids": prompt} for each in features]
    search = partial(sbs.BeamSearch, 5, max_length=224, eos=model.eos, threads=setup.threads)
    race(
        "whisper-tiny, beam 5, 6 clips",
        setup.rounds,
        partial(_ours, model, inputs, search, 1),
        CTranslate2={f"batch {n}": partial(theirs, n) for n in (1, 3, 6)},
    )


def whisper_from_audio(setup: Setup) -> None:
    """One clip at a time, as the peer takes them, with the features and the text."""
    processor, prompt, clips = speech(WHISPER_BASE)
    model = setup.ours(WHISPER_BASE)
    peers = {f"group {size}": setup.openvino(WHISPER_BASE, size) for size in (32, 512)}

    def ours() -> int:
        words = 0
        with sbs.Batcher(model) as batcher:
            for clip in clips:
                features = processor(clip, sampling_rate=16_000, return_tensors="np").input_features
                search = sbs.GreedySearch(max_length=224, eos=model.eos, threads=setup.threads)
                inputs = {"input_features": features, "decoder_input_ids": prompt}
                tokens = batcher.submit(inputs, search).result().sequences[0]
                words += len(processor.decode(tokens, skip_special_tokens=True).split())
        return words

    def theirs(peer: Any) -> int:
        options = {"language": "<|en|>", "task": "transcribe", "max_new_tokens": 224}
        return sum(len(str(peer.generate(clip, **options)).split()) for clip in clips)

    settings = {label: partial(theirs, peer) for label, peer in peers.items() if peer}
    label = "whisper-base, greedy, 6 clips (words)"
    race(label, setup.rounds, ours, **{"openvino_genai": settings} if settings else {})
