"""An adapter that is merged while loading gives what PEFT computes."""

import json
import shutil
from pathlib import Path

import pytest

pytest.importorskip("peft")

import peft
import torch
from safetensors.torch import load_file, save_file
from support import tiny

from sbs_fast import models
from sbs_fast.export import export

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def adapted(name, dtype=torch.float32, **settings):
    folder = tiny.save(tiny.make(name).to(dtype))
    base = type(tiny.model_of(name)).from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(base, peft.LoraConfig(**{"r": 3, "lora_alpha": 5} | settings))
    for values in model.parameters():
        if values.requires_grad:
            values.data += 0.1 * torch.randn_like(values)
    return tiny.save(model), model.eval()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {}),
        ("llama", {"target_modules": ["q_proj", "up_proj"], "dtype": torch.bfloat16}),
        ("llama", {"target_modules": "all-linear", "use_rslora": True}),
        ("llama", {"alpha_pattern": {"1.self_attn.q_proj": 9}, "rank_pattern": {"v_proj": 2}}),
        ("llama", {"use_dora": True}),
        ("llama", {"modules_to_save": ["lm_head", "norm"]}),
        ("llama 3", {"target_modules": ["embed_tokens"]}),
        ("llama 3", {"target_modules": ["lm_head"]}),
        ("llama 3", {"modules_to_save": ["embed_tokens"]}),
        ("llama with biases", {"bias": "all"}),
        ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"]}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj"], "modules_to_save": ["c_fc"]}),
        ("t5", {}),
        ("whisper", {"target_modules": ["k_proj", "fc1"]}),
    ],
)
def test_an_adapter_is_merged_into_its_base(name, settings):
    folder, theirs = adapted(name, **settings)
    tiny.assert_alike(models.load(folder), theirs, name)


def edited(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


@pytest.mark.parametrize("has_weights", [False, True])
def test_an_adapter_beside_its_bases_files_is_not_overlooked(has_weights):
    folder, theirs = adapted("llama")
    base = Path(theirs.peft_config["default"].base_model_name_or_path)
    shutil.copy(base / "config.json", folder)
    if has_weights:
        shutil.move(base / "model.safetensors", folder)
    tiny.assert_alike(models.load(folder), theirs)


def test_an_adapter_as_other_trainers_save_it():
    folder, theirs = adapted("llama", modules_to_save=["lm_head"])
    tensors = load_file(path := folder / "adapter_model.safetensors")
    trained = tensors.pop((head := "base_model.model.lm_head") + ".weight")
    tensors[f"{head}.modules_to_save.weight"] = trained
    save_file(tensors | {f"{head}.original_module.weight": trained * 0}, path)
    edited(folder, revision="unsloth", loftq_config={"loftq_bits": 4})
    tiny.assert_alike(models.load(folder), theirs)


def test_an_adapter_exports(tmp_path):
    folder, theirs = adapted("llama")
    assert export(folder, tmp_path, check=True).kl < 1e-8
    tiny.assert_alike(models.load(tmp_path), theirs)
    assert models.load(folder, int8=True).manifest.int8


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"peft_type": "IA3"}, ValueError, "peft_type='IA3'"),
        ({"init_lora_weights": "pissa"}, ValueError, "init_lora_weights='pissa'"),
        ({"lora_alpha": None}, ValueError, "lora_alpha=None"),
        ({"layer_replication": [[0, 2]]}, ValueError, "layer_replication"),
        ({"base_model_name_or_path": None}, ValueError, "no base_model_name_or_path"),
        ({"base_model_name_or_path": "/absent/base"}, FileNotFoundError, "the base of .*/absent"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(changes, error, message):
    with pytest.raises(error, match=message):
        models.load(edited(adapted("llama")[0], **changes))


def test_an_adapter_of_another_base_is_refused():
    other = str(tiny.checkpoint_of("mistral"))
    with pytest.raises(ValueError, match="does not fit its base at model"):
        models.load(edited(adapted("llama")[0], base_model_name_or_path=other))
