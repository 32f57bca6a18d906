"""Small random models of every family that sbs_fast loads, and what they should give."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import sbs_fast as sbs
from sbs_fast import models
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
_MANY = {"num_hidden_layers": 4}
_LONGROPE = {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.75}
_LONGROPE |= {"short_factor": [1.0, 1.5, 2.5], "long_factor": [2.0, 4.0, 8.0]}
_GEMMA = _LLAMA | _MANY | {"head_dim": 10, "query_pre_attn_scalar": 7, "sliding_window": 5}
_GEMMA |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
_GEMMA["rope_parameters"] = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
}
_GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.22, "logits_scaling": 0.7}
_GRANITE |= {"attention_multiplier": 0.3, "tie_word_embeddings": True, "mlp_bias": True}
_LONG_BART = _BART | {"max_position_embeddings": 700, "scale_embedding": True}

CONFIGS = {
    "llama": ("llama", _LLAMA),
    "llama with biases": ("llama", _LLAMA | {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", _LLAMA | {"rope_parameters": _LLAMA3, "tie_word_embeddings": True}),
    "wide llama": (
        "llama",
        _LLAMA | {"hidden_size": 72, "intermediate_size": 140, "tie_word_embeddings": True},
    ),
    "mistral": ("mistral", _LLAMA | {"sliding_window": 5, "head_dim": 18}),
    "ministral": (
        "ministral",
        _LLAMA
        | {"sliding_window": 5, "head_dim": 18}
        | {"layer_types": ["full_attention", "sliding_attention"]},
    ),
    "qwen2": (
        "qwen2",
        _LLAMA | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    ),
    "qwen3": (
        "qwen3",
        _LLAMA | {"head_dim": 10, "rope_parameters": _SCALED | {"rope_type": "yarn"}},
    ),
    "granite": ("granite", _LLAMA | _GRANITE),
    "phi3": ("phi3", _LLAMA | {"sliding_window": 7}),
    "phi4": (
        "phi3",
        _LLAMA
        | {"hidden_size": 32, "rope_parameters": _LONGROPE}
        | {"max_position_embeddings": 5600, "original_max_position_embeddings": 700},
    ),
    "smollm3": ("smollm3", _LLAMA | _MANY | {"no_rope_layer_interval": 2}),
    "gemma3": ("gemma3_text", _GEMMA),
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
    "mt5": ("mt5", _T5),
    "mbart": ("mbart", _LONG_BART),
    "pegasus": ("pegasus", _LONG_BART | {"activation_function": "relu"}),
    "m2m100": ("m2m_100", _LONG_BART | {"encoder_layerdrop": 0.0}),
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
        if not (
            kind in ("marian", "pegasus") and "embed_positions" in key
        ):  # which loading computes afresh
            is_gain = values.ndim == 1 and key.endswith("weight") and kind != "gemma3_text"
            values.normal_(float(is_gain), 0.2)
    return model.eval()


def save(model, **options):
    folder = Path(tempfile.mkdtemp(dir=_folders.name))
    model.save_pretrained(folder, **options)
    return folder


model_of = cache(make)


@cache
def checkpoint_of(name):
    return save(model_of(name))


@cache
def folder_of(name, int8):
    export(checkpoint_of(name), folder := tempfile.mkdtemp(dir=_folders.name), int8=int8)
    return Path(folder)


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


def both_logits(ours, theirs, inputs, starts=None, read=None):
    """Those of our model and of transformers', for every row of a search over the inputs."""
    step, seen = models.model_step(ours, inputs, decoder_input_ids=starts), []
    expected = uncached_step(theirs, inputs, read)

    def recording(beams):
        seen.append((step(beams), expected(beams)))
        return seen[-1][1]

    # M2M100 gives padding a position of its own, and a search never writes it.
    options = {"penalties": sbs.Penalties(bias={0: -np.inf}), "batch": len(inputs), "seed": 1}
    sbs.stochastic_beam_search(recording, 3, max_length=[12, 3, 7][: len(inputs)], **options)
    return map(np.concatenate, zip(*seen, strict=True))


def assert_alike(ours, theirs, name="", lengths=(1, 13, 6), **options):
    found, expected = both_logits(ours, theirs, inputs_of(name, lengths), **options)
    np.testing.assert_allclose(found, expected, atol=2e-4)
