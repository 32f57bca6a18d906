"""The ways that a checkpoint can be stored, and what is refused."""

import json
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
from support import STORED, output_of

import sbs_fast as sbs

pytest.importorskip("transformers")

import huggingface_hub as hub
import sentencepiece
import torch
import transformers as hf
from huggingface_hub.utils import httpx
from safetensors.torch import load_file, save_file
from support import tiny

from sbs_fast import models
from sbs_fast.models._checkpoints._files import Location


def copy_of(name, tmp_path, file="config.json", **changes):
    folder = shutil.copytree(tiny.checkpoint_of(name), tmp_path / "checkpoint")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def with_tensors(name, tmp_path, edit):
    path = copy_of(name, tmp_path) / "model.safetensors"
    save_file(edit({key: each.clone() for key, each in load_file(path).items()}), path)
    return path.parent


def test_it_needs_no_torch_and_says_nothing_of_it(tmp_path):
    code = f"""
        import contextlib, io, sys
        from importlib.machinery import PathFinder
        find = PathFinder.find_spec
        PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
        with contextlib.redirect_stderr(io.StringIO()) as shown:
            from sbs_fast import export, models
            print(models.load({str(tiny.checkpoint_of("gemma3"))!r}, int8=True))
            export.export({str(tiny.checkpoint_of("whisper"))!r}, {str(tmp_path)!r}, int8=True)
        print("torch" in sys.modules, "Torch" in shown.getvalue(), "export" in shown.getvalue())
    """
    assert output_of(code).splitlines() == ["Model(gemma3_text, int8)", "False False True"]


def test_without_the_extra_the_error_names_it():
    code = f"""
        import sys
        sys.modules["transformers"] = None
        from sbs_fast import models
        try:
            models.load({str(tiny.checkpoint_of("llama"))!r})
        except ImportError as error:
            print(error)
    """
    assert "its export extra" in output_of(code)


def test_shards():
    folder = tiny.save(tiny.model_of("bart"), max_shard_size="9kB")
    assert len(list(folder.glob("*.safetensors"))) > 3
    tiny.assert_alike(models.load(folder), tiny.model_of("bart"))
    (lost := next(folder.glob("*2-of*"))).unlink()
    with pytest.raises(ValueError, match=f"lacks {lost.name}"):
        models.load(folder)


@pytest.mark.parametrize("status", [404, 429, 503])
def test_a_busy_hub_is_not_taken_for_an_absent_file(monkeypatch, status):
    def answer(url):
        response = httpx.Response(status, request=httpx.Request("HEAD", url))
        raise hub.errors.HfHubHTTPError(f"status {status}", response=response)

    monkeypatch.setattr(hub, "get_hf_file_metadata", answer)
    with nullcontext() if status == 404 else pytest.raises(OSError, match=str(status)):
        assert not Location("some/model").has("generation_config.json")


def test_a_tokenizer_that_is_only_a_sentencepiece_file(tmp_path):
    folder, lines = copy_of("t5", tmp_path), iter(["the old house"])
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=lines, model_prefix=folder / "spiece", vocab_size=12, minloglevel=2
    )
    assert "tokenizer.json" in models.load(folder).companion_files()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_bin_file_with_every_name_of_its_tied_weights(tmp_path, is_zip):
    (folder := copy_of("t5", tmp_path)).joinpath("model.safetensors").unlink()
    state = tiny.model_of("t5").state_dict()
    torch.save(state, folder / "pytorch_model.bin", _use_new_zipfile_serialization=is_zip)
    tiny.assert_alike(models.load(folder), tiny.model_of("t5"))


def test_no_code_of_a_checkpoint_runs(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    folder = copy_of("llama", tmp_path, auto_map=classes)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    models.load(folder, int8=True)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Marker()}, folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match="holds more than tensors"):
        models.load(folder)
    assert not (tmp_path / "ran").exists()


def test_names_without_their_wrapper_and_tensors_that_are_harmless(tmp_path):
    def as_published(tensors):
        plain = {key.removeprefix("transformer."): each for key, each in tensors.items()}
        return plain | {"h.0.attn.bias": torch.ones(1, 1, 40, 40, dtype=torch.bool)}

    ours = models.load(with_tensors("gpt2", tmp_path, as_published))
    tiny.assert_alike(ours, tiny.model_of("gpt2"))


