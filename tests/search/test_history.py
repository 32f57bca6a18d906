"""Long searches free the prefixes that they have left behind, and lose no others."""

import numpy as np
import pytest
from support import assert_identical, contents, hash_step, random_table

import sbs_fast as sbs

# Nearly certain rows make a stochastic search drop long prefixes too.
PEAKED = random_table(4, spread=0.3) + np.array([0, 0, 0, 7])


@pytest.mark.parametrize(
    ("search", "table", "options"),
    [
        (sbs.beam_search, random_table(6), {"length_penalty": 1.2, "early_stopping": "never"}),
        (sbs.stochastic_beam_search, PEAKED, {"seed": 1}),
    ],
)
def test_a_search_equals_one_that_keeps_its_whole_tree(search, table, options):
    def run(record_tree):
        def step(beams):
            hashes = hash_step(beams.state, beams.last)
            if beams.depth % 97 == 0:
                seen.append(beams.tokens)
            return table[hashes], hashes

        seen, lengths = [], [3000, 40, 1500, 3000]
        shared = {"eos": 0, "bos": 1, "batch": 4, "state": np.arange(4), **options}
        results = search(step, 12, max_length=lengths, record_tree=record_tree, **shared)
        return results, seen

    (freed, freed_seen), (whole, whole_seen) = run(False), run(True)
    nodes = sum(len(result.tree) for result in whole)
    assert nodes > 20_000 and sum(result.tree.survived.sum() for result in whole) < nodes
    assert_identical(list(map(contents, freed)), list(map(contents, whole)))
    assert_identical(freed_seen, whole_seen)
