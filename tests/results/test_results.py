"""The arrays of a result."""

import copy
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest
from support import assert_identical, fixed_step, log

import sbs_fast as sbs

STEP = fixed_step(log([0.2, 0.5, 0.3]))
SHARED = ["tokens", "lengths", "log_probs", "token_log_probs", "finished", "sequences"]
SHARED += ["ids", "prefix_ids"]


def fields_of(result):
    own = (
        ["scores"] if isinstance(result, sbs.Hypotheses) else ["gumbels", "weights", "log_weights"]
    )
    return SHARED + own


def estimates(result):
    if isinstance(result, sbs.Hypotheses):
        return []
    methods = ["unbiased", "normalized", "unordered"]
    return [sbs.estimate(result, np.arange(len(result)), method) for method in methods]


@pytest.mark.parametrize("eos", [None, 0])
@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
def test_no_array_changes_another(search, eos):
    original = search(STEP, 6, max_length=4, eos=eos)
    for changed in fields_of(original):
        result, expected = copy.deepcopy(original), copy.deepcopy(original)
        arrays = getattr(result, changed)
        for array in arrays if changed == "sequences" else [arrays]:
            array[...] = 0
        for name in set(fields_of(result)) - {changed}:
            assert_identical(getattr(result, name), getattr(expected, name))
        assert (estimates(result), repr(result)) == (estimates(expected), repr(expected))


def test_memory_follows_the_tokens_until_a_padded_field_is_read():
    def step(beams):
        """One walk goes on for 2,000 steps, and the others end at once."""
        if beams.depth == 0:
            return np.zeros((1, 2000))
        return sbs.Step(np.zeros((len(beams), 1)), done=beams.last != 0)

    tracemalloc.start()
    result = sbs.stochastic_beam_search(step, 2000, max_length=2000)
    assert sum(map(len, result.sequences)) == result.lengths.sum() == 3999
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.tokens.nbytes / 20


MISSING = {"tokens": -1, "ids": -1, "prefix_ids": -1, "lengths": 0, "weights": 0, "finished": False}
UNEVEN = {"k": [3, 1, 7, 4], "max_length": [2, 5, 4, 0], "eos": 0, "batch": 4}


def assert_stacked(results):
    assert results.counts.tolist() == list(map(len, results))
    for name in set(fields_of(results[0])) - {"sequences"}:
        stacked = getattr(results, name)
        assert stacked.shape[:2] == (len(results), max(results.counts))
        for block, result in zip(stacked, results, strict=True):
            own, present = getattr(result, name), block[: len(result)]
            if own.ndim == 2:
                assert (present[:, own.shape[1] :] == MISSING.get(name, 0)).all()
                present = present[:, : own.shape[1]]
            assert_identical(present, own)
            assert (block[len(result) :] == MISSING.get(name, -np.inf)).all()
    for name in ("threshold", "seed", "dead_ends") * isinstance(results, sbs.SampleBatch):
        assert getattr(results, name).tolist() == [getattr(result, name) for result in results]


@pytest.mark.parametrize("options", [UNEVEN, {"k": 3, "max_length": 3, "batch": 2}])
@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
def test_a_batch_stacks_its_fields(search, options):
    results = search(STEP, **options)
    assert isinstance(results, list)
    assert_stacked(results)
    assert_stacked(pickle.loads(pickle.dumps(search(STEP, **options))))
    assert_stacked(type(results)([results[1], search(STEP, 9, max_length=6), results[0]]))
    backwards = search(STEP, **options)
    backwards.reverse()
    assert_stacked(backwards)


def test_stacks_of_dead_ends_and_of_nothing():
    def step(beams):
        return np.where((beams.last == 1)[:, None], -np.inf, np.zeros(2))

    results = sbs.stochastic_beam_search(step, 3, max_length=2, bos=[0, 1], batch=2)
    assert (results.counts.tolist(), results.dead_ends.tolist()) == ([2, 0], [1, 1])
    assert_stacked(results)
    empty = sbs.stochastic_beam_search(step, 3, max_length=2, batch=0)
    assert (empty.tokens.shape, empty.weights.shape, empty.counts.shape) == (
        (0, 0, 0),
        (0, 0),
        (0,),
    )


def test_no_stacked_array_changes_another():
    def search():
        return sbs.stochastic_beam_search(STEP, 3, max_length=3, batch=2, seed=1)

    names = {*fields_of(search()[0]), "counts", "threshold", "seed"} - {"sequences"}
    for changed in names:
        results = search()
        getattr(results, changed)[...] = 0
        assert_identical(results, search())
        for name in names - {changed}:
            assert_identical(getattr(results, name), getattr(search(), name))


def test_a_later_draw_has_no_stacked_weights():
    sampler = sbs.Sampler(STEP, max_length=3, batch=2)
    assert sampler.draw([0, 2]).weights.shape == (2, 2)
    with pytest.raises(ValueError, match="a later draw"):
        _ = sampler.draw(1).weights


def test_a_batch_pickles_and_copies_as_its_entries():
    results = sbs.stochastic_beam_search(STEP, [3, 2] * 100, max_length=3, batch=200)
    assert results.counts[0] == 3
    backwards = copy.copy(results)
    backwards.reverse()
    assert backwards.counts[0] == 2
    del results[1:]
    assert len(pickle.dumps(results)) < 2000


def test_a_batch_holds_one_kind():
    with pytest.raises(TypeError, match="a SampleBatch cannot hold Hypotheses"):
        _ = sbs.SampleBatch([sbs.greedy_search(STEP, max_length=2)]).weights


def test_a_copy_builds_its_own_fields():
    result = sbs.greedy_search(STEP, max_length=2)
    assert weakref.ref(result)().lengths == [2]
    assert copy.copy(result).tokens is not result.tokens


def test_one_result_pickles_without_its_batch():
    results = sbs.stochastic_beam_search(STEP, 3, max_length=3, batch=5000)
    assert len(pickle.dumps(results[77])) < 2000
    assert_identical(pickle.loads(pickle.dumps(results[77])), results[77])
