"""`custom_generate` against transformers' own loops, on tiny random models."""

import itertools

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
import transformers
from support.generating import ENDS, EVERYTHING, continuations, ours, prompt_width, sample, theirs
from support.torch_checks import (
    END,
    PAD,
    UNEQUAL,
    VOCABULARY,
    batch_for,
    counting_calls,
    fresh_logits,
    padded,
    tiny,
    tiny_t5,
)

from sbs_fast.adapters.transformers import generate, model_step


def by_input(batch_id, input_ids):
    return [END, *range(4 + 10 * batch_id + len(input_ids) % 2, 14 + 10 * batch_id)]


PROCESSING = {
    "plain": {},
    "min_new_tokens": {"min_new_tokens": 4},
    "repetition_penalty": {"repetition_penalty": 3.0},
    "no_repeat_ngram_size": {"no_repeat_ngram_size": 1, "min_new_tokens": 2},
    "encoder penalties": {"encoder_repetition_penalty": 1.5, "encoder_no_repeat_ngram_size": 2},
    "bad_words_ids": {"bad_words_ids": [[token] for token in range(23, 40)]},
    "forced tokens": {"forced_bos_token_id": 9, "forced_eos_token_id": END},
    "prefix_allowed_tokens_fn": {"prefix_allowed_tokens_fn": by_input},
    "boosts": {"sequence_bias": [[[7], 0.5], [[7, 8], 9.0], [[9], 4.0]]},
    "exponential_decay_length_penalty": {"exponential_decay_length_penalty": (2, 1.6)},
    "renormalize_logits": {"suppress_tokens": [4, 5, 6], "renormalize_logits": True},
}
WARPING = {
    "temperature": {"temperature": 0.6, "top_k": 0},
    "truncation": {"temperature": 1.3, "top_k": 12, "top_p": 0.8, "min_p": 0.2},
    "typical_p": {"top_k": 20, "typical_p": 0.7},
    "num_beams": {"num_beams": 6, "top_p": 0.9},
}


@pytest.fixture(params=["llama", "t5"])
def model(request):
    return tiny("llama") if request.param == "llama" else tiny_t5()


@pytest.fixture
def llama():
    return tiny("llama")


class Replay(transformers.LogitsProcessor):
    """Records the scores that transformers samples from, and forces given tokens instead."""

    def __init__(self, tokens):
        self.tokens, self.log_probs = tokens, []

    def __call__(self, input_ids, scores):
        forced = self.tokens[:, input_ids.shape[1], None]
        self.log_probs.append(scores.log_softmax(-1).gather(1, forced)[:, 0])
        return torch.full_like(scores, -torch.inf).scatter(1, forced, 0.0)


def log_probs_under_their_sampling(model, sequences, options):
    """Runs transformers' own processors in its own loop, with `Replay` after them all."""
    replay = Replay(sequences)

    def loop(model, input_ids, logits_processor, **arguments):
        logits_processor.append(replay)
        return model._sample(input_ids, logits_processor, **arguments)

    options = options | {"num_beams": 1, "num_return_sequences": 4}
    theirs(model, custom_generate=loop, do_sample=True, **options)
    terms = torch.stack(replay.log_probs, dim=1)
    lengths = map(len, continuations(sequences, prompt_width(model)))
    return torch.stack([row[:length].sum() for row, length in zip(terms, lengths, strict=True)])


@pytest.mark.parametrize("name", PROCESSING | WARPING)
def test_samples_come_from_the_distribution_that_transformers_samples(model, name):
    options = (PROCESSING | WARPING)[name]
    output = sample(model, seed=1, return_dict_in_generate=True, **options)
    assert output.input_indices.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert all(len(rows.unique(dim=0)) == 4 for rows in output.sequences.split(4))
    expected = log_probs_under_their_sampling(model, output.sequences, options)
    torch.testing.assert_close(output.sequences_scores, expected, rtol=0, atol=1e-3)
    # With output_scores every processor runs in torch, and without it the search does some.
    assert torch.equal(sample(model, seed=1, **EVERYTHING, **options).sequences, output.sequences)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
