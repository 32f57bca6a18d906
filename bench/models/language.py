"""SmolLM2: one prompt at a fixed length, mixed requests, and a shared system prompt."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ctranslate2
import numpy as np
import transformers

import sbs_fast as sbs
from sbs_fast import models

from .checkpoints import SMOLLM2, Setup
from .race import race
from .texts import QUESTIONS, SENTENCES

SHAPES = [(12, 16), (200, 16), (12, 64)]  # prompt length, k
Prompts = list[list[int]]


class Decoders:
    """Each returns the number of tokens in k sequences for each prompt."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
        self.model = setup.ours(SMOLLM2)
        self._generator = setup.ctranslate2(SMOLLM2, ctranslate2.Generator)
        self._pipeline = setup.openvino and setup.openvino_pipeline()

    def race(self, label: str, prompts: Prompts, k: int, shortest: int, longest: int) -> None:
        job, rounds = (prompts, k, shortest, longest), self.setup.rounds
        sizes = sorted({1, min(4, len(prompts)), len(prompts)})
        batched = {f"batch {size}": partial(self._ctranslate2, *job, size) for size in sizes}
        ours = partial(self._ours, sbs.BeamSearch, *job)
        race(f"beam, {label}", rounds, ours, CTranslate2=batched)
        if self._pipeline:
            ours = partial(self._ours, partial(sbs.StochasticBeamSearch, seed=1), *job)
            race(f"sampling, {label}", rounds, ours, openvino_genai=partial(self._openvino, *job))

    def _ours(
        self, make: Callable[..., Any], prompts: Prompts, k: int, shortest: int, longest: int
    ) -> int:
        options = {"min_length": shortest, "max_length": longest, "eos": self.model.eos}
        pairs = [(prompt, make(k, threads=self.setup.threads, **options)) for prompt in prompts]
        with sbs.Batcher(self.model) as batcher:
            return sum(int(result.lengths.sum()) for result in batcher.map(pairs))

    def _ctranslate2(self, prompts: Prompts, k: int, shortest: int, longest: int, size: int) -> int:
        results = self._generator.generate_batch(
            list(map(self.tokenizer.convert_ids_to_tokens, prompts)),
            max_batch_size=size,
            beam_size=k,
            num_hypotheses=k,
            min_length=shortest,
            max_length=longest,
            return_end_token=True,
            include_prompt_in_result=False,  # or it would step through the prompt
        )
        return sum(len(tokens) for result in results for tokens in result.sequences_ids)

    def _openvino(self, prompts: Prompts, k: int, shortest: int, longest: int) -> int:
        import openvino
        import openvino_genai

        config = openvino_genai.GenerationConfig(
            do_sample=True, num_return_sequences=k, max_new_tokens=longest, rng_seed=1
        )
        config.set_eos_token_id(self.model.eos[0])
        config.ignore_eos = shortest == longest
        tensors = [openvino.Tensor(np.array([prompt])) for prompt in prompts]
        results = self._pipeline.generate(tensors, [config] * len(prompts))
        return sum(len(tokens) for result in results for tokens in result.m_generation_ids)

    def prose(self, length: int) -> list[int]:
        return self.tokenizer.encode(" ".join(SENTENCES))[:length]

    def chat(self, question: str, system: str | None = None) -> list[int]:
        turns = [{"role": "user", "content": question}]
        turns = turns if system is None else [{"role": "system", "content": system}, *turns]
        return self.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


def fixed(setup: Setup, new_tokens: int) -> None:
    decoders = Decoders(setup)
    for length, k in SHAPES:
        label = f"prompt {length}, k={k}, {new_tokens} new"
        decoders.race(label, [decoders.prose(length)], k, new_tokens, new_tokens)


def mixed(setup: Setup) -> None:
    decoders = Decoders(setup)
    decoders.race("12 questions, k=4, limit 64", list(map(decoders.chat, QUESTIONS)), 4, 0, 64)


def shared(setup: Setup) -> None:
    decoders = Decoders(setup)
    system = decoders.tokenizer.decode(decoders.prose(247))  # and three of the template's
    prompts = [decoders.chat(question, system) for question in QUESTIONS]

    def pairs() -> list[tuple[list[int], Any]]:
        kinds = [sbs.BeamSearch, partial(sbs.StochasticBeamSearch, seed=1)]
        options = {"eos": decoders.model.eos, "threads": setup.threads}
        return [
            (prompt, kinds[i % 2]([1, 4, 8][i % 3], max_length=[8, 16, 24, 32][i % 4], **options))
            for i, prompt in enumerate(prompts)
        ]

    def one_by_one() -> int:
        tokens = 0
        for prompt, search in pairs():
            step = models.model_step(decoders.model, prompt)
            while not search.done:
                search.advance(step(search.beams))
            tokens += int(search.result().lengths.sum())
        return tokens

    def together() -> int:
        with sbs.Batcher(fresh.pop()) as batcher:
            return sum(int(result.lengths.sum()) for result in batcher.map(pairs()))

    fresh = [setup.ours(SMOLLM2, 2**28) for _ in range(setup.rounds)]  # with nothing cached yet
    kept = list(fresh)  # so that freeing them is not timed
    race("12 requests, 250 shared tokens", setup.rounds, together, one_by_one=one_by_one)
    kept.clear()
