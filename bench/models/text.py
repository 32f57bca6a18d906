"""What `TextModel` adds to the same search by hand, and scoring beside CTranslate2."""

from functools import partial
from typing import Any

import ctranslate2
import transformers

import sbs_fast as sbs

from .checkpoints import SMOLLM2, Setup
from .race import race
from .texts import SENTENCES

_STOPS = ["\n\nQuestion:", "###", "THE END"]  # which the model never writes, so the work is equal


def _text_model(setup: Setup) -> Any:
    folder = setup.our_folder(SMOLLM2)
    return sbs.TextModel(folder, threads=setup.threads, prefix_cache_bytes=0)


def overhead(setup: Setup) -> None:
    model, prompt = _text_model(setup), SENTENCES[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2).backend_tokenizer

    def ours(length: int, options: dict[str, Any]) -> int:
        choices = model.generate(prompt, min_tokens=length, max_tokens=length, **options)
        return sum(len(choice.tokens) for choice in choices)

    def by_hand(length: int, make: Any) -> int:
        search = make(min_length=length, max_length=length, eos=model.engine.eos)
        result = batcher.submit(tokenizer.encode(prompt).ids, search).result()
        tokenizer.decode_batch([tokens.tolist() for tokens in result.sequences])
        return int(result.lengths.sum())

    sample = partial(sbs.StochasticBeamSearch, top_k=50, seed=1)
    with model, sbs.Batcher(model.engine) as batcher:
        for label, length, options, make in [
            ("greedy", 64, {}, sbs.GreedySearch),
            ("4 beams", 64, {"beams": 4, "n": 4}, partial(sbs.BeamSearch, 4)),
            ("4 samples", 64, {"n": 4, "seed": 1}, partial(sample, 4)),
            ("16 samples", 32, {"n": 16, "seed": 1}, partial(sample, 16)),
            ("greedy, stop strings", 2000, {"stop": _STOPS}, sbs.GreedySearch),
        ]:
            hand = partial(by_hand, length, make)
            race(
                f"{label}, {length} new", setup.rounds, partial(ours, length, options), by_hand=hand
            )


def score(setup: Setup) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    generator = setup.ctranslate2(SMOLLM2, ctranslate2.Generator)
    tokens = tokenizer.encode(" ".join(SENTENCES))[:129]
    pair = tokenizer.decode(tokens[:1]), tokenizer.decode(tokens[1:])

    def theirs() -> int:
        return len(generator.score_batch([tokenizer.tokenize("".join(pair))])[0].log_probs)

    with _text_model(setup) as model:
        race("129 tokens", setup.rounds, lambda: len(model.score([pair])[0]), CTranslate2=theirs)
