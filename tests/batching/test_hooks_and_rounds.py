"""A request's hooks, and a sampler's rounds as one request."""

import numpy as np
import pytest
from support import assert_identical, random_table
from support.table_engine import PATIENCE, alone, engine_left_clean, mixed  # noqa: F401

import sbs_fast as sbs

TABLE = random_table(6)


def step(beams):
    return TABLE[beams.last]


class Bigrams:
    prepare = release = lambda *_: None

    def step(self, requests, beams):
        return list(map(step, beams))


def test_the_hooks_see_each_step_of_their_own_request(engine):
    def without_three(beams, logits):
        depths.append(beams.depth)
        return np.where(np.arange(logits.shape[1]) == 3, -np.inf, logits)

    depths, states = [], []
    hooks = {"process_logits": without_three, "on_step": lambda search: states.append(search.done)}
    with sbs.Batcher(engine) as batcher:
        hooked = batcher.submit(1, sbs.BeamSearch(99, max_length=3), **hooks)
        plain = batcher.submit(3, mixed(3))
    assert (depths, states) == ([0, 1, 2], [False, False, True])
    assert (
        3 not in hooked.result().tokens and 3 in alone(1, sbs.BeamSearch(99, max_length=3)).tokens
    )
    assert_identical(plain.result(), alone(3, mixed(3)))


@pytest.mark.parametrize("hook", ["on_step", "process_logits"])
def test_a_hook_that_raises_fails_its_request_alone(engine, hook):
    with sbs.Batcher(engine) as batcher:
        failing = batcher.submit(1, sbs.GreedySearch(max_length=1), **{hook: lambda *_: 1 / 0})
        assert_identical(batcher.submit(3, mixed(3)).result(PATIENCE), alone(3, mixed(3)))
        with pytest.raises(TypeError, match=f"{hook} must be a function"):
            batcher.submit(1, mixed(3), **{hook: 7})
        with pytest.raises(TypeError, match="has no method score"):
            batcher.score(1, [[2]])
    assert isinstance(failing.exception(), ZeroDivisionError)


@pytest.mark.parametrize("n", [1, 4, 9])
def test_rounds_in_a_batcher_are_those_of_collect(n):
    options = {"max_length": 5, "bos": 1, "eos": 0}
    with sbs.Batcher(Bigrams(), max_rows=10) as batcher:
        searches = [sbs.DistinctSearch(n, key=max, seed=seed, **options) for seed in range(30)]
        for seed, found in enumerate(batcher.map((None, search) for search in searches)):
            expected = sbs.Sampler(step, seed=seed, **options).collect(n, key=max, max_draws=9999)
            assert found.tokens.tolist() == expected.tokens.tolist()


def test_it_ends_with_what_it_has_after_max_draws():
    drawn = []
    search = sbs.DistinctSearch(3, key=drawn.append, max_draws=20, max_length=5, bos=1)
    while not search.done:
        search.advance(step(search.beams))
    assert (len(search.result()), len(drawn)) == (0, 20)


@pytest.mark.parametrize("steps", range(1, 14))
def test_cutting_it_off_keeps_what_it_had_found(steps):
    options = {"max_length": 4, "bos": 1, "seed": 1}
    search = sbs.DistinctSearch(6, key=lambda tokens: tokens[0], **options)
    for _ in range(steps):
        if not search.done:
            search.advance(step(search.beams))
    search.cut_off()
    firsts = [tokens[0] for tokens in search.result().sequences]
    whole = sbs.Sampler(step, **options).collect(6, key=lambda tokens: tokens[0])
    assert firsts and firsts == whole.tokens[: len(firsts), 0].tolist()
