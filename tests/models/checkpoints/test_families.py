"""Each family, and each of its switches, against transformers."""

import numpy as np
import pytest

import sbs_fast as sbs
from sbs_fast.reference import log_softmax

pytest.importorskip("transformers")

import torch
import transformers as hf
from support import tiny

from sbs_fast import models
from sbs_fast.models._checkpoints import _t5

YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 175}
TWO_VOCABULARIES = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 41}
SWITCHES = [
    ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 99.0}}),
    ("llama", {"rope_parameters": YARN | {"beta_fast": 9, "beta_slow": 2, "truncate": False}}),
    ("llama", {"rope_parameters": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("llama", {"rope_parameters": YARN | {"attention_factor": 1.5}}),
    ("llama", {"hidden_act": "gelu", "rms_norm_eps": 0.01, "head_dim": 14}),
    ("llama", {"num_key_value_heads": 1}),
    ("mistral", {"sliding_window": None}),
    ("mistral", {"sliding_window": 200, "attention_bias": True}),  # which Mistral ignores
    ("qwen2", {"use_sliding_window": False, "tie_word_embeddings": True}),
    ("qwen3", {"attention_bias": True, "use_sliding_window": True, "max_window_layers": 1}),
    ("granite", {"attention_bias": True, "tie_word_embeddings": False}),
    ("phi3", {"hidden_size": 32, "partial_rotary_factor": 0.5, "tie_word_embeddings": True}),
    ("smollm3", {"use_sliding_window": True, "sliding_window": 5, "tie_word_embeddings": False}),
    ("smollm3", {"no_rope_layers": [0, 1, 1, 0], "attention_bias": True, "mlp_bias": True}),
    ("gemma3", {"attention_bias": True, "tie_word_embeddings": False}),
    ("gpt2", {"n_positions": 700, "scale_attn_weights": False, "tie_word_embeddings": False}),
    ("gpt2", {"n_positions": 700, "layer_norm_epsilon": 0.01, "activation_function": "relu"}),
    ("t5", {"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128}),
    ("t5", {"feed_forward_proj": "gated-silu", "layer_norm_epsilon": 0.01}),
    ("bart", {"max_position_embeddings": 700, "tie_word_embeddings": False}),
    ("mbart", {"scale_embedding": False, "tie_word_embeddings": False}),
    ("marian", {"max_position_embeddings": 700} | TWO_VOCABULARIES),
    ("marian", {"max_position_embeddings": 700, "d_model": 27, "encoder_attention_heads": 3}),
    ("m2m100", {"d_model": 27, "encoder_attention_heads": 3, "activation_function": "gelu"}),
    ("whisper", {"scale_embedding": True, "tie_word_embeddings": False}),
]


def load(folder, **options):
    return models.load(folder, progress=False, **options)


def long_lengths(model):
    return (600, 200) if (model.manifest.max_positions or 700) >= 700 else (25, 3)


def reloaded(model):
    """As transformers loads it, which ties and unties as it sees fit."""
    folder = tiny.save(model)
    return load(folder), type(model).from_pretrained(folder, dtype=torch.float32)


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_each_family(name):
    model = load(tiny.checkpoint_of(name))
    tiny.assert_alike(model, tiny.model_of(name), name)
    tiny.assert_alike(model, tiny.model_of(name), name, long_lengths(model))


@pytest.mark.parametrize(("name", "changes"), SWITCHES)
def test_each_switch(name, changes):
    ours, theirs = reloaded(tiny.make(name, **changes))
    tiny.assert_alike(ours, theirs, name, long_lengths(ours))


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_int8_is_close(name):
    model = load(tiny.checkpoint_of(name), int8=True)
    for lengths in (1, 13, 6), long_lengths(model):
        logits = tiny.both_logits(model, tiny.model_of(name), tiny.inputs_of(name, lengths))
        ours, theirs = map(log_softmax, logits)
        assert 1e-7 < (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean() < 0.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["gemma3", "phi3", "gpt2", "flan-t5", "mbart", "whisper"])
def test_weights_of_each_type_give_the_results_of_float32(name, dtype):
    tiny.assert_alike(*reloaded(tiny.make(name).to(dtype)), name)


@pytest.mark.parametrize("name", ["llama 3", "t5", "mt5", "bart"])
def test_the_tensors_decide_what_is_tied(name):
    model = tiny.make(name)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 5)
    tiny.assert_alike(load(tiny.save(model)), model, name)


def test_gemma_with_eyes_is_read_for_its_text():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "patch_size": 2}
    config = hf.Gemma3Config(
        text_config=tiny.CONFIGS["gemma3"][1],
        vision_config=sizes | {"num_attention_heads": 1, "image_size": 4},
        mm_tokens_per_image=1,
    )
    ours, theirs = reloaded(hf.Gemma3ForConditionalGeneration(config))
    tiny.assert_alike(ours, theirs)


def test_yarn_runs_as_far_as_it_stretches():
    ours, theirs = reloaded(tiny.make("llama", rope_parameters=YARN, max_position_embeddings=175))
    assert ours.manifest.max_positions == 700
    tiny.assert_alike(ours, theirs, lengths=(680,))


def test_longrope_ends_where_its_frequencies_would_change():
    step = models.model_step(load(tiny.checkpoint_of("phi4")), [5] * 700)
    with pytest.raises(ValueError, match="has 700 positions"):
        sbs.greedy_search(step, max_length=2)


@pytest.mark.parametrize("looks_ahead", [False, True])
@pytest.mark.parametrize(("count", "reach"), [(32, 128), (32, 256), (64, 128), (16, 64), (32, 512)])
def test_t5_puts_each_distance_in_its_bucket(count, reach, looks_ahead):
    bucket_of = hf.models.t5.modeling_t5.T5Attention._relative_position_bucket
    expected = bucket_of(torch.arange(-reach, reach + 1), looks_ahead, count, reach)
    assert _t5._buckets(count, reach, looks_ahead).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t5", [[0, 2, 7, 9], [0], [0, 3, 3]]),
        ("bart", [[2, 7, 9], [2, 0], [2, 3, 3]]),
        ("whisper", [[2, 7, 9], [0], [3, 3]]),
    ],
)
def test_each_input_has_its_own_decoder_prompt_after_the_start_token(name, read):
    ours, starts = load(tiny.checkpoint_of(name)), [[2, 7, 9], [0], [3, 3]]
    tiny.assert_alike(ours, tiny.model_of(name), name, starts=starts, read=read)
