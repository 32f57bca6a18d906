"""Ending a search early."""

from functools import partial

import numpy as np
import pytest
from support import assert_identical, random_table

import sbs_fast as sbs

TABLES = {"distinct": random_table(5), "tied": np.zeros((5, 5))}
SEARCHES = {
    "stochastic": partial(sbs.StochasticBeamSearch, seed=1),
    "beam": sbs.BeamSearch,
    "exact beam": partial(sbs.BeamSearch, early_stopping="never", length_penalty=0.5),
}


def run(search, table, steps):
    while not search.done and search.beams.depth < steps:
        search.advance(table[search.beams.last])
    return search


@pytest.mark.parametrize("depth", range(6))
@pytest.mark.parametrize("table", TABLES.values(), ids=list(TABLES))
@pytest.mark.parametrize("make", SEARCHES.values(), ids=list(SEARCHES))
def test_it_gives_what_the_limit_would(make, table, depth):
    options = {"bos": [0, 1, 2], "eos": 2, "batch": 3}
    search = run(make(6, max_length=[50, 50, 2], **options), table, depth)
    if not search.done:
        last_input = search.beams.input_indices == search.beams.input_indices.max()
        with pytest.raises(ValueError, match="NaN"):  # which must leave no trace
            search.advance(np.where(last_input[:, None], np.nan, table[search.beams.last]))
    search.cut_off()
    search.cut_off()
    assert search.done
    limited = run(make(6, max_length=[depth, depth, min(depth, 2)], **options), table, depth)
    assert_identical(search.result(), limited.result())


def test_the_rows_are_gone_afterwards():
    search = sbs.BeamSearch(2, max_length=3)
    beams = search.beams
    search.cut_off()
    with pytest.raises(RuntimeError, match="moves on"):
        _ = beams.tokens
    with pytest.raises(RuntimeError, match="is done"):
        search.advance(np.zeros((1, 2)))