@pytest.mark.parametrize("name", PROCESSING)
def test_beam_search_equals_theirs(model, name, length_penalty):
    options = {"num_beams": 4, "num_return_sequences": 3, "length_penalty": length_penalty}
    options |= PROCESSING[name] | {"early_stopping": "never"}
    expected = theirs(model, **EVERYTHING, **options)
    assert torch.equal(ours(model, **options), expected.sequences)

    output = ours(model, **EVERYTHING, **options)
    torch.testing.assert_close(output.sequences_scores, expected.sequences_scores)
    for field in "scores", "logits":
        found, wanted = (
            model.compute_transition_scores(each.sequences, each[field], each.beam_indices)
            for each in (output, expected)
        )
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)


@pytest.mark.parametrize("pad_token_id", [PAD, 0])
def test_each_stopping_rule_equals_theirs_in_no_more_calls(model, pad_token_id):
    options = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 16}
    options |= {"eos_token_id": [END, *range(20, 32)], "pad_token_id": pad_token_id}
    lengths = []
    for rule in {"early_stopping": True}, {}, {"early_stopping": "never"}:
        lengths.append(0)
        for prompts in UNEQUAL, *([[token]] for token in range(4, 10)):
            expected, their_calls = counting_calls(model, theirs, model, prompts, **options, **rule)
            found, calls = counting_calls(model, ours, model, prompts, **options, **rule)
            assert torch.equal(found, expected)
            assert calls <= their_calls
            lengths[-1] += calls
    assert lengths[0] < lengths[1] < lengths[2]


@pytest.mark.parametrize(
    "stock",
    [
        {"use_cache": False},
        {"cache_implementation": "static"},
        {"cache_implementation": "hybrid"},
        {"output_hidden_states": True},
    ],
    ids=str,
)
def test_options_that_leave_the_result_alone_are_accepted(model, stock):
    assert torch.equal(ours(model, num_beams=3, **stock), theirs(model, num_beams=3))


@pytest.mark.parametrize("name", PROCESSING)
def test_greedy_search_equals_theirs(model, name):
    assert torch.equal(ours(model, **PROCESSING[name]), theirs(model, **PROCESSING[name]))


def test_samples_are_those_of_the_search_after_the_prompt_and_before_padding(llama):
    inputs = padded(UNEQUAL)
    results = sbs.stochastic_beam_search(
        model_step(llama, **inputs), 4, max_length=7, eos=ENDS, batch=3, seed=5
    )
    drawn = [sequence for result in results for sequence in result.sequences]
    prompts = inputs["input_ids"].repeat_interleave(4, dim=0)
    expected = torch.cat([prompts, padded(drawn, "right")["input_ids"]], dim=1)
    assert torch.equal(sample(llama, seed=5), expected)
    assert len(set(map(len, drawn))) > 1


