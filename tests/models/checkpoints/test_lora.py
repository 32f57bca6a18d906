"""An adapter that is merged while loading gives what PEFT computes."""

import json

import pytest

pytest.importorskip("peft")

import peft
import torch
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
        ({"layer_replication": [[0, 2]]}, ValueError, "layer_replication"),
        ({"base_model_name_or_path": None}, ValueError, "no base_model_name_or_path"),
        ({"base_model_name_or_path": "/absent/base"}, FileNotFoundError, "the base of .*/absent"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(changes, error, message):
    path = adapted("llama")[0] / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(error, match=message):
        models.load(path.parent)


def test_an_adapter_of_another_base_is_refused():
    path = adapted("llama")[0] / "adapter_config.json"
    other = {"base_model_name_or_path": str(tiny.checkpoint_of("mistral"))}
    path.write_text(json.dumps(json.loads(path.read_text()) | other))
    with pytest.raises(ValueError, match="does not fit its base at model"):
        models.load(path.parent)
