"""A model that is being trained: its mode, and weights that change under a step callback."""

import pytest

pytest.importorskip("transformers")

import torch
from support.generating import sample
from support.torch_checks import EQUAL, assert_decodes_right, tiny, tiny_t5

import sbs_fast as sbs
from sbs_fast.adapters.transformers import model_step

NO_GPT2_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
BART = {"decoder_start_token_id": 2, "encoder_layers": 1, "decoder_layers": 1, "dropout": 0.0}
BART |= {"decoder_attention_heads": 4, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}


def gpt2_as_rl_libraries_leave_it():
    model = tiny("gpt2")
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny("llama"),
        lambda: tiny("gpt2", **NO_GPT2_DROPOUT),
        gpt2_as_rl_libraries_leave_it,
        lambda: tiny_t5(dropout_rate=0.0),
        lambda: tiny("bart", **BART),
    ],
)
def test_training_mode_without_dropout_decodes(make):
    model = make()
    expected = sample(model, EQUAL, seed=1)
    assert torch.equal(sample(model.train(), EQUAL, seed=1), expected)
    assert_decodes_right(model, EQUAL)
    assert model.training


def checkpointing():
    model = tiny("llama")
    model.gradient_checkpointing_enable()
    return model


def noisy_embeddings():
    model = tiny("llama")
    model.get_input_embeddings().neftune_noise_alpha = 5  # as the Trainer sets it
    return model


@pytest.mark.parametrize(
    ("make", "effect"),
    [
        (lambda: tiny("llama", attention_dropout=0.1), "attention_dropout"),
        (lambda: tiny("gpt2"), "dropout"),
        (lambda: tiny("falcon", head_dim=None, hidden_dropout=0.1), "hidden_dropout"),
        (lambda: tiny("bart", **BART | {"decoder_layerdrop": 0.1}), "layerdrop"),
        (lambda: tiny("mixtral", router_jitter_noise=0.1), "jitter_noise"),
        (checkpointing, "gradient checkpointing"),
        (noisy_embeddings, "neftune_noise_alpha"),
    ],
)
def test_what_training_mode_turns_on_is_named(make, effect):
    with pytest.raises(ValueError, match=rf"training mode, with {effect} on; call model\.eval"):
        model_step(make().train(), input_ids=EQUAL)


def optimise(model, **options):
    model(torch.tensor(EQUAL)).logits.square().sum().backward()
    torch.optim.Adam(model.parameters(), **options).step()


CHANGES = {
    "optimiser": optimise,
    "fused optimiser": lambda model: optimise(model, fused=True),
    "one entry": lambda model: model.lm_head.weight.detach()[7, 1].add_(1),
    "through data": lambda model: model.lm_head.weight.data.mul_(2),
    "new data": lambda model: setattr(model.lm_head.weight, "data", model.lm_head.weight.data * 2),
    "new parameters": lambda model: model.load_state_dict(
        {name: 2 * value for name, value in model.state_dict().items()}, assign=True
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_step_refuses_a_model_that_has_changed(change):
    model = tiny("llama")
    step = model_step(model, input_ids=EQUAL[:1])
    model(torch.tensor(EQUAL)).logits.sum().backward()  # gradients alone change nothing
    sbs.greedy_search(step, max_length=2)
    CHANGES[change](model)
    with pytest.raises(RuntimeError, match=r"weights have changed.*make a new model_step"):
        sbs.greedy_search(step, max_length=2)
    assert_decodes_right(model, EQUAL)


def test_a_change_in_the_middle_of_a_search_is_refused():
    model = tiny("llama")
    step, search = model_step(model, input_ids=EQUAL[:1]), sbs.BeamSearch(2, max_length=4)
    search.advance(step(search.beams))
    optimise(model)
    with pytest.raises(RuntimeError, match="weights have changed"):
        step(search.beams)


def test_a_switch_of_adapters_is_a_change():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(tiny("llama"), peft.LoraConfig(task_type="CAUSAL_LM"))
    step = model_step(model, input_ids=EQUAL[:1])
    with model.disable_adapter(), pytest.raises(RuntimeError, match="weights have changed"):
        sbs.greedy_search(step, max_length=2)
    assert len(sbs.greedy_search(step, max_length=2)) == 1


def test_a_model_made_under_inference_mode_decodes():
    with torch.inference_mode():
        assert_decodes_right(tiny("llama"), EQUAL)
