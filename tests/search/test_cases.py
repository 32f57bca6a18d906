"""Faults that other decoders have had, each closed for every search that it applies to."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support import (
    assert_identical,
    fixed_step,
    hash_step,
    log,
    prefix_hashes,
    random_model,
    random_table,
    tuples,
)

import sbs_fast as sbs
from sbs_fast import reference

T = fixed_step(log([0.6, 0.4]))
LEAVES = {(0, 0): 0.36, (0, 1): 0.24, (1, 0): 0.24, (1, 1): 0.16}


def by_sampler(step, k, **options):
    sampler = sbs.Sampler(step, seed=0, **options)
    sampler.draw(1)
    sampler.draw(k - 1)
    return sampler.samples


STOCHASTIC = {"stochastic": partial(sbs.stochastic_beam_search, seed=0), "sampler": by_sampler}
WIDE = STOCHASTIC | {"beam": sbs.beam_search}
EVERY = WIDE | {"greedy": lambda step, k, **options: sbs.greedy_search(step, **options)}


def each_of(searches):
    return pytest.mark.parametrize("search", searches.values(), ids=list(searches))


@each_of(WIDE)
@pytest.mark.parametrize("k", [4, 6, 10_000_000])
def test_no_duplicates_and_no_filler(search, k):
    assert sorted(tuples(search(T, k, max_length=2))) == list(LEAVES)


@each_of(STOCHASTIC)
@pytest.mark.parametrize("k", [4, 6])
def test_an_exhausted_tree_weighs_by_probability(search, k):
    result = search(T, k, max_length=2)
    assert result.threshold == -np.inf
    assert result.weights == pytest.approx([LEAVES[leaf] for leaf in tuples(result)], rel=1e-14)


@each_of(EVERY)
@pytest.mark.parametrize("temperature", [1, 1e-3, 1e9, 1e-200, 1e200])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_masks_leave_only_what_is_possible(search, dtype, temperature):
    lowest = float(ml_dtypes.finfo(dtype).min)
    for mask in (-np.inf, max(-1e9, lowest), lowest):
        logits = (np.array([mask, 0, mask, mask]) + 3).astype(dtype)
        result = search(fixed_step(logits), 3, max_length=1, temperature=temperature)
        assert tuples(result) == [(1,)]
        assert result.log_probs.tolist() == [0]


@each_of(WIDE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_mask_is_at_or_below_its_bound(search, dtype):
    logits = np.array([-5, np.nextafter(dtype(-5), dtype(0)), -6], dtype)
    assert tuples(search(fixed_step(logits), 3, max_length=1, mask_below=-5)) == [(1,)]


@each_of(EVERY)
@pytest.mark.parametrize("k", [1, 5])
def test_immediate_end(search, k):
    result = search(fixed_step(log([0, 0, 1])), k, max_length=9, eos=2)
    assert tuples(result) == [(2,)]
    assert result.finished.tolist() == [True]


@each_of(WIDE)
def test_dead_end(search):
    def step(beams):
        return np.where(beams.last[:, None] == 1, -np.inf, T(beams))

    result = search(step, 4, max_length=2, bos=0)
    assert sorted(tuples(result)) == [(0, 0), (0, 1)]
    assert sorted(np.exp(result.log_probs)) == pytest.approx([0.24, 0.36])
    assert getattr(result, "dead_ends", 1) == 1


@each_of(EVERY)
@pytest.mark.parametrize("logits", [np.full(3, -np.inf), np.full(999, -1e9), np.empty(0)])
def test_a_root_with_nothing_possible(search, logits):
    result = search(fixed_step(logits), 2, max_length=4)
    assert len(result) == 0
    assert result.tokens.shape == (0, 0)


@each_of(STOCHASTIC)
@pytest.mark.parametrize("truncation", [{"top_k": 10}, {"top_p": 0.9}, {"min_p": 0.1}])
def test_a_constraint_comes_before_truncation(search, truncation):
    allowed = [(97, 98), (98, 99), (99, 97)]
    step = fixed_step(np.where(np.arange(100) < 90, 0.0, -30))
    result = search(step, 50, max_length=2, constraint=sbs.Trie(allowed), **truncation)
    assert sorted(tuples(result)) == allowed


def test_a_constraint_does_not_inflate_a_score():
    probs = [0.45, 0.5, 0.049, 0.001]
    trie = sbs.Trie([(0, 0, 0, 0), (0, 0, 0, 2), (0, 0, 2, 0), (1, 3, 3, 3)])
    result = sbs.beam_search(fixed_step(log(probs)), 4, max_length=4, constraint=trie)
    assert tuples(result)[0] == (0, 0, 0, 0)
    assert result.log_probs[[0, -1]] == pytest.approx(np.log([0.45**4, 0.5 * 0.001**3]))


@each_of(EVERY)
@pytest.mark.parametrize("size", [37, 1000])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_as_its_float32_copy(search, dtype, size):
    table = random_table(size, spread=3, masked=0.1, dtype=dtype)
    half, full = (
        search(lambda beams, rows=rows: rows[beams.last], 9, max_length=8, bos=0)
        for rows in (table, table.astype(np.float32))
    )
    assert_identical(half, full)


@each_of(EVERY)
def test_scores_come_from_the_right_row_at_the_right_temperature(search):
    model = random_model(11)
    result = search(lambda beams: model(beams.tokens), 6, max_length=200, temperature=0.2)
    for depth in range(200):
        fresh = reference.log_softmax(model(result.tokens[:, :depth]) / 0.2)
        chosen = fresh[np.arange(len(result)), result.tokens[:, depth]]
        assert result.token_log_probs[:, depth] == pytest.approx(chosen, abs=1e-13)
    assert result.log_probs == pytest.approx(result.token_log_probs.sum(axis=1), abs=1e-11)


def test_the_exact_rule_does_not_stop_too_early():
    def step(beams):
        return fixed_step(log([0.6, 0.4] if beams.depth < 2 else [0, 1]))(beams)

    result = sbs.beam_search(step, 2, max_length=10, eos=0, early_stopping="never")
    assert tuples(result) == [(1,) * 10, (0,)]
    assert result.scores == pytest.approx([-0.183, -0.511], abs=5e-4)


def test_several_end_tokens():
    def step(beams):
        probs = [0.5, 0.5, 0, 0, 0] if beams.depth == 0 else [0, 0, 0.4, 0.35, 0.25]
        return fixed_step(log(probs))(beams)

    assert tuples(sbs.beam_search(step, 2, max_length=2, eos=[2, 3])) == [(0, 2), (1, 2)]


@each_of(EVERY)
def test_state_follows_its_prefix(search):
    table = random_table(5)

    def stateful(beams):
        hashes = hash_step(beams.state, beams.last)
        return table[hashes], hashes

    options = {"max_length": 15, "eos": 0, "bos": -1}
    assert_identical(
        search(stateful, 8, state=np.zeros(1, np.int64), **options),
        search(lambda beams: table[prefix_hashes(beams.tokens)], 8, **options),
    )


@pytest.mark.parametrize("search", [sbs.beam_search, EVERY["greedy"], sbs.stochastic_beam_search])
def test_prompts_alone_and_together(search):
    table, prompts, limits = random_table(6), np.array([17, 400, 3]), [9, 4, 6]

    def decode(inputs):
        def step(beams):
            return table[
                (prompts[inputs][beams.input_indices] + prefix_hashes(beams.tokens)) % 1009
            ]

        seeds = {"seed": inputs} if search is sbs.stochastic_beam_search else {}
        lengths = [limits[i] for i in inputs]
        return search(step, 4, max_length=lengths, eos=0, batch=len(inputs), **seeds)

    assert_identical(decode([0, 1, 2]), [decode([i])[0] for i in range(3)])
