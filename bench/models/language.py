"""SmolLM2: one prompt at a fixed length, long prompts, mixed requests, and a shared start."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import ctranslate2
import numpy as np
import transformers

import sbs_fast as sbs
from sbs_fast import models

from .checkpoints import SMOLLM2, SMOLLM2_360M, Setup
from .race import race
from .texts import QUESTIONS, SENTENCES

Prompts = list[list[int]]

# The largest that divide all of a model's widths, which are openvino-genai's fastest.
_GROUP_SIZES = {SMOLLM2: 192, SMOLLM2_360M: 320}


def decode(
    model: models.Model,
    threads: int,
    prompts: Prompts,
    k: int,
    shortest: int,
    longest: int,
    beams: bool = False,
) -> int:
    """Return the number of tokens in k sequences for each prompt. One sequence is greedy."""
    options = {"min_length": shortest, "max_length": longest, "eos": model.eos, "threads": threads}
    make: Callable[..., Any] = partial(sbs.StochasticBeamSearch, k, seed=1)
    if beams or k == 1:
        make = partial(sbs.BeamSearch, k) if beams else sbs.GreedySearch
    with sbs.Batcher(model) as batcher:
        results = batcher.map((prompt, make(**options)) for prompt in prompts)
        return sum(int(result.lengths.sum()) for result in results)


class Decoders:
    """Each does the work of `decode`."""

    def __init__(self, setup: Setup, name: str = SMOLLM2) -> None:
        self.setup, self._name = setup, name
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = setup.ours(name)
        self._ours = partial(decode, self.model, setup.threads)
        self._pipeline = setup.openvino(name, _GROUP_SIZES.get(name, 2048))

    def race_beams(self, label: str, prompts: Prompts, k: int, shortest: int, longest: int) -> None:
        job = prompts, k, shortest, longest
        sizes = sorted({1, min(4, len(prompts)), len(prompts)})
        batched = {f"batch {size}": partial(self._ctranslate2, *job, size) for size in sizes}
        ours = partial(self._ours, *job, beams=True)
        race(f"{k} beams, {label}", self.setup.rounds, ours, CTranslate2=batched)

    def race_samples(
        self, label: str, prompts: Prompts, k: int, shortest: int, longest: int
    ) -> None:
        job = prompts, k, shortest, longest
        peers = {"openvino_genai": partial(self._openvino, *job)} if self._pipeline else {}
        for precision in ["Q8_0", "Q4_0"] if k == 1 and longest > 1 else []:
            if peer := self.setup.llama_cpp(self._name, precision):
                peers[f"llama.cpp_{precision}"] = partial(_llama_cpp, peer, *prompts, longest)
        kind = f"{k} samples" if k > 1 else "greedy"
        race(f"{kind}, {label}", self.setup.rounds, partial(self._ours, *job), **peers)

    @cached_property
    def _generator(self) -> Any:
        return self.setup.ctranslate2(self._name, ctranslate2.Generator)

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
            do_sample=k > 1, num_return_sequences=k, max_new_tokens=longest, rng_seed=1
        )
        config.set_eos_token_id(self.model.eos[0])
        config.ignore_eos = shortest == longest
        tensors = [openvino.Tensor(np.array([prompt])) for prompt in prompts]
        results = self._pipeline.generate(tensors, [config] * len(prompts))
        return sum(len(tokens) for result in results for tokens in result.m_generation_ids)

    def prose(self, length: int) -> list[int]:
        return self.tokenizer.encode(" ".join(SENTENCES * (1 + length // 400)))[:length]

    def chat(self, question: str, system: str | None = None) -> list[int]:
        turns = [{"role": "user", "content": question}]
        turns = turns if system is None else [{"role": "system", "content": system}, *turns]
        return self.tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


def _llama_cpp(peer: Any, prompt: list[int], length: int) -> int:
    """Through its plain calls, since the binding's `generate` adds work of its own."""
    import llama_cpp

    peer.reset()
    for _ in range(length):
        peer.eval(prompt)
        logits = llama_cpp.llama_get_logits_ith(peer.ctx, -1)
        prompt = [int(np.ctypeslib.as_array(logits, [peer.n_vocab()]).argmax())]
    return length


def short(setup: Setup) -> None:
    decoders = Decoders(setup)
    for length, k in (12, 1), (12, 4), (12, 16), (200, 16), (12, 64):
        decoders.race_samples(f"prompt {length}, 16 new", [decoders.prose(length)], k, 16, 16)
    for k in 16, 64:
        decoders.race_beams("prompt 12, 16 new", [decoders.prose(12)], k, 16, 16)


def long(setup: Setup) -> None:
    decoders = Decoders(setup)
    decoders.race_samples("prompt 12, 256 new", [decoders.prose(12)], 16, 256, 256)
    for length in 2000, 6000:
        decoders.race_samples(f"prompt {length}, 1 new", [decoders.prose(length)], 1, 1, 1)
    for k in 1, 4:
        decoders.race_samples("prompt 2000, 128 new", [decoders.prose(2000)], k, 128, 128)


def larger(setup: Setup) -> None:
    decoders = Decoders(setup, SMOLLM2_360M)
    for k in 1, 4, 16:
        decoders.race_samples("360M, prompt 12, 16 new", [decoders.prose(12)], k, 16, 16)


def billion(setup: Setup) -> None:
    decoders = Decoders(setup, setup.billion())
    for length, k, new in (12, 1, 16), (12, 2, 16), (12, 4, 16), (12, 16, 16), (500, 1, 1):
        label = f"1B, prompt {length}, {new} new"
        decoders.race_samples(label, [decoders.prose(length)], k, new, new)
    decoders.race_beams("1B, prompt 12, 16 new", [decoders.prose(12)], 4, 16, 16)


def mixed(setup: Setup) -> None:
    decoders = Decoders(setup)
    for run in decoders.race_beams, decoders.race_samples:
        run("12 questions, limit 64", list(map(decoders.chat, QUESTIONS)), 4, 0, 64)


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