def test_row_i_of_scores_and_logits_belongs_to_sample_i(model):
    output = sample(model, seed=1, temperature=0.5, **EVERYTHING)
    logits, scores = torch.stack(output.logits, dim=1), torch.stack(output.scores, dim=1)
    for row, sequence in enumerate(continuations(output.sequences, prompt_width(model))):
        expected = fresh_logits(model, UNEQUAL[row // 4], sequence)
        torch.testing.assert_close(logits[row, : len(sequence)], expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(scores, logits / 0.5)


def test_seeds(llama):
    def unseeded(torch_seed):
        torch.manual_seed(torch_seed)
        return sample(llama).tolist(), sample(llama).tolist()

    first, second = unseeded(1)
    assert (first, second) == unseeded(1)
    assert second != first != unseeded(2)[0]
    assert torch.equal(
        sample(llama, seed=np.random.default_rng(1)), sample(llama, seed=np.random.default_rng(1))
    )


def test_an_input_with_its_own_seed_ignores_its_batch(llama):
    options = {"repetition_penalty": 2.0, "top_p": 0.9}
    together = continuations(sample(llama, seed=[7, 8, 9], **options), len(UNEQUAL[0]))
    alone = continuations(sample(llama, UNEQUAL[1:2], seed=[8], **options), len(UNEQUAL[1]))
    assert together[4:8] == alone


class AfterHighToken(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **_):
        if scores is not None:  # as a criterion on confidence would read them
            assert len(scores[-1]) == len(input_ids)
            assert scores[-1].gather(1, input_ids[:, -1:])[input_ids[:, -1] > 35].isfinite().all()
        return input_ids[:, -1] > 35


@pytest.mark.parametrize("outputs", [{"return_dict_in_generate": True}, EVERYTHING])
def test_stopping_criteria_end_a_sample_as_an_end_token_does(model, outputs):
    options = {"seed": 1, "top_k": 15} | outputs
    stopped = sample(model, stopping_criteria=[AfterHighToken()], **options)
    ended = sample(model, eos_token_id=[*ENDS, *range(36, VOCABULARY)], **options)
    assert (stopped.sequences[:, -2] == PAD).any()
    assert torch.equal(stopped.sequences, ended.sequences)
    torch.testing.assert_close(stopped.sequences_scores, ended.sequences_scores)


def test_stopping_criteria_in_greedy_and_beam_search(model):
    options = {"stopping_criteria": [AfterHighToken()]}
    assert torch.equal(ours(model, **options), theirs(model, **options))
    beams = {"num_beams": 4, "num_return_sequences": 4}
    best = ours(model, **beams, **options)
    assert (best[:, prompt_width(model) : -1] > 35).any()
    assert torch.equal(best, ours(model, eos_token_id=[*ENDS, *range(36, VOCABULARY)], **beams))
    assert torch.equal(best, theirs(model, **beams, **options))
    assert torch.equal(best, ours(model, **beams, **options, **EVERYTHING).sequences)


@pytest.mark.parametrize("search", [{}, {"num_beams": 2}, {"do_sample": True, "seed": 1}], ids=str)
def test_threads_reach_the_search(llama, search):
    assert torch.equal(ours(llama, threads=1, **search), ours(llama, **search))
    with pytest.raises(ValueError, match="threads must be"):
        ours(llama, threads=0, **search)


def test_mask_below_reaches_the_search(llama):
    logits = fresh_logits(llama, [5], [0])[0]
    options = {"max_new_tokens": 1, "mask_below": 1.0, "allow_fewer": True}
    drawn = sample(llama, [[5]], n=VOCABULARY, **options)[:, 1]
    assert sorted(drawn.tolist()) == (logits > 1).nonzero()[:, 0].tolist()


def test_length_and_time_limits(llama):
    assert sample(llama, max_new_tokens=None, max_length=11, eos_token_id=None).shape == (12, 11)
    assert sample(llama, max_time=0.0).shape == (12, 9)


def test_embeddings_as_the_prompt(llama):
    inputs = padded(UNEQUAL)
    inputs["inputs_embeds"] = llama.get_input_embeddings()(inputs.pop("input_ids"))
    options = {"max_new_tokens": 5, "num_beams": 3, "early_stopping": "never"}
    expected = llama.generate(**inputs, **options)
    assert torch.equal(llama.generate(**inputs, custom_generate=generate, **options), expected)


def test_labels_are_ignored(model):
    options = {"labels": torch.full((3, 5), 7), "num_beams": 2}
    assert torch.equal(ours(model, **options), theirs(model, **options))


def test_arguments_that_only_the_encoder_reads():
    model, inputs = tiny_t5(), padded(UNEQUAL, "right")
    inputs["inputs_embeds"] = model.get_input_embeddings()(inputs.pop("input_ids"))
    options = inputs | {"max_new_tokens": 5, "num_beams": 3}
    assert torch.equal(
        model.generate(**options, custom_generate=generate), model.generate(**options)
    )


def test_a_small_tree_is_drawn_whole(llama):
    only = {"prefix_allowed_tokens_fn": lambda *_: [4, 5], "max_new_tokens": 3}
    output = sample(llama, [[7]], n=8, return_dict_in_generate=True, **only)
    assert sorted(map(tuple, output.sequences[:, 1:].tolist())) == list(
        itertools.product([4, 5], repeat=3)
    )
    assert output.sequences_scores.exp().sum().item() == pytest.approx(1, abs=1e-5)


def test_samples_come_with_the_weights_of_their_search():
    model, options = tiny("llama"), {"seed": 1, "top_k": 0, "return_dict_in_generate": True}
    step = model_step(model, **batch_for(model, UNEQUAL))
    expected = sbs.stochastic_beam_search(step, 4, max_length=7, eos=ENDS, batch=3, seed=1)
    np.testing.assert_allclose(sample(model, **options).weights, expected.weights.ravel(), 1e-5)
    assert ours(model, num_beams=2, return_dict_in_generate=True).weights is None


def test_an_end_token_that_the_model_lacks_is_ignored_as_in_transformers():
    model, options = tiny("llama"), {"eos_token_id": [20, 999], "min_new_tokens": 2}
    assert torch.equal(ours(model, **options), theirs(model, **options))
