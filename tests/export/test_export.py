"""The export command, and its folders against transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import sbs_fast as sbs
from sbs_fast.reference import log_softmax

pytest.importorskip("transformers")

import torch
import transformers as hf
from safetensors import safe_open
from support import tiny
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from sbs_fast import models
from sbs_fast.export import _export, _families, export


def both_logits(name, int8, lengths=(1, 13, 6), starts=None, read=None):
    """Ours and transformers', for every row of a search whose inputs end at different depths."""
    inputs, seen = tiny.inputs_of(name, lengths), []
    step = models.model_step(
        models.load(tiny.folder_of(name, int8)), inputs, decoder_input_ids=starts
    )
    expected = tiny.uncached_step(tiny.model_of(name), inputs, read)

    def recording(beams):
        seen.append((step(beams), expected(beams)))
        return seen[-1][1]

    limits = [12, 3, 7][: len(inputs)]
    sbs.stochastic_beam_search(recording, 3, max_length=limits, batch=len(inputs), seed=1)
    return map(np.concatenate, zip(*seen, strict=True))


@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_float32_gives_the_logits_of_transformers(name):
    ours, theirs = both_logits(name, int8=False)
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "lengths"),
    [(name, (1, 13, 6)) for name in tiny.CONFIGS] + [("llama", (600, 200)), ("t5", (600, 200))],
)
def test_int8_is_close(name, lengths):
    ours, theirs = map(log_softmax, both_logits(name, True, lengths))
    assert 1e-7 < (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean() < 5e-3


@pytest.mark.parametrize("name", ["llama", "mistral", "t5"])
def test_inputs_longer_than_one_pass(name):
    ours, theirs = both_logits(name, int8=False, lengths=(600, 200))
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t5", [[0, 2, 7, 9], [0], [0, 3, 3]]),
        ("bart", [[2, 7, 9], [2, 0], [2, 3, 3]]),
        ("whisper", [[2, 7, 9], [0], [3, 3]]),
    ],
)
def test_each_input_has_its_own_decoder_prompt_after_the_start_token(name, read):
    ours, theirs = both_logits(name, int8=False, starts=[[2, 7, 9], [0], [3, 3]], read=read)
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_the_tokenizer_keeps_no_truncation_or_padding_from_its_last_call(tmp_path):
    words = Tokenizer(WordLevel({"<pad>": 0, "?": 1, "word": 2}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tuned = hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")
    tuned("word", truncation=True, padding="max_length", max_length=16)
    checkpoint = tiny.save(tiny.model_of("llama"))
    tuned.save_pretrained(checkpoint)
    export(checkpoint, tmp_path / "out")
    tokenizer = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    assert [tokenizer.encode("word " * count).ids for count in (1, 40)] == [[2], [2] * 40]


def test_a_forced_first_token_is_part_of_the_start(tmp_path):
    model = tiny.make("bart")
    model.generation_config.forced_bos_token_id = 0
    model.generation_config.no_repeat_ngram_size = 3
    report = export(tiny.save(model), tmp_path / "out")
    assert models.load(tmp_path / "out").manifest.start_tokens == [2, 0]
    assert report.search_settings == {"no_repeat_ngram_size": 3, "forced_eos_token_id": 2}


def test_every_setting_that_is_left_to_the_search_is_reported(tmp_path):
    model, settings = tiny.make("llama"), {"min_new_tokens": 3, "forced_bos_token_id": 4}
    model.generation_config.update(**settings)
    assert export(tiny.save(model), tmp_path / "out").search_settings == settings


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", ["llama 3", "gpt2", "t5", "bart", "marian", "whisper"])
def test_a_tied_embedding_is_stored_once(name, int8):
    with safe_open(tiny.folder_of(name, int8) / "weights.safetensors", "np") as file:
        shapes = [file.get_slice(key).get_shape() for key in file.keys()]  # noqa: SIM118
    assert sum(len(shape) == 2 and shape[0] == tiny.VOCABULARY for shape in shapes) == 1


def test_a_token_that_the_model_masks(tmp_path):
    model = tiny.make("marian")
    model.final_logits_bias[0, 0] = -np.inf
    assert export(tiny.save(model), tmp_path / "out", int8=True).kl < 5e-3


def test_a_row_of_zeros_in_int8(tmp_path):
    model = tiny.make("t5")
    for layer in model.decoder.block:  # a ReLU that lets nothing through, and no attention
        layer.layer[2].DenseReluDense.wi.weight.data.zero_()
        layer.layer[0].SelfAttention.v.weight.data.zero_()
    assert export(tiny.save(model), tmp_path / "out", int8=True).kl < 5e-3


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"hidden_act": "relu2"}, "hidden_act='relu2'"),
        (
            "llama",
            {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
            "rope_type='dynamic'",
        ),
        ("llama", {"is_causal": False}, "is_causal=False"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention=True"),
        ("bart", {"activation_function": "tanh"}, "activation_function='tanh'"),
    ],
)
def test_a_setting_is_refused_by_name(name, changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export(tiny.save(tiny.make(name, **changes)), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_other_checkpoints_are_refused_by_name(tmp_path):
    hf.GemmaConfig().save_pretrained(tmp_path / "gemma")
    hf.LlamaConfig(quantization_config={"quant_method": "gptq"}).save_pretrained(tmp_path / "gptq")
    for checkpoint, message in [
        (tmp_path / "gemma", "architecture 'gemma'"),
        (tmp_path / "gptq", "quantization_config='gptq'"),
        (tiny.save(tiny.make("llama").model), "no weights for lm_head"),
        (tiny.folder_of("llama", False), "is an export already"),
    ]:
        with pytest.raises(ValueError, match=message):
            export(checkpoint, tmp_path / "out")
    with pytest.raises(OSError, match="there is no folder"):
        export(tmp_path / "mistyped", tmp_path / "out")


@pytest.mark.parametrize("int8", [False, True])
def test_the_check_catches_a_small_mistake_and_writes_nothing(int8, tmp_path, monkeypatch):
    def misread(model):
        blueprint = _families.read_blueprint(model)
        blueprint.manifest.attentions["decoder"].scales[1] *= 1.03
        return blueprint

    monkeypatch.setattr(_export, "read_blueprint", misread)
    with pytest.raises(ValueError, match="does not reproduce this LlamaForCausalLM"):
        export(tiny.save(tiny.make("llama")), tmp_path / "out", int8=int8)
    assert list(tmp_path.iterdir()) == []


def test_a_model_that_int8_spoils_is_refused(tmp_path):
    model = tiny.make("llama")
    with torch.no_grad():
        model.lm_head.weight += 300 * model.lm_head.weight[0]  # which the softmax cancels
    with pytest.raises(ValueError, match="export it in float32"):
        export(tiny.save(model), tmp_path / "out", int8=True)


def test_the_command(tmp_path):
    def command():
        arguments = [sys.executable, "-m", "sbs_fast", "export", checkpoint, "a/b", "--int8"]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    checkpoint = tiny.save(tiny.model_of("gpt2"))
    first = command()
    assert "mean KL" in first.stdout and "checking int8: 100%" in first.stderr
    manifest = (tmp_path / "a/b/model.json").read_text()
    assert json.loads(manifest)["model"]["int8"]
    second = command()
    assert second.returncode == 1 and "remove it" in second.stderr
    assert "Traceback" not in second.stderr
    assert (tmp_path / "a/b/model.json").read_text() == manifest
