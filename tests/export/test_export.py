"""The export command, and its folders against transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import transformers as hf
from safetensors import safe_open
from support import tiny
from tokenizers import Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from sbs_fast import models
from sbs_fast.export import export
from sbs_fast.models._checkpoints import _checkpoint, _llama


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("name", tiny.CONFIGS)
def test_a_folder_gives_the_bits_of_its_checkpoint(name, int8):
    def terms(folder):
        step = models.model_step(models.load(folder, int8=int8), tiny.inputs_of(name, [9]))
        return sbs.beam_search(step, 3, max_length=5).token_log_probs.tobytes()

    assert terms(tiny.folder_of(name, int8)) == terms(tiny.checkpoint_of(name))


@pytest.mark.parametrize("name", ["gemma3", "t5", "whisper"])
def test_the_check_passes(name, tmp_path):
    assert 0 < abs(export(tiny.checkpoint_of(name), tmp_path, check=True).kl) < 1e-8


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


def test_what_is_refused_leaves_nothing(tmp_path):
    for checkpoint, message in [
        (tiny.save(tiny.make("llama", hidden_act="relu2")), "hidden_act='relu2'"),
        (tiny.folder_of("llama", False), "is an export already"),
    ]:
        with pytest.raises(ValueError, match=message):
            export(checkpoint, tmp_path / "out")
    with pytest.raises(OSError, match="there is no folder"):
        export(tmp_path / "mistyped", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("int8", [False, True])
def test_the_check_catches_a_small_mistake_and_writes_nothing(int8, tmp_path, monkeypatch):
    def misread(config, tensors):
        layers = _llama.read(config, tensors)
        layers.attentions["decoder"].scales[1] *= 1.03
        return layers

    monkeypatch.setitem(_checkpoint._READERS, "llama", misread)
    with pytest.raises(ValueError, match="does not reproduce"):
        export(tiny.checkpoint_of("llama"), tmp_path / "out", int8=int8, check=True)
    assert list(tmp_path.iterdir()) == []


def test_the_command(tmp_path):
    def command():
        arguments = [sys.executable, "-m", "sbs_fast", "export", checkpoint, "a/b", "--int8"]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    checkpoint = tiny.save(tiny.model_of("gpt2"))
    first = command()
    assert "mean KL" in first.stdout and "quantising: 100%" in first.stderr
    manifest = (tmp_path / "a/b/model.json").read_text()
    assert json.loads(manifest)["model"]["int8"]
    second = command()
    assert second.returncode == 1 and "remove it" in second.stderr
    assert "Traceback" not in second.stderr
    assert (tmp_path / "a/b/model.json").read_text() == manifest