NORM = "model.norm.weight"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x | {"model.layers.0.self_attn.sinks": torch.ones(4)}, "no use for .*sinks"),
        (lambda x: x | {"model.layers.1.mlp.up_proj.bias": torch.ones(37)}, "no use for .*bias"),
        (lambda x: {k: v for k, v in x.items() if k != NORM}, "no weights for norm.weight"),
        (lambda x: {k: v for k, v in x.items() if "lm_head" not in k}, "no weights for lm_head"),
        (lambda x: x | {NORM: x[NORM].to(torch.float8_e4m3fn)}, "norm.weight .* quantised"),
        (lambda x: x | {NORM: torch.ones(5)}, "do not fit its config"),
    ],
)
def test_a_tensor_is_refused_by_name(tmp_path, edit, message):
    with pytest.raises(ValueError, match=message):
        models.load(with_tensors("llama", tmp_path, edit))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("llama", {"hidden_act": "relu2"}, "hidden_act='relu2'"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "type='dynamic'"),
        ("llama", {"rope_parameters": {"mrope_section": [1]}}, "mrope_section"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ("llama", {"sliding_window": 4}, "sliding_window=4"),
        ("llama", {"num_hidden_layers": "two"}, "(?s)config.json .* is wrong.*num_hidden_layers"),
        ("llama", {"rope_parameters": {"rope_type": "llama3"}}, "(?s)is wrong.*factor"),
        ("llama", {"is_causal": False}, "is_causal=False"),
        ("llama", {"quantization_config": {"quant_method": "gptq"}}, "quantization_config='gptq'"),
        ("llama", {"model_type": "gemma"}, "architecture 'gemma'"),
        ("llama", {"num_hidden_layers": 1}, r"no use for the tensors layers\.1\."),
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping=30"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping=50"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention=True"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention=True"),
        ("bart", {"activation_function": "tanh"}, "activation_function='tanh'"),
        ("bart", {"is_decoder": True}, "is_decoder=True"),
    ],
)
def test_a_setting_is_refused_by_name(tmp_path, name, changes, message):
    with pytest.raises(ValueError, match=message):
        models.load(copy_of(name, tmp_path, **changes))


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "generation_config.json"])
def test_a_damaged_file_is_named(tmp_path, file):
    path = copy_of("llama", tmp_path) / file
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{file}.* damaged|damaged.*{file}"):
        models.load(path.parent)


def test_what_is_no_model(tmp_path):
    (folder := copy_of("llama", tmp_path)).joinpath("model.safetensors").unlink()
    with pytest.raises(ValueError, match="has no weights"):
        models.load(folder)
    with pytest.raises(NotADirectoryError, match="give the folder"):
        models.load(folder / "config.json")
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        models.load(str(tmp_path / "mistyped"))


def test_int8_is_refused_for_a_float_folder():
    assert models.load(STORED / "model-2-t5-int8", int8=True).manifest.int8
    with pytest.raises(ValueError, match="exported without int8"):
        models.load(STORED / "model-2-gpt2", int8=True)


def test_a_model_that_int8_spoils_is_refused():
    model = tiny.make("llama")
    with torch.no_grad():
        model.lm_head.weight += 300 * model.lm_head.weight[0]  # which the softmax cancels
    with pytest.raises(ValueError, match="int8 spoils this model"):
        models.load(tiny.save(model), int8=True)


def test_outliers_cost_int8_little():
    def error_of(model):
        ours = models.load(tiny.save(model), int8=True)
        found, expected = tiny.both_logits(ours, model, tiny.inputs_of("llama", [9]))
        return np.abs(found - expected).mean()

    model = tiny.make("llama", hidden_size=64)
    usual = error_of(model)
    with torch.no_grad():
        for layer in model.model.layers:  # the same function, with one channel 100 times the rest
            layer.post_attention_layernorm.weight[3] *= 100
            layer.mlp.gate_proj.weight[:, 3] /= 100
            layer.mlp.up_proj.weight[:, 3] /= 100
    assert error_of(model) < 1.6 * usual


def test_the_generation_config_is_the_checkpoints(tmp_path):
    settings = {"num_beams": 4, "min_length": 6, "eos_token_id": [1, 7]}
    folder = copy_of("bart", tmp_path, "generation_config.json", **settings)
    sbs.export.export(folder, tmp_path / "out")
    for model in map(models.load, [folder, tmp_path / "out"]):
        assert model.generation_config.items() >= settings.items() and model.eos == [1, 7]
    assert models.load(STORED / "model-1-bart").generation_config is None


def test_an_older_checkpoint_has_those_settings_in_its_config(tmp_path):
    folder = copy_of("bart", tmp_path, num_beams=4, forced_bos_token_id=9)
    (folder / "generation_config.json").unlink()
    expected = hf.AutoModelForSeq2SeqLM.from_pretrained(folder).generation_config
    model = models.load(folder)
    assert model.generation_config["num_beams"] == expected.num_beams == 4
    assert model.start_tokens == [2, 9]
