"""A `min_length` that a trie or a grammar cannot reach raises, and no other does."""

import itertools
from functools import partial

import numpy as np
import pytest
from support import Listed, fixed_step, tuples

import sbs_fast as sbs
from sbs_fast._constraints import _min_length

SHORT = [(1, 0), (2, 1, 0), (3, 3, 3, 0), (3, 0)]
STEP = fixed_step(np.zeros(4))


def view(sequences):
    long = [(2,) * 20 + (0,)]
    return sbs.Trie([*sequences, *long]).without(long)


@pytest.fixture(
    params=[sbs.Trie, view, partial(Listed, vocab_size=4)], ids=["trie", "view", "grammar"]
)
def allowing(request):
    return request.param


def search(constraint, **options):
    options = {"max_length": 30, "eos": 0, "constraint": constraint, "seed": 1} | options
    return sbs.stochastic_beam_search(STEP, 99, **options)


@pytest.mark.parametrize(
    "start",
    [
        partial(sbs.stochastic_beam_search, STEP, 2),
        partial(sbs.beam_search, STEP, 2),
        partial(sbs.greedy_search, STEP),
        partial(sbs.StochasticBeamSearch, 2),
        partial(sbs.BeamSearch, 2),
        partial(sbs.GreedySearch),
        partial(sbs.Sampler, STEP),
        partial(sbs.Sampler, STEP, conditioned=True),
        partial(sbs.AdaptiveSampler, STEP),
    ],
)
def test_every_search_names_min_length(allowing, start):
    with pytest.raises(ValueError, match=r"min_length is 8, but the constraint allows .* than 3 "):
        start(max_length=30, min_length=8, eos=0, constraint=allowing(SHORT))


def test_it_raises_exactly_where_the_result_would_be_empty(allowing, monkeypatch):
    for least, most in itertools.product(range(7), repeat=2):
        run = partial(search, allowing(SHORT), min_length=least, max_length=most)
        with monkeypatch.context() as patch:
            patch.setattr(_min_length, "check_reachable", lambda *_: None)
            unchecked = tuples(run())
        if unchecked:
            assert tuples(run()) == unchecked
        else:
            with pytest.raises(ValueError, match="min_length"):
                run()


def test_each_input_is_judged_by_its_own_options(allowing):
    each = [None, allowing(SHORT), allowing(SHORT[:2])]
    assert search(each, batch=3, min_length=[8, 3, 2]).counts.tolist() == [99, 1, 1]
    with pytest.raises(ValueError, match="min_length is 3, but the constraint of input 2"):
        search(each, batch=3, min_length=3)
    with pytest.raises(ValueError, match="min_length is 4, but the constraint of input 1"):
        search(each[1], batch=2, min_length=4, max_length=[3, 4])


@pytest.mark.parametrize("stop", [[[2, 1]], lambda tokens, _: tokens.sum(axis=1) == 9])
def test_a_stop_ends_a_sequence_sooner(allowing, stop):
    assert len(search(allowing(SHORT), min_length=8, stop=stop)) == 1


def test_min_length_is_not_blamed_for_what_it_does_not_cause():
    assert len(search(sbs.Trie(SHORT), min_length=8, eos=None)) == len(SHORT)
    assert len(search(sbs.Trie(SHORT).without(SHORT), min_length=8)) == 0
    assert len(search(Listed([(1, 2)], 4), min_length=8)) == 0


def test_a_walk_that_runs_out_of_budget_says_nothing(monkeypatch):
    monkeypatch.setattr(_min_length, "MAX_PREFIXES", 2)
    assert len(search(Listed(SHORT, 4), min_length=8)) == 0
    assert tuples(search(Listed(SHORT, 4), min_length=3)) == [(3, 3, 3, 0)]
