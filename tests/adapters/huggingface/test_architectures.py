"""Each kind of attention and cache is decoded right or refused by name."""

import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
import transformers
from support.torch_checks import (
    EQUAL,
    START,
    UNEQUAL,
    VOCABULARY,
    assert_decodes_right,
    assert_scored_right,
    padded,
    randomized,
    tiny,
    tiny_config,
    tiny_t5,
)

from sbs_fast.adapters.transformers import model_step

OWN_HEADS = {"num_key_value_heads": None, "head_dim": None}
MIXED_WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
MAMBA_HEADS = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 4}
LATENT = {
    "num_key_value_heads": 4,
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 4,
}
BART = {
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 32,
    "encoder_ffn_dim": 32,
}
RECURRENT = {"intermediate_size": None, "state_size": 4}


def bert_to_bert():
    config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(
        tiny_config("bert"), tiny_config("bert"), decoder_start_token_id=START
    )
    return randomized(transformers.EncoderDecoderModel(config))


DECODED = {
    "grouped queries": lambda: tiny("llama"),
    "eager attention": lambda: tiny("llama", "eager"),
    "learned positions": lambda: tiny("gpt2"),
    "positions from the mask": lambda: tiny("opt", ffn_dim=32, word_embed_proj_dim=32),
    "one key head": lambda: tiny("gpt_bigcode", **OWN_HEADS),
    "partial rotary": lambda: tiny("gptj", rotary_dim=4),
    "sliding window": lambda: tiny("mistral", sliding_window=5),
    "sliding window, eager": lambda: tiny("mistral", "eager", sliding_window=5),
    "window of two": lambda: tiny("mistral", sliding_window=2),
    "mixed windows": lambda: tiny("gemma3_text", **MIXED_WINDOWS),
    "window in the mask": lambda: tiny(
        "gpt_neo", attention_types=[[["global", "local"], 1]], window_size=5
    ),
    "chunked attention": lambda: tiny(
        "llama4_text", attention_chunk_size=5, intermediate_size_mlp=32
    ),
    "soft-capping": lambda: tiny("gemma2", "eager", attn_logit_softcapping=0.1, **MIXED_WINDOWS),
    "attention sinks": lambda: tiny("gpt_oss", num_local_experts=4, **MIXED_WINDOWS),
    "keys shared between layers": lambda: tiny(
        "gemma3n_text",
        num_hidden_layers=4,
        num_kv_shared_layers=2,
        sliding_window=5,
        layer_types=MIXED_WINDOWS["layer_types"] * 2,
        vocab_size_per_layer_input=VOCABULARY,
        hidden_size_per_layer_input=8,
    ),
    "ALiBi, bloom": lambda: tiny("bloom"),
    "ALiBi, falcon": lambda: tiny("falcon", alibi=True, **OWN_HEADS),
    "ALiBi, mpt": lambda: tiny("mpt"),
    "latent attention": lambda: tiny("deepseek_v3", **LATENT),
    "differential attention": lambda: tiny("diffllama"),
    "experts": lambda: tiny("mixtral"),
    "an unused cross-attention cache": lambda: tiny("megatron-bert", is_decoder=True),
    "recurrent, mamba": lambda: tiny("mamba", **RECURRENT),
    "recurrent, falcon_mamba": lambda: tiny("falcon_mamba", **RECURRENT),
    "recurrent, mamba2": lambda: tiny("mamba2", num_heads=8, n_groups=1, chunk_size=4, **RECURRENT),
    "hybrid, convolution": lambda: tiny("lfm2", layer_types=["conv", "full_attention"]),
    "hybrid, by layer": lambda: tiny("bamba", attn_layer_indices=[1], **MAMBA_HEADS),
    "hybrid, within a layer": lambda: tiny("falcon_h1", mamba_d_ssm=64, **MAMBA_HEADS),
    "hybrid, linear attention": lambda: tiny(
        "qwen3_5_text",
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=4,
        linear_value_head_dim=4,
    ),
    "t5": tiny_t5,
    "t5, eager": lambda: tiny_t5(attention="eager"),
    "bart": lambda: tiny("bart", decoder_start_token_id=START, **BART),
    "m2m_100": lambda: tiny("m2m_100", decoder_start_token_id=START, **BART),
    "bert to bert": bert_to_bert,
}

