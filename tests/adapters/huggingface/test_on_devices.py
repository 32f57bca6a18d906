"""The transformers adapter on torch's lazy backend, whose tensors do not mix with the CPU's."""

import copy

import numpy as np
import pytest

pytest.importorskip("transformers")

import torch
import transformers
from support import lazy_device
from support.generating import ENDS, EVERYTHING
from support.torch_checks import UNEQUAL, batch_for, tiny, tiny_t5

import sbs_fast as sbs
from sbs_fast.adapters.transformers import generate, model_step

MODELS = {
    "llama": lambda: tiny("llama", num_hidden_layers=1),
    "t5": lambda: tiny_t5(num_hidden_layers=1),
}


class SeesScores(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **_):
        assert scores is None or {each.device for each in scores} == {input_ids.device}
        return input_ids[:, -1] % 5 == 0


class Raises(transformers.LogitsProcessor):
    def __call__(self, input_ids, scores):
        return scores + (input_ids[:, -1:] % 3).float() * (
            torch.arange(48, device=scores.device) % 2
        )


def on_both(name, call):
    model = MODELS[name]()
    inputs = batch_for(model, UNEQUAL[1:])
    for device in lazy_device(), "cpu":
        yield call(
            copy.deepcopy(model).to(device),
            {key: value.to(device) for key, value in inputs.items()},
        )


@pytest.mark.parametrize("name", MODELS)
def test_model_step(name):
    def call(model, inputs):
        step, options = model_step(model, **inputs), {"max_length": 3, "eos": ENDS, "batch": 2}
        sampler = sbs.Sampler(step, seed=1, **options)
        return [sampler.draw(3), sampler.draw(2), sbs.beam_search(step, 2, **options)]

    for found, expected in zip(*on_both(name, call), strict=True):
        np.testing.assert_array_equal(found.tokens, expected.tokens)
        np.testing.assert_allclose(found.log_probs, expected.log_probs, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "search",
    [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 3, "seed": 1}],
    ids=["greedy", "beam", "sample"],
)
@pytest.mark.parametrize(
    "extras",
    [
        {"repetition_penalty": 1.3, "min_new_tokens": 1, "return_dict_in_generate": True},
        {"stopping_criteria": [SeesScores()], "logits_processor": [Raises()], **EVERYTHING},
    ],
    ids=["plain", "everything"],
)
def test_generate(name, search, extras):
    def call(model, inputs):
        options = {"max_new_tokens": 3, "eos_token_id": ENDS} | search | extras
        return model.generate(**inputs, custom_generate=generate, **options)

    found, expected = on_both(name, call)
    assert found.keys() == expected.keys()
    for field in expected:
        ours, theirs = (
            torch.stack(x) if type(x) is tuple else x for x in (found[field], expected[field])
        )
        assert ours.device.type == "lazy", field
        torch.testing.assert_close(ours.cpu(), theirs, atol=1e-4, rtol=1e-4)
