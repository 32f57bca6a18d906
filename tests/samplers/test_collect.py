"""`Sampler.collect`, and sampling from a model given a constraint."""

from collections import Counter

import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    Listed,
    assert_mean,
    fixed_step,
    log,
    options_of,
    ordered_law_pvalue,
    random_model,
    step_of,
    tuples,
)
from support.penalties import KINDS, penalized

import sbs_fast as sbs
from sbs_fast import reference


def probabilities(tree):
    leaves = reference.enumerate_leaves(tree)
    return {leaf.tokens: np.exp(leaf.log_prob) for leaf in leaves if not leaf.dead_end}


def normalized(masses):
    return {key: mass / sum(masses.values()) for key, mass in masses.items()}


def meaning(sequence):
    total = int(sum(sequence))
    return None if total == 2 else total


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "top_k": 2, "min_length": 1}])
def test_the_keys_are_a_sample_without_replacement(options):
    tree = reference.Tree(random_model(4, seed=3, masked=0.3), 4, eos=[0], **options)
    masses = Counter()
    for sequence, probability in probabilities(tree).items():
        masses[meaning(sequence)] += probability
    del masses[None]
    sampler = sbs.Sampler(step_of(tree), batch=6000, seed=1, **options_of(tree))
    keys = [map(meaning, each.sequences) for each in sampler.collect(3, key=meaning)]
    assert ordered_law_pvalue(keys, normalized(masses), 3) > SIGNIFICANCE
    with pytest.raises(ValueError, match="has passed over a draw"):
        _ = sampler.samples[-1].weights


def test_it_hands_out_the_draws_up_to_its_last_and_no_more():
    tree = reference.Tree(random_model(4, seed=3, masked=0.45), 7, eos=[0])
    sampler, twin = (sbs.Sampler(step_of(tree), seed=2, **options_of(tree)) for _ in range(2))
    order = tuples(twin.draw(10**6))
    assert tuples(sampler.collect(2)) == order[:2]
    by_length = sampler.collect(3, key=len)
    firsts = list({len(each): each for each in order[:1:-1]}.values())
    assert tuples(by_length) == sorted(firsts, key=order.index)[:3]
    rest = order[order.index(tuples(by_length)[-1]) + 1 :]
    for without_weights in by_length, sampler.samples:
        with pytest.raises(ValueError, match="take a fixed number with draw"):
            _ = without_weights.weights
    assert tuples(sampler.collect(10**6)) == rest and sampler.exhausted
    assert sampler.samples.dead_ends == twin.samples.dead_ends > 0
    assert len(sampler.collect(1)) == 0


def test_after_max_draws_it_hands_out_nothing_and_the_next_call_goes_on():
    def rare(sequence):
        return sequence.tobytes() if sequence.sum() == 3 else None

    sampler, twin = (sbs.Sampler(fixed_step([0.0, 0]), max_length=12, seed=1) for _ in range(2))
    failures = 0
    while True:
        try:
            found = sampler.collect(10, key=rare, max_draws=30)
            break
        except RuntimeError as error:
            assert "after max_draws=30 new draws" in str(error) and len(sampler.samples) == 0
            failures += 1
    assert failures == (len(sampler.samples) - 1) // 30 > 2
    assert tuples(found) == tuples(twin.collect(10, key=rare))


def test_when_keys_run_out_it_says_so_and_those_found_can_be_had():
    calls, step = [], fixed_step([0.0, 0])
    sampler = sbs.Sampler(lambda beams: calls.append(1) or step(beams), max_length=30, seed=1)
    with pytest.raises(RuntimeError, match=r"only 2 of 5 .* 48 of its 50 draws repeated a key"):
        sampler.collect(5, key=lambda tokens: tokens[0], max_draws=50)
    calls.clear()
    assert sorted(sampler.collect(2, key=lambda tokens: tokens[0]).tokens[:, 0]) == [0, 1]
    assert not calls


def test_a_bad_key_loses_nothing():
    sampler = sbs.Sampler(fixed_step([0.0, 0]), max_length=2, batch=2, seed=1)
    with pytest.raises(TypeError, match="hashable, such as a string, not ndarray"):
        sampler.collect(2, key=lambda sequence: sequence)
    with pytest.raises(TypeError, match="key must be a function"):
        sampler.collect(2, key="text")
    assert sampler.collect([3, 0]).counts.tolist() == [3, 0]
    assert sampler.draw(9).counts.tolist() == [1, 4]


