"""Models under PEFT and torch.compile are decoded right, or refused for the real reason."""

import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")
pytest.importorskip("peft")

import peft
import torch
from support.torch_checks import (
    EQUAL,
    UNEQUAL,
    assert_decodes_right,
    assert_scored_right,
    batch_for,
    padded,
    randomized,
    tiny,
    tiny_t5,
)

from sbs_fast.adapters.transformers import generate, model_step
from sbs_fast.adapters.transformers._step import _linear

CAUSAL, SEQ2SEQ = {"task_type": "CAUSAL_LM"}, {"task_type": "SEQ_2_SEQ_LM"}
VIRTUAL = {"num_virtual_tokens": 3}


def adapted(config, **options):
    base = tiny_t5() if config.task_type == "SEQ_2_SEQ_LM" else tiny("llama")
    return randomized(peft.get_peft_model(base, config, **options))


def assert_generates_as_theirs(model):
    options = batch_for(model, UNEQUAL) | {"num_beams": 3, "max_new_tokens": 5}
    assert torch.equal(
        model.generate(**options, custom_generate=generate), model.generate(**options)
    )


WRAPPED = {
    "LoRA": lambda: adapted(peft.LoraConfig(**CAUSAL)),
    "LoRA without a task": lambda: adapted(peft.LoraConfig()),
    "LoRA on t5": lambda: adapted(peft.LoraConfig(**SEQ2SEQ)),
    "mixed": lambda: adapted(peft.LoraConfig(**CAUSAL), mixed=True),
    "IA3": lambda: adapted(peft.IA3Config(**CAUSAL)),
    "compiled": lambda: torch.compile(tiny("llama"), backend="eager"),
    "compiled LoRA": lambda: torch.compile(adapted(peft.LoraConfig(**CAUSAL)), backend="eager"),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapped_model_is_decoded_right(name):
    model = WRAPPED[name]()
    with torch.compiler.set_stance("force_eager"):  # or each fresh scoring would compile
        assert_decodes_right(model, UNEQUAL)
    assert_generates_as_theirs(model)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("part", ["model", "forward", "layer"])
def test_a_model_compiled_in_place_at_a_size_that_suits_onednn(monkeypatch, part):
    monkeypatch.setattr(_linear, "_onednn_is_faster", lambda: True)
    model, plain = (tiny("llama", hidden_size=512, intermediate_size=2048) for _ in range(2))
    torch.compiler.reset()
    if part == "model":
        model.compile(backend="eager")
    elif part == "forward":
        model.forward = torch.compile(model.forward, backend="eager")
    else:
        model.model.layers[0] = torch.compile(model.model.layers[0], backend="aot_eager")
    results = sbs.beam_search(model_step(model, **padded(UNEQUAL)), 3, max_length=3, batch=3)
    assert_scored_right(plain, UNEQUAL, results)


def test_an_encoder_decoder_compiled_in_place():
    model = tiny_t5()
    torch.compiler.reset()
    model.compile(backend="eager")
    step = model_step(model, **batch_for(model, UNEQUAL))
    assert_scored_right(tiny_t5(), UNEQUAL, sbs.beam_search(step, 3, max_length=3, batch=3))


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (peft.PromptTuningConfig(**CAUSAL, **VIRTUAL), "PROMPT_TUNING adds virtual tokens"),
        (peft.PrefixTuningConfig(**CAUSAL, **VIRTUAL), "PREFIX_TUNING adds virtual tokens"),
        (peft.PrefixTuningConfig(**SEQ2SEQ, **VIRTUAL), "PREFIX_TUNING adds virtual tokens"),
        (peft.LoraConfig(**CAUSAL, alora_invocation_tokens=[6]), "activated LoRA chooses"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_adapters_that_act_outside_the_layers_are_refused(config, reason):
    model = adapted(config)
    with pytest.raises(ValueError, match=reason):
        model_step(model, **padded(EQUAL))
    with pytest.raises(ValueError, match=reason):
        model.generate(**padded(EQUAL), custom_generate=generate, max_new_tokens=3)


def test_prompt_tuning_of_an_encoder_works_through_generate():
    model = adapted(peft.PromptTuningConfig(**SEQ2SEQ, **VIRTUAL))
    assert_generates_as_theirs(model)
    with pytest.raises(ValueError, match="virtual tokens"):
        model_step(model, **padded(EQUAL))


def test_dropout_left_on_in_any_part_is_refused():
    model = peft.get_peft_model(tiny("llama"), peft.LoraConfig(**CAUSAL, lora_dropout=0.5))
    assert not model.get_base_model().training
    with pytest.raises(ValueError, match=r"q_proj.* is in training mode.*model\.eval"):
        model.generate(**padded(EQUAL), custom_generate=generate, max_new_tokens=3)
    step = model_step(model.eval(), input_ids=[[5]])
    model.get_base_model().model.layers[1].train()
    with pytest.raises(ValueError, match=r"model\.layers\.1\..* is in training mode"):
        sbs.greedy_search(step, max_length=2)