ONLY_UNPADDED = {
    "BartForCausalLM": lambda: tiny("bart", **BART),
    "RobertaForCausalLM": lambda: tiny("roberta", is_decoder=True),
    "XLMRobertaForCausalLM": lambda: tiny("xlm-roberta", is_decoder=True),
}

REFUSED = {
    "OpenAIGPTLMHeadModel: it takes no transformers Cache": lambda: tiny("openai-gpt"),
    "RwkvForCausalLM: it takes no transformers Cache": lambda: tiny("rwkv"),
    "BertLMHeadModel: it returns no cache": lambda: tiny("bert"),
    "RecurrentGemmaForCausalLM: it returns no cache": lambda: tiny(
        "recurrent_gemma", num_hidden_layers=3, lru_width=32
    ),
    "MiniMaxForCausalLM: its cache is a MiniMaxCache": lambda: tiny("minimax"),
    "DeepseekV32ForCausalLM: its cache has a Dynamic(Compressed|Indexed)Layer": lambda: tiny(
        "deepseek_v32", **LATENT
    ),
    "MoshiForCausalLM: its logits with a cache differ": lambda: tiny("moshi", ffn_dim=32),
}


@pytest.mark.parametrize("prompts", [EQUAL, UNEQUAL, [[7]]], ids=["equal", "padded", "one token"])
@pytest.mark.parametrize("name", DECODED)
def test_log_probs_match_a_fresh_scoring(name, prompts):
    assert_decodes_right(DECODED[name](), prompts)


@pytest.mark.parametrize("name", ONLY_UNPADDED)
def test_a_model_that_padding_would_shift_takes_only_equal_prompts(name):
    model = ONLY_UNPADDED[name]()
    assert_decodes_right(model, EQUAL)
    with pytest.raises(ValueError, match=f"{name}: padding would shift its positions"):
        model_step(model, **padded(UNEQUAL))


@pytest.mark.parametrize("message", REFUSED)
def test_other_caches_are_refused_by_name(message):
    model = REFUSED[message]()
    with pytest.raises(ValueError, match=message):
        model_step(model, **padded(EQUAL))


@pytest.mark.parametrize("kind", ["t5", "mt5", "umt5", "longt5"])
def test_padded_decoder_prompts(kind):
    model, starts = tiny_t5(kind), [[START, 5, 6, 7], [START]]
    decoder = {f"decoder_{name}": value for name, value in padded(starts).items()}
    step = model_step(model, **padded(EQUAL), **decoder)
    results = sbs.stochastic_beam_search(step, 3, max_length=6, batch=2, seed=1)
    assert_scored_right(model, EQUAL, results, starts)


LONG_ROPE = {
    "rope_type": "longrope",
    "original_max_position_embeddings": 10,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "factor": 4.0,
}


@pytest.mark.parametrize(
    "config",
    [
        {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 10},
        {"rope_parameters": LONG_ROPE, "max_position_embeddings": 40},
    ],
    ids=["dynamic", "longrope"],
)
def test_rotary_frequencies_may_not_change_under_the_cache(config):
    model = tiny("llama", **config)
    assert_decodes_right(model, EQUAL, max_length=7)  # the model reads 10 tokens
    with pytest.raises(ValueError, match="rotary frequencies change past 10 tokens"):
        sbs.greedy_search(model_step(model, **padded(EQUAL)), max_length=8, batch=2)


def test_longrope_serves_prompts_that_are_all_past_its_switch():
    model = tiny("llama", rope_parameters=LONG_ROPE, max_position_embeddings=40)
    assert_decodes_right(model, [list(range(4, 15)), list(range(4, 18))])
    with pytest.raises(ValueError, match="rotary frequencies"):
        model_step(model, **padded([[5, 6], list(range(4, 18))]))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.15)]
)
def test_other_precisions(dtype, tolerance):
    model = tiny("llama").to(dtype)
    step = model_step(model, **padded(UNEQUAL))
    results = sbs.stochastic_beam_search(step, 4, max_length=6, batch=3, seed=1)
    assert_scored_right(model, UNEQUAL, results, tolerance=tolerance)
