"""Sampling without replacement inside a running program."""

import copy
import pickle

import numpy as np
import pytest
from support import SIGNIFICANCE, ordered_law_pvalue

from sbs_fast import trees

PROBS = {(0,): 0.5, (1, 0): 0.06, (1, 1): 0.24, (3, 0): 0.1, (3, 1, 0): 0.05, (3, 1, 1): 0.05}


def program(randomizer):
    first = randomizer.sample_distribution([0.5, 0.3, 0.0, 0.2])
    if first == 0:
        return (first,)
    second = randomizer.sample_boolean(0.8 if first == 1 else 0.5)
    return (
        (first, second, randomizer.sample_uniform(2))
        if (first, second) == (3, 1)
        else (first, second)
    )


def runs(randomizer, count):
    found = []
    while len(found) < count and not randomizer.exhausted():
        found.append((program(randomizer), np.exp(randomizer.mark_sequence_complete())))
    return dict(found)


def test_the_ordered_law():
    draws = [runs(trees.Randomizer(seed), 4) for seed in range(20_000)]
    assert ordered_law_pvalue(draws, PROBS, 4) > SIGNIFICANCE


@pytest.mark.parametrize("theirs", [False, True])
def test_it_counts_and_ends_as_unique_randomizer_does(theirs, monkeypatch):
    module, make = trees, trees.Randomizer
    if theirs:
        module = pytest.importorskip("unique_randomizer.unique_randomizer")
        make = module.UniqueRandomizer
        monkeypatch.setitem(vars(np), "NINF", -np.inf)
    randomizer = make()
    assert randomizer.needs_probabilities() and randomizer.fraction_sampled() == 0
    with np.errstate(divide="ignore", invalid="ignore"):
        found = runs(randomizer, 2)
        assert randomizer.fraction_sampled() == pytest.approx(sum(found.values()))
        assert not randomizer.needs_probabilities()
        assert found | runs(randomizer, 99) == pytest.approx(PROBS)
    assert (randomizer.num_sequences_sampled(), randomizer.fraction_sampled()) == (6, 1)
    for call in lambda: randomizer.sample_distribution([1.0]), randomizer.sample_boolean:
        with pytest.raises(module.AllSequencesSampledError):
            call()


def test_probabilities_at_a_known_point_are_ignored():
    randomizer, drawn = trees.Randomizer(1), set()
    for given in [np.full(700, 3), None, "anything", *[[]] * 697]:
        drawn.add(randomizer.sample_distribution(given))
        assert randomizer.mark_sequence_complete() == pytest.approx(-np.log(700))
    assert len(drawn) == 700 and randomizer.exhausted()


def test_shares_too_small_for_a_double_keep_their_order():
    randomizer, lengths = trees.Randomizer(1), []
    for _ in range(60):
        randomizer.sample_boolean()
        length = 0
        while randomizer.sample_distribution([1.0, 1e-30]):
            length += 1
        randomizer.mark_sequence_complete()
        lengths.append(length)
    assert lengths == [run // 2 for run in range(60)]


def test_completing_early_closes_all_that_is_left_there():
    randomizer = trees.Randomizer(1)
    randomizer.sample_uniform(4)
    randomizer.mark_sequence_complete()
    assert np.exp(randomizer.mark_sequence_complete()) == pytest.approx(0.75)
    with pytest.raises(trees.AllSequencesSampledError):
        randomizer.mark_sequence_complete()


def test_it_pickles_in_the_midst_of_a_run():
    randomizer = trees.Randomizer(2)
    runs(randomizer, 2)
    randomizer.sample_distribution(None)
    twins = [randomizer, pickle.loads(pickle.dumps(randomizer)), copy.copy(randomizer)]
    first, *others = ((each.mark_sequence_complete(), runs(each, 9)) for each in twins)
    assert others == [first] * 2


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (None, TypeError, "needs probabilities"),
        (np.log([0.5, 0.5]), ValueError, "not their logarithms"),
        ([0.0, 0.0], ValueError, "above 0"),
        ([], ValueError, "above 0"),
        ([0.5, np.nan], ValueError, "finite"),
        ([[0.5, 0.5]], ValueError, "one dimension"),
        (["a"], TypeError, "real numbers"),
    ],
)
def test_bad_probabilities_change_nothing(given, error, message):
    randomizer = trees.Randomizer(1)
    with pytest.raises(error, match=message):
        randomizer.sample_distribution(given)
    assert runs(randomizer, 9) == runs(trees.Randomizer(1), 9)


def test_a_choice_that_would_fill_memory_is_refused():
    with pytest.raises(ValueError, match="num_choices must be at most 100,000,000"):
        trees.Randomizer().sample_uniform(2 * 10**9)
