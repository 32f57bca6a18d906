"""Beam search, greedy search and length limits."""

import numpy as np
import pytest
from support import assert_identical, fixed_step, log, options_of, random_model, step_of, tuples

import sbs_fast as sbs
from sbs_fast import reference


@pytest.mark.parametrize("length_penalty", [-0.5, 0, 1, 2])
def test_a_beam_that_covers_the_tree_is_brute_force(length_penalty):
    tree = reference.Tree(random_model(4), max_length=4, eos=[0])
    scores = {
        leaf.tokens: leaf.log_prob / len(leaf.tokens) ** length_penalty
        for leaf in reference.enumerate_leaves(tree)
    }
    result = sbs.beam_search(step_of(tree), 256, length_penalty=length_penalty, **options_of(tree))
    assert result.scores == pytest.approx(sorted(scores.values(), reverse=True))
    assert dict(zip(tuples(result), result.scores, strict=True)) == pytest.approx(scores)


def test_beam_search_beats_greedy():
    table = log([[0, 0.6, 0.4, 0], [0, 0, 0.45, 0.55], [0, 0, 0, 1], [0, 0, 0, 1]])
    step, options = (lambda beams: table[beams.last]), {"max_length": 2, "bos": 0}
    greedy, beam = sbs.greedy_search(step, **options), sbs.beam_search(step, 2, **options)
    assert (tuples(greedy), tuples(beam)[0]) == ([(1, 3)], (2, 3))
    assert np.exp([greedy.log_probs[0], beam.log_probs[0]]) == pytest.approx([0.33, 0.4])


def test_greedy_stops_at_its_first_end_token_and_the_exact_rule_does_not():
    def step(beams):
        return fixed_step(log([0.6, 0.4] if beams.depth == 0 else [0, 1]))(beams)

    assert tuples(sbs.greedy_search(step, max_length=5, eos=0)) == [(0,)]
    assert tuples(sbs.beam_search(step, 1, max_length=5, eos=0)) == [(0,)]
    exact = sbs.beam_search(step, 1, max_length=5, eos=0, early_stopping="never")
    assert tuples(exact) == [(1,) * 5]
    assert tuples(sbs.greedy_search(step, max_length=5, eos=0, min_length=1)) == [(1,) * 5]


def test_ties_go_to_the_better_parent_then_the_lower_token():
    result = sbs.beam_search(fixed_step(np.zeros(600)), 3, max_length=2)
    assert tuples(result) == [(0, 0), (0, 1), (0, 2)]


def test_the_search_stops_once_nothing_live_can_win():
    depths = []

    def step(beams):
        depths.append(beams.depth)
        return fixed_step(log([0.9, 0.1]))(beams)

    result = sbs.beam_search(step, 2, max_length=1000, eos=0, length_penalty=0)
    assert (tuples(result), depths) == ([(0,), (1, 0)], [0, 1])


def test_unnormalised_values_stand_as_they_are():
    result = sbs.beam_search(fixed_step([-1.0, -3.0, 1e-6]), 2, max_length=2, normalize=False)
    assert result.log_probs == pytest.approx([2e-6, -1 + 1e-6])


def test_a_boost_lifts_the_child_of_the_last_parent():
    table = np.array([[-np.inf, -1, -5], [-1, -1, -1], [-9, 8, -9]])
    result = sbs.beam_search(lambda b: table[b.last], 2, max_length=2, bos=0, normalize=False)
    assert (tuples(result), result.log_probs.tolist()) == ([(2, 1), (1, 0)], [3, -2])


def test_the_default_does_not_wait_for_a_loop_to_win():
    """After token 2 the model loops at almost no cost, which has the best score per token."""
    table = log([[0.5, 0.49, 0.01], [0.99, 0, 0.01], [0.001, 0, 0.999]])
    depths = []

    def step(beams):
        depths.append(beams.depth)
        return table[beams.last]

    result = sbs.beam_search(step, 2, max_length=128, bos=0, eos=0)
    assert (tuples(result), depths) == ([(1, 0), (0,)], [0, 1])
    exact = sbs.beam_search(step, 2, max_length=128, bos=0, eos=0, early_stopping="never")
    assert exact.lengths.tolist() == [128, 128]


