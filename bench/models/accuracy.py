"""The mean KL of each engine's next token from that of the float32 model."""

import inspect
from typing import Any

import ctranslate2
import numpy as np
import torch
import transformers

import sbs_fast as sbs
from sbs_fast import models
from sbs_fast.models._checkpoints._trials import divergences

from .checkpoints import SMOLLM2, T5, WHISPER, Setup
from .texts import QUESTIONS, SENTENCES
from .translation import TASK, speech


def _along(model: Any, inputs: Any, tokens: list[int], start: Any = None) -> np.ndarray:
    step, rows = models.model_step(model, inputs, decoder_input_ids=start), []

    def recording(beams: sbs.Beams) -> Any:
        rows.append(step(beams))
        return rows[-1]

    sbs.greedy_search(recording, max_length=len(tokens), constraint=sbs.Trie([tokens]))
    return np.concatenate(rows)


@torch.no_grad()
def divergence(setup: Setup) -> None:
    """Along what the float32 model samples, from prompts that no export has seen."""
    torch.manual_seed(0)
    sampling = {"do_sample": True, "top_k": 0, "max_new_tokens": 48}
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    exact = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    model, generator = setup.ours(SMOLLM2), setup.ctranslate2(SMOLLM2, ctranslate2.Generator)
    turns = [[{"role": "user", "content": question}] for question in QUESTIONS[:6]]
    prompts = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    ours, theirs = [], []
    for prompt in prompts + tokenizer(SENTENCES[:10]).input_ids:
        whole, start = exact.generate(torch.tensor([prompt]), **sampling), len(prompt)
        expected = exact(whole).logits[0, start - 1 : -1].numpy()
        ours += divergences(expected, _along(model, prompt, whole[0, start:].tolist()))
        theirs += divergences(
            expected, np.array(generator.forward_batch(whole.tolist()))[0, start - 1 : -1]
        )
    print(f"  SmolLM2: {np.mean(ours):.4f}; CTranslate2 {np.mean(theirs):.4f}; {len(ours)} tokens")

    # Long enough for flash attention to take most keys in int8.
    ours, text = (
        [],
        tokenizer.encode(" ".join(SENTENCES + QUESTIONS) + "\n" + inspect.getsource(sbs.Sampler)),
    )
    for length in range(300, 2000, 200):
        whole = exact.generate(torch.tensor([text[:length]]), **sampling)
        expected = exact(whole).logits[0, length - 1 : -1].numpy()
        ours += divergences(expected, _along(model, text[:length], whole[0, length:].tolist()))
    print(f"  SmolLM2 after 300 to 1,900 tokens: {np.mean(ours):.4f}; {len(ours)} tokens")

    processor, prompt, clips = speech(WHISPER)
    exact = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)
    model, ours = setup.ours(WHISPER), []
    for features in processor(clips, sampling_rate=16_000, return_tensors="pt").input_features:
        tokens = exact.generate(features[None], language="en")[0].tolist()
        read = torch.tensor([prompt + tokens[:-1]])
        expected = exact(features[None], decoder_input_ids=read).logits[0, len(prompt) - 1 :]
        ours += divergences(expected.numpy(), _along(model, features, tokens, prompt))
    print(f"  whisper-tiny, along its transcripts: {np.mean(ours):.4f}; {len(ours)} tokens")

    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    exact = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    model, ours = setup.ours(T5), []
    for source in tokenizer([TASK + sentence for sentence in SENTENCES]).input_ids:
        whole = exact.generate(torch.tensor([source]), **sampling)
        expected = exact(torch.tensor([source]), decoder_input_ids=whole).logits[0, :-1].numpy()
        ours += divergences(expected, _along(model, source, whole[0, 1:].tolist()))
    print(f"  t5-small: {np.mean(ours):.4f}; {len(ours)} tokens")
