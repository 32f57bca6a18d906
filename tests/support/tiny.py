"""Small random models of every family that the exporter takes, and what they should give."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers as hf

from sbs_fast.export import export

VOCABULARY = 50
_TOKENS = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
_LLAMA = _TOKENS | {
    "hidden_size": 24,
    "intermediate_size": 37,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 700,
}
_GPT2 = _TOKENS | {"n_embd": 30, "n_layer": 3, "n_head": 3, "n_positions": 40}
_T5 = _TOKENS | {"d_model": 24, "d_kv": 7, "d_ff": 37, "num_heads": 3, "num_layers": 2}
_T5 |= {"decoder_start_token_id": 0, "relative_attention_num_buckets": 8}
_T5 |= {"relative_attention_max_distance": 9}
_BART = _TOKENS | {"d_model": 24, "decoder_start_token_id": 2, "encoder_layers": 1}
_BART |= {"decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 3}
_BART |= {"encoder_ffn_dim": 37, "decoder_ffn_dim": 20}
_WHISPER = {"num_mel_bins": 5, "max_source_positions": 21, "max_target_positions": 40}
_SCALED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 175}
_LLAMA3 = _SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}

CONFIGS = {
    "llama": ("llama", _LLAMA),
    "llama with biases": ("llama", _LLAMA | {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", _LLAMA | {"rope_parameters": _LLAMA3, "tie_word_embeddings": True}),
    "mistral": ("mistral", _LLAMA | {"sliding_window": 5, "head_dim": 18}),
    "qwen2": (
        "qwen2",
        _LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    ),
    "qwen3": (
        "qwen3",
        _LLAMA | {"head_dim": 10, "rope_parameters": _SCALED | {"rope_type": "yarn"}},
    ),
    "gpt2": ("gpt2", _GPT2 | {"scale_attn_by_inverse_layer_idx": True}),
    "t5": ("t5", _T5),
    "flan-t5": (
        "t5",
        _T5
        | {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_decoder_layers": 3,
        },
    ),
    "bart": ("bart", _BART | {"max_position_embeddings": 40}),
    "marian": (
        "marian",
        _BART
        | {"max_position_embeddings": 40, "scale_embedding": True, "activation_function": "swish"},
    ),
    "whisper": ("whisper", _BART | _WHISPER | {"begin_suppress_tokens": None}),
}

_folders = tempfile.TemporaryDirectory()


def make(name, **changes):
    """Every parameter is random, so that a norm's gain or a bias cannot be lost unnoticed."""
    kind, settings = CONFIGS[name]
    config = hf.AutoConfig.for_model(kind, **settings | changes)
    loader = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    torch.manual_seed(0)
    model = (hf.AutoModelForSpeechSeq2Seq if kind == "whisper" else loader).from_config(config)
    for key, values in model.state_dict().items():
        if not (kind == "marian" and "embed_positions" in key):  # which loading computes afresh
            is_gain = values.ndim == 1 and key.endswith("weight")
            values.normal_(float(is_gain), 0.2)
    return model.eval()


def save(model):
    folder = Path(tempfile.mkdtemp(dir=_folders.name))
    model.save_pretrained(folder)
    return folder


model_of = cache(make)


@cache
def folder_of(name, int8):
    checkpoint = save(model_of(name))
    export(checkpoint, checkpoint / "exported", int8=int8)
    return checkpoint / "exported"


def inputs_of(name, lengths, seed=0):
    rng = np.random.default_rng(seed)
    if name == "whisper":
        return list(rng.normal(size=(len(lengths), 5, 42)).astype(np.float32))
    return [rng.integers(2, VOCABULARY, size=length) for length in lengths]


def uncached_step(model, inputs, starts=None):
    def logits(index, tokens):
        given = torch.tensor(inputs[index])[None]
        if not model.config.is_encoder_decoder:
            return model(torch.cat([given, torch.tensor(tokens)[None]], 1)).logits[0, -1]
        start = starts[index] if starts else [model.config.decoder_start_token_id]
        return model(given, decoder_input_ids=torch.tensor([[*start, *tokens]])).logits[0, -1]

    def step(beams):
        with torch.no_grad():
            return torch.stack(list(map(logits, beams.input_indices, beams.tokens))).numpy()

    return step
