"""Small random models with real kinds of tokenizer, for `TextModel`."""

from functools import cache

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import sbs_fast as sbs
from support import tiny

CORPUS = ["the old house is small.", "a small dog is at the door.", "香蕉 and 🍌 are the same"] * 9
CONTROLS = ["<pad>", "</s>", "<unk>", "<|user|>", "<|end|>"]
TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{% if turn.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}"
    "{% if turn.skip %}{% continue %}{% endif %}\n"
    "  {% generation %}<|user|>{{ turn.role | tojson }} {{ turn.content | trim }}"
    "{% endgeneration %}<|end|>\n{% endfor %}{% if add_generation_prompt %}<|user|>{% endif %}"
)


def wrapped(backend):
    names = {"pad_token": "<pad>", "bos_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    backend.add_special_tokens(CONTROLS)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATE, **names)


@cache
def tokenizer_of(kind):
    """Byte-level BPE as in GPT-2, pieces with bytes as in Llama 2, or pieces alone as in T5."""
    if kind == "bytes":
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=300, special_tokens=CONTROLS, initial_alphabet=alphabet, show_progress=False
        )
        backend.train_from_iterator(CORPUS, trainer)
        return wrapped(backend)
    pieces = [*"▁abcdefghijklmnopqrstuvwxyz.0123456789", "▁the", "▁old", "▁a", "ou", "ll", "▁sm"]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)] * (kind == "pieces with bytes")
    listed = [(each, -1.0) for each in CONTROLS + pieces]
    backend = Tokenizer(models.Unigram(listed, 2, byte_fallback=kind == "pieces with bytes"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    if kind == "pieces":
        backend.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    else:
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return wrapped(backend)


@cache
def checkpoint(family, kind):
    """Return the folder, and transformers' model."""
    tokenizer = tokenizer_of(kind)
    limit = {"max_position_embeddings": 700} if family == "bart" else {}
    model = tiny.make(family, vocab_size=len(tokenizer), **limit)
    if family != "llama":  # or it would repeat one token
        with torch.no_grad():
            for name, values in model.named_parameters():
                values *= 4 if values.ndim == 2 and "decoder" in name else 1
    model.generation_config.forced_eos_token_id = None
    tokenizer.save_pretrained(folder := tiny.save(model))
    return folder, model


def text_model(family="llama", kind="bytes", **config):
    return sbs.TextModel(checkpoint(family, kind)[0], generation_config=config, progress=False)


def scripted(model, logits_after):
    """Make the engine give `logits_after(tokens)` for each row, in place of its own."""

    def step(requests, beams):
        rows = [each.tokens.tolist() for each in beams]
        return [np.array(list(map(logits_after, each)), np.float32) for each in rows]

    model.engine.step = step
    return model


def writing(model, *sequences):
    """Make the engine write one of these lists of tokens, each token being equally likely."""

    def logits_after(tokens):
        logits = np.full(model.engine.manifest.vocab_size, -np.inf)
        for each in sequences:
            if each[: len(tokens)] == tokens:
                logits[[*each, 1][len(tokens)]] = 0
        return logits

    return scripted(model, logits_after)
