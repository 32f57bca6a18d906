"""An encoder-decoder's decoder starts from what `generate` would give it."""

import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
from support.torch_checks import START, assert_scored_right, padded, tiny_t5

from sbs_fast.adapters.transformers import generate, model_step

SOURCES = [[5, 6, 7], [8, 9, 4], [7, 7, 3]]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pad", [START, 9])
def test_each_prompt_that_lacks_the_start_token_gets_it(side, pad):
    model, prompts = tiny_t5("t5"), [[5, 6, 7], [START, 4], [8]]
    decoder = {f"decoder_{name}": value for name, value in padded(prompts, side, pad).items()}
    step = model_step(model, input_ids=SOURCES, **decoder)
    results = sbs.beam_search(step, 2, max_length=4, batch=3)
    assert_scored_right(model, SOURCES, results, [[START, 5, 6, 7], [START, 4], [START, 8]])


def test_a_target_prefix_is_continued_as_by_generate():
    model = tiny_t5("t5")
    inputs = {"input_ids": torch.tensor(SOURCES[:1]), "decoder_input_ids": torch.tensor([[5, 6]])}
    theirs = model.generate(
        **inputs, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
    )
    ours = sbs.greedy_search(model_step(model, **inputs), max_length=1)
    best = theirs.logits[0].log_softmax(-1).max().item()
    assert ours.log_probs[0] == pytest.approx(best, abs=1e-5)


def test_the_custom_loop_keeps_the_start_token_that_generate_was_given():
    model = tiny_t5("t5")
    options = {"input_ids": torch.tensor(SOURCES), "decoder_start_token_id": 7}
    options |= {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    ours, theirs = model.generate(**options, custom_generate=generate), model.generate(**options)
    torch.testing.assert_close(ours.logits[0], theirs.logits[0], atol=1e-5, rtol=0)
