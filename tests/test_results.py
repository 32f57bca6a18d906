"""The arrays of a result."""

import copy
import tracemalloc

import numpy as np
import pytest
from support import assert_identical, fixed_step, log

import sbs_fast as sbs

STEP = fixed_step(log([0.2, 0.5, 0.3]))
SHARED = ["tokens", "lengths", "log_probs", "token_log_probs", "finished", "sequences"]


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
