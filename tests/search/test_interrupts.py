"""Ctrl-C at every moment at which Python can deliver it."""

import contextlib
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Listed, assert_identical, hash_step, random_table, tuples

import sbs_fast as sbs
from sbs_fast import trees

TABLE = random_table(3, masked=0.2)
OPTIONS = {"max_length": 3, "bos": -1, "state": np.zeros(1, np.int64)}
PACKAGE = str(Path(sbs.__file__).parent)


def step(beams):
    hashes = hash_step(beams.state, beams.last)
    return TABLE[hashes], hashes


class Interrupter:
    """Raises in the package's n-th function entry or return from C, where signals are handled."""

    def __init__(self, moment):
        self.left = moment

    def __call__(self, frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE):
            self.left -= 1
            if self.left == -1:
                raise KeyboardInterrupt

    def carry_on(self, is_done, work):
        while not is_done():
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(self)
                work()
            sys.setprofile(None)


def at_every_moment(run):
    """`run(interrupter)` must give the same result wherever it is interrupted."""
    expected = run(Interrupter(-1))
    for moment in itertools.count():
        interrupter = Interrupter(moment)
        assert_identical(run(interrupter), expected)
        if interrupter.left >= 0:
            assert moment > 20
            return


@pytest.mark.parametrize("cut_at", [2, 9])
@pytest.mark.parametrize(
    ("make", "seed"), [(sbs.StochasticBeamSearch, {"seed": 1}), (sbs.BeamSearch, {})]
)
def test_a_search(make, seed, cut_at):
    def run(interrupter):
        def work():
            beams = search.beams
            search.cut_off() if beams.depth == cut_at else search.advance(step(beams))

        search = make(4, **OPTIONS, **seed)
        interrupter.carry_on(lambda: search.done, work)
        return search.result()

    at_every_moment(run)


def test_logits_are_never_taken_twice():
    def run(interrupter):
        def work():
            try:
                search.advance(logits)
            except RuntimeError as error:
                assert "read beams again" in str(error)
            tries.append(None)

        search, tries = sbs.BeamSearch(1, max_length=3, state=np.zeros(1)), []
        logits = np.zeros((len(search.beams), 2))
        interrupter.carry_on(lambda: tries, work)
        return search.beams.depth

    at_every_moment(run)


def tree_sampler():
    return trees.Sampler(
        lambda states: [np.log([0.7, 0.3]) for _ in states],
        lambda pairs: [(text + "ab"[index], len(text) == 2) for text, index in pairs],
        "",
        seed=1,
    )


@pytest.mark.parametrize(
    ("make", "items"),
    [(lambda: sbs.Sampler(step, seed=1, max_rows=4, **OPTIONS), tuples), (tree_sampler, list)],
    ids=["Sampler", "trees"],
)
@pytest.mark.parametrize("by_iteration", [False, True])
def test_a_sampler(make, items, by_iteration):
    def run(interrupter):
        def work():
            if by_iteration:
                for item in iterator:
                    drawn.append(item)
            else:
                batches.append(sampler.draw(5))

        sampler, drawn, batches = make(), [], []
        iterator = iter(sampler)
        interrupter.carry_on(lambda: sampler.exhausted, work)
        drawn += [item for batch in batches for item in items(batch)]
        assert len(drawn) == len(sampler.samples) > 5
        return drawn

    at_every_moment(run)


def test_an_adaptive_sampler():
    def run(interrupter):
        sampler, rounds = sbs.AdaptiveSampler(step, seed=1, **OPTIONS), []
        interrupter.carry_on(lambda: sampler.exhausted, lambda: rounds.append(sampler.draw(5)))
        assert len(rounds) > 1
        return rounds

    at_every_moment(run)


def test_collecting_under_a_grammar_and_a_stop_function():
    def run(interrupter):
        options = {"constraint": Listed(itertools.product(range(3), repeat=3), 3)}
        sampler = sbs.Sampler(step, seed=1, stop=lambda t, _: t[:, -1] == 2, **options, **OPTIONS)
        found = []
        interrupter.carry_on(lambda: found, lambda: found.append(sampler.collect(3, key=sum)))
        return [*found, sampler.draw(9)]

    at_every_moment(run)
