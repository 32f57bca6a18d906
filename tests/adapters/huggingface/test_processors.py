"""Logits processors and stopping criteria under `custom_generate`, on tiny random models."""

import pytest

pytest.importorskip("transformers")

import torch
import transformers
from support.generating import ENDS, EVERYTHING, continuations, ours, sample, theirs
from support.torch_checks import END, EQUAL, PAD, UNEQUAL, VOCABULARY, tiny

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
    llama.lm_head.register_forward_hook(lambda _, __, logits: logits - 50)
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


SEARCHES = {
    "greedy": {},
    "beam": {"num_beams": 2, "num_return_sequences": 2},
    "sample": {"do_sample": True, "num_return_sequences": 2, "seed": 1},
}
STOP = 30


def after_stop(input_ids, scores, **_):
    return input_ids[:, -1] == STOP


def within(catalogues):
    """A trie's answer, which is nothing once a sequence has left it."""

    def allowed(index, tokens):
        prefix = tokens[len(EQUAL[0]) :].tolist()
        longer = [item for item in catalogues[index] if len(item) > len(prefix)]
        return [item[len(prefix)] for item in longer if item[: len(prefix)] == prefix]

    return allowed


@pytest.mark.parametrize("end", [END, STOP])
@pytest.mark.parametrize("search", SEARCHES)
def test_prefix_allowed_tokens_fn_is_not_asked_about_what_has_ended(llama, search, end):
    count = SEARCHES[search].get("num_return_sequences", 1)
    catalogues = [[[5, end], [6, 7, end]][:count], [[8, 9, 10, 11, 12, end], [9, end]][:count]]
    options = {"prefix_allowed_tokens_fn": within(catalogues), "stopping_criteria": [after_stop]}
    found = continuations(ours(llama, EQUAL, **options, **SEARCHES[search]), 4, [end])
    assert [sorted(found[:count]), sorted(found[count:])] == catalogues


def test_an_ended_row_is_shown_with_its_own_end_token_and_then_padding(llama):
    def watch(input_ids, scores):
        seen.append(input_ids[0, 4:].tolist())
        return scores

    seen, catalogues = [], [[[5, ENDS[2]]], [[8, 9, 10, 11, END]]]
    ours(llama, EQUAL, prefix_allowed_tokens_fn=within(catalogues), logits_processor=[watch])
    assert seen[-1] == [5, ENDS[2], PAD, PAD]


def test_rows_of_unequal_length_need_a_token_to_pad_with(llama):
    llama.generation_config.pad_token_id = llama.generation_config.eos_token_id = None
    options = {"eos_token_id": None, "stopping_criteria": [after_stop], "repetition_penalty": 2.0}
    options["prefix_allowed_tokens_fn"] = within([[[STOP]], [[8, 9, 10, STOP]]])
    with pytest.raises(ValueError, match=r"different lengths.*pass pad_token_id"):
        ours(llama, EQUAL, **options)
    padded = ours(llama, EQUAL, pad_token_id=0, **options)
    assert padded[:, 4:].tolist() == [[STOP, 0, 0, 0], [8, 9, 10, STOP]]
    assert ours(llama, EQUAL[:1], **options)[:, 4:].tolist() == [[STOP]]


PENALTIES = {
    "repetition": {"repetition_penalty": 1.8},
    "ngrams": {"no_repeat_ngram_size": 2, "bad_words_ids": [[7], [31]]},
    "all": {
        "sequence_bias": [[[5], 3.0], [[6], 2.5], [[7], -1.0]],
        "repetition_penalty": 1.1,
        "no_repeat_ngram_size": 3,
    },
}


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("name", PENALTIES)
def test_the_search_applies_penalties_itself_with_the_same_results(
    llama, name, search, monkeypatch
):
    prompts = EQUAL if name == "all" else UNEQUAL
    options = PENALTIES[name] | SEARCHES[search] | {"max_new_tokens": 20}
    expected = (ours if search == "sample" else theirs)(llama, prompts, **options, **EVERYTHING)
    in_torch = ours(llama, prompts, **options, **EVERYTHING)
    for kind in "SequenceBias", "RepetitionPenalty", "NoRepeatNGram":
        monkeypatch.setattr(getattr(transformers, f"{kind}LogitsProcessor"), "__call__", None)
    found = ours(llama, prompts, **options, **DICT)
    assert torch.equal(found.sequences, expected.sequences)
    torch.testing.assert_close(found.sequences_scores, in_torch.sequences_scores)


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 1},
        {"sequence_bias": [[[5], 4.0], [[5, 5], -9.0]], "repetition_penalty": 1.1},
        {"logits_processor": [transformers.RepetitionPenaltyLogitsProcessor(3.0, 6)]},
        {"repetition_penalty": 1e9, "sequence_bias": [[[5], -1e35]]},
        {"repetition_penalty": 1.5, "min_new_tokens": 5, "forced_eos_token_id": END},
    ],
)
@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_penalties_that_the_search_can_apply_only_in_part(llama, search, options):
    options = options | SEARCHES[search]
    assert torch.equal(ours(llama, **options), theirs(llama, **options))


@pytest.mark.parametrize("search", SEARCHES)
def test_a_criterion_is_called_once_a_step_until_it_fires(llama, search):
    def third_call(input_ids, scores, **_):
        lengths.append(input_ids.shape[1])
        return input_ids.shape[1] == 7

    lengths = []
    options = {"stopping_criteria": [third_call], "min_new_tokens": 5, "num_return_sequences": 1}
    found = ours(llama, EQUAL, **SEARCHES[search] | options)
    assert found.shape[1] == 7 and lengths == [5, 6, 7]


def test_a_criterion_that_counts_its_calls_counts_steps_while_another_fires(llama):
    def run(loop):
        calls = []

        def sixth_call(input_ids, scores, **_):
            calls.append(None)
            return len(calls) == 6

        criteria = [sixth_call, lambda input_ids, scores, **_: input_ids[:, -1] % 4 == 0]
        return loop(llama, EQUAL, num_beams=3, length_penalty=2.0, stopping_criteria=criteria)

    assert run(ours).shape[1] == 10 and torch.equal(run(ours), run(theirs))


def test_running_out_of_time_ends_a_search_that_never_stops_early(llama):
    found = ours(llama, EQUAL, num_beams=3, early_stopping="never", max_time=0.0)
    assert found.shape[1] == 5