@pytest.mark.parametrize("value", ["always", None, 1])
def test_bad_stopping_rules(value):
    with pytest.raises((TypeError, ValueError), match="early_stopping must be True"):
        sbs.beam_search(fixed_step([0.0]), 2, max_length=2, early_stopping=value)


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 0.6, 1.0, 2.0])
@pytest.mark.parametrize("k", [2, 3, 6])
def test_agrees_with_transformers(k, length_penalty, early_stopping):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(k)
    config = transformers.GPT2Config(
        vocab_size=20, n_embd=16, n_layer=1, n_head=2, initializer_range=0.4, eos_token_id=0
    )
    model, calls = transformers.GPT2LMHeadModel(config).eval(), []
    model.register_forward_hook(lambda *_: calls.append(None))
    rules = {"length_penalty": length_penalty, "early_stopping": early_stopping}
    cases = [
        ([0], 0, 0.0),
        ([0, 1], 0, 0.0),
        ([2], 3, 0.0),
        ([0, 1, 2, 3], 0, 0.0),
        ([0, 1], 0, 2.5),
    ]
    for seed, (eos, min_length, boost) in enumerate(cases):
        prompt = torch.tensor([[5 + seed, 9]])

        @torch.no_grad()
        def step(beams, prompt=prompt, boost=boost):
            tokens = torch.cat([prompt.expand(len(beams), -1), torch.tensor(beams.tokens)], dim=1)
            logits = model(tokens).logits[:, -1]
            return logits.log_softmax(-1) + boost * (torch.arange(20) == 7) if boost else logits

        calls.clear()
        ours = sbs.beam_search(
            step, k, max_length=14, eos=eos, min_length=min_length, normalize=not boost, **rules
        )
        our_calls = len(calls)
        theirs = model.generate(
            prompt,
            num_beams=k,
            num_return_sequences=k,
            max_new_tokens=14,
            min_new_tokens=min_length,
            eos_token_id=eos,
            pad_token_id=19,
            sequence_bias=[[[7], boost]],
            return_dict_in_generate=True,
            output_scores=True,
            **rules,
        )
        padded = np.where(ours.tokens < 0, 19, ours.tokens)
        assert padded.tolist() == theirs.sequences[:, 2:].tolist()
        assert ours.scores == pytest.approx(theirs.sequences_scores.numpy(), rel=1e-4, abs=1e-4)
        assert 2 * our_calls == len(calls)


def test_length_limit_is_exact_for_the_decimal_ratio():
    assert int(1.15 * 100) == 114
    assert sbs.length_limit(100, 1.15) == sbs.length_limit(100, np.float32(1.15)) == 115
    assert_identical(sbs.length_limit([0, 4, 5, 35]), np.array([0, 4, 6, 42]))
    assert sbs.length_limit(np.array([10**9]), 1 / 3).tolist() == [333_333_333]
    assert (sbs.length_limit(9, 1.5, 10), *sbs.length_limit([0, 4], extra=3)) == (23, 3, 7)


@pytest.mark.parametrize(
    ("arguments", "error", "name"),
    [
        (([-1],), ValueError, "source_lengths"),
        (([1.5],), TypeError, "source_lengths"),
        ((3, -1), ValueError, "ratio"),
        ((3, 1, -1), ValueError, "extra"),
        ((3, 1, 0.5), TypeError, "extra"),
        ((3, np.nan), ValueError, "ratio"),
    ],
)
def test_bad_length_limits(arguments, error, name):
    with pytest.raises(error, match=name):
        sbs.length_limit(*arguments)
