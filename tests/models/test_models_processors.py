"""Logits processors and stopping criteria under `custom_generate`, on tiny random models."""

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from generating import EVERYTHING, ours, sample, theirs
from torch_checks import VOCABULARY, tiny

DICT = {"return_dict_in_generate": True}


@pytest.fixture
def llama():
    return tiny("llama")


@pytest.mark.parametrize("more", [EVERYTHING, DICT | {"eta_cutoff": 1e-9}, DICT | {"num_beams": 2}])
def test_cold_sampling_gives_the_greedy_sequence(llama, more):
    llama.lm_head.register_forward_hook(lambda _, __, logits: logits - 50)  # as GPT-2's lie
    cold = sample(llama, n=1, temperature=1e-4, seed=1, **more)
    assert torch.equal(cold.sequences, theirs(llama))


def test_cold_sampling_has_runners_up_with_or_without_scores(llama):
    options = {"temperature": 1e-5, "seed": 1}
    assert torch.equal(sample(llama, **options, **EVERYTHING).sequences, sample(llama, **options))


@pytest.mark.parametrize("temperature", [1e-3, 1e5])
def test_a_finite_mask_is_a_mask_at_any_temperature(llama, temperature):
    only_two = [lambda _, scores: scores.masked_fill(torch.arange(VOCABULARY) > 1, -1e9)]
    options = {"logits_processor": only_two, "max_new_tokens": 1, "allow_fewer": True}
    drawn = sample(llama, [[5]], temperature=temperature, **options, **EVERYTHING).sequences
    assert sorted(drawn[:, 1].tolist()) == [0, 1]


def test_the_greedy_score_is_the_log_probability_after_the_processors(llama):
    options = {"min_new_tokens": 7}
    expected = theirs(llama, **options, **EVERYTHING)
    terms = llama.compute_transition_scores(expected.sequences, expected.scores, None, True)
    for flags in DICT, EVERYTHING:
        torch.testing.assert_close(ours(llama, **options, **flags).sequences_scores, terms.sum(1))


@pytest.mark.parametrize("flags", [DICT, EVERYTHING])
def test_top_p_cuts_ties_in_half_precision_as_transformers_does(llama, flags):
    model = llama.to(torch.bfloat16)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits + 200)  # steps of 1
    options = {"do_sample": True, "top_p": 0.6, "max_new_tokens": 1}
    step = theirs(model, [[5]], **options, **EVERYTHING)
    kept, logits = step.scores[0][0].isfinite(), step.logits[0][0]
    assert logits[kept].min() == logits[~kept].max()
    drawn = ours(model, [[5]], num_return_sequences=40, allow_fewer=True, **options, **flags)
    assert sorted(drawn.sequences[:, 1].tolist()) == kept.nonzero()[:, 0].tolist()


def test_a_min_p_of_zero_leaves_the_warpers_to_the_search(llama, monkeypatch):
    options = {"temperature": 0.7, "top_k": 9, "top_p": 0.9, "seed": 1}
    expected = sample(llama, **options)
    for name in "Temperature", "TopK", "TopP", "MinP":
        monkeypatch.setattr(getattr(transformers, f"{name}LogitsWarper"), "__call__", None)
    assert torch.equal(sample(llama, min_p=0.0, **options), expected)
