"""A sampler whose model or constraint changes between rounds gives no weights."""

import itertools

import numpy as np
import pytest
from support import Listed, assert_identical, prefix_hashes, random_table, tuples

import sbs_fast as sbs

TABLE, OTHER = (random_table(6, seed=seed) for seed in (0, 1))
ITEMS = np.array(list(itertools.product(range(6), repeat=3)))
OPTIONS = {"max_length": 3, "seed": 1}


def step_of(table):
    return lambda beams: table[prefix_hashes(beams.tokens)]


def assert_no_weights(samples):
    for read in (
        lambda: samples.weights,
        lambda: sbs.estimate(samples, samples.lengths),
        lambda: samples.with_replacement(1),
    ):
        with pytest.raises(ValueError, match="the model or the constraint has changed"):
            read()


def resumed(path, step, n=30, objects=None, **options):
    sampler = sbs.Sampler(step_of(TABLE), **OPTIONS | options)
    sampler.draw(n)
    sampler.save(path)
    return sbs.Sampler.load(path, step, **objects or {})


@pytest.mark.parametrize("seed", range(10))
def test_another_model_is_noticed_and_a_later_file_remembers_it(tmp_path, seed):
    loaded = resumed(tmp_path / "run", step_of(OTHER), seed=seed)
    assert len(loaded.samples.weights) == 30
    loaded.draw(30)
    assert_no_weights(loaded.samples)
    with pytest.raises(ValueError, match="has changed"):
        _ = loaded.remaining_mass
    loaded.draw(999)
    assert loaded.remaining_mass == 0
    assert sorted(tuples(loaded.samples)) == list(map(tuple, ITEMS.tolist()))
    loaded.save(tmp_path / "run")
    assert_no_weights(sbs.Sampler.load(tmp_path / "run", step_of(TABLE)).samples)


def test_one_row_is_enough_even_if_all_its_children_were_drawn_and_only_that_input_suffers():
    table = np.zeros((2, 2, 2))

    def step(beams):
        return table[beams.input_indices, min(beams.depth, 1)]

    sampler = sbs.Sampler(step, max_length=6, batch=2, seed=1)
    assert (np.ptp(sampler.draw(20).tokens[..., 0], axis=1) == 1).all()
    table[1, 0, 0] = 5
    sampler.draw(1)
    assert len(sampler.samples[0].weights) == 21
    assert_no_weights(sampler.samples[1])
    assert_no_weights(sampler.samples)


def test_a_prefix_that_used_to_go_on_is_noticed(tmp_path):
    def step(beams):
        return sbs.Step(step_of(TABLE)(beams), done=np.full(len(beams), beams.depth == 2))

    loaded = resumed(tmp_path / "run", step)
    loaded.draw(30)
    assert_no_weights(loaded.samples)


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("kind", [sbs.Trie, lambda items: Listed(items.tolist(), 6)])
def test_another_constraint_is_noticed(tmp_path, kind, conditioned):
    whole = np.column_stack([ITEMS[(ITEMS > 0).all(axis=1)], np.zeros(125, int)])
    options = {"constraint": kind(whole), "conditioned": conditioned, "max_length": 4, "eos": 0}
    for items in whole, whole[whole[:, 2] < 3]:
        loaded = resumed(
            tmp_path / "run", step_of(TABLE), 60, {"constraint": kind(items)}, **options
        )
        loaded.draw(999)
        if items is whole:
            assert loaded.samples.weights == pytest.approx(np.exp(loaded.samples.log_probs))
            assert len(loaded.samples) == 125
        else:
            assert_no_weights(loaded.samples)


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 0.05}, {"temperature": 50}, {"top_k": 3}, {"top_p": 0.8, "min_p": 0.1}],
)
def test_rounding_as_coarse_as_int8s_is_no_change(options):
    rng = np.random.default_rng(0)

    def rounding(beams):
        return step_of(TABLE)(beams) + rng.normal(scale=0.15, size=(len(beams), 6))

    sampler = sbs.Sampler(rounding, max_length=6, batch=20, seed=1, **options)
    for n in [1] * 10 + [100] * 3:
        sampler.draw(n)
    assert np.isfinite(sampler.samples.weights).all()


@pytest.mark.parametrize("kind", [sbs.Trie, lambda items: Listed(items.tolist(), 6)])
def test_draws_made_ahead_are_checked_against_the_constraint(tmp_path, kind):
    sampler = sbs.Sampler(step_of(TABLE), constraint=kind(ITEMS), **OPTIONS)
    next(iter(sampler))
    sampler.save(tmp_path / "run")
    ahead = sampler.draw(7)
    assert_identical(
        sbs.Sampler.load(tmp_path / "run", print, constraint=kind(ITEMS)).draw(7), ahead
    )

    gone = (ITEMS[:, None] == ahead.tokens[::2]).all(axis=2).any(axis=1)
    loaded = sbs.Sampler.load(tmp_path / "run", print, constraint=kind(ITEMS[~gone]))
    drawn = loaded.draw(7)
    assert (tuples(drawn), drawn.dead_ends) == (tuples(ahead)[1::2], 4)
    assert_no_weights(loaded.samples)