ALLOWED = [(0,), (1, 0), (1, 1, 0), (1, 4, 0), (2, 2, 0), (2, 4, 1, 0), (4, 0), (4, 1, 0), (2, 0)]
SETTINGS = {
    "plain": (0, {}, None),
    "cut": (0, {"temperature": 1.5, "top_k": 4, "min_p": 0.05, "min_length": 1}, None),
    "dead ends": (0.15, {"top_p": 0.97}, None),
    "penalties": (0, {"done": lambda prefixes: prefixes.sum(axis=1) == 7}, KINDS["repetition"]),
}


def conditioned(name, kind, size, batch):
    """A sampler, and the model's probability of each allowed sequence."""
    masked, options, penalties = SETTINGS[name]
    short, spacing = random_model(5, masked=masked), (size - 1) // 4

    def model(prefixes):
        logits = np.full((len(prefixes), size), -np.inf, np.float32)
        logits[:, ::spacing] = short(prefixes // spacing)
        return logits

    allowed = [tuple(spacing * token for token in sequence) for sequence in ALLOWED]
    tree = reference.Tree(model, 3, eos=[0], **options)
    sampler = sbs.Sampler(
        step_of(tree),
        constraint=sbs.Trie(allowed) if kind == "trie" else Listed(allowed, size),
        conditioned=True,
        penalties=penalties and sbs.Penalties(**penalties),
        batch=batch,
        seed=1,
        **options_of(tree),
    )
    whole = probabilities(penalized(tree, penalties or {}, []))
    return sampler, {sequence: p for sequence, p in whole.items() if sequence in allowed}


@pytest.mark.parametrize(("kind", "size"), [("trie", 5), ("trie", 601), ("grammar", 601)])
@pytest.mark.parametrize("name", SETTINGS)
def test_conditioned_sequences_follow_the_model_given_the_constraint(name, kind, size):
    sampler, masses = conditioned(name, kind, size, 4000)
    assert len(masses) > 3 and sum(masses.values()) < 0.8
    first = sampler.draw(3)
    assert_mean(first.weights.sum(axis=1), sum(masses.values()))
    draws = [
        tuples(one) + tuples(other)
        for one, other in zip(first, sampler.collect(3 - first.counts), strict=True)
    ]
    assert ordered_law_pvalue(draws, normalized(masses), 3) > SIGNIFICANCE


@pytest.mark.parametrize("kind", ["trie", "grammar"])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_conditioned_sampler_accounts_for_all_the_probability(name, kind):
    sampler, masses = conditioned(name, kind, 601, None)
    while not sampler.exhausted:
        sampler.draw(1)
        drawn = np.exp(sampler.samples.drawn_log_probs).sum()
        assert drawn + sampler.remaining_mass == pytest.approx(1)
    samples = sampler.samples
    assert dict(zip(tuples(samples), samples.weights, strict=True)) == pytest.approx(masses, 1e-5)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_tiny_forbidden_probability_does_not_cancel(size):
    logits = np.where(np.arange(size) == 0, 0, -200).astype(np.float32)
    options = {"max_length": 1, "constraint": sbs.Trie([[0]]), "conditioned": True}
    drawn = sbs.Sampler(fixed_step(logits), **options).draw(9)
    assert drawn.drawn_log_probs == pytest.approx([0, -200 + np.log(size - 1)])


@pytest.mark.parametrize(
    "early", [{"max_length": 0}, {"max_length": 1}, {"max_length": 5, "stop": [[1]]}]
)
@pytest.mark.parametrize("constraint", [sbs.Trie([[1, 0]]), Listed([[1, 0]], 2)])
def test_what_ends_before_it_is_accepted_is_a_dead_end(early, constraint):
    options = {"constraint": constraint, "eos": 0, "conditioned": True}
    sampler = sbs.Sampler(fixed_step(log([0.5, 0.5])), **options, **early)
    assert len(sampler.collect(5)) == 0 and sampler.exhausted


def test_a_model_that_ignores_the_constraint_is_named_as_the_cause():
    trie = sbs.Trie(np.random.default_rng(0).integers(200, size=(50_000, 4)))
    options = {"max_length": 4, "constraint": trie, "conditioned": True, "seed": 1}
    with pytest.raises(RuntimeError, match="suits a model that mostly obeys"):
        sbs.Sampler(fixed_step(np.zeros(200)), **options).collect(1)
    with pytest.raises(TypeError, match="a Sampler takes conditioned"):
        sbs.stochastic_beam_search(fixed_step(np.zeros(200)), 1, **options)
