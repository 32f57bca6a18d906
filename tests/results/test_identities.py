"""The ids of prefixes and sequences."""

import numpy as np
import pytest
from support import prefix_hashes, random_table, tuples

import sbs_fast as sbs

TABLE = random_table(4)


def test_ids_stand_for_tokens_in_every_search_and_result():
    pairs = set()

    def note(prefixes, ids):
        pairs.update(zip(map(tuple, prefixes), ids.tolist(), strict=True))

    def reading_every(depths):
        def step(beams):
            if beams.depth % depths == 0:
                note(beams.tokens.tolist(), beams.ids)
            return TABLE[prefix_hashes(beams.tokens)]

        return step

    options = {"max_length": [6, 0, 7], "eos": 0, "batch": 3}
    sampler = sbs.Sampler(reading_every(2), **options)
    for results in (
        sbs.stochastic_beam_search(reading_every(1), 300, **options),
        sbs.beam_search(reading_every(3), 300, **options),
        sampler.draw(100),
        sampler.draw(100),
    ):
        for result in results:
            note(tuples(result), result.ids)
            for tokens, ids in zip(tuples(result), result.prefix_ids, strict=True):
                note([tokens[:depth] for depth in range(len(tokens))], ids[: len(tokens)])
                assert (ids[len(tokens) :] == -1).all()
    prefixes, ids = map(set, zip(*pairs, strict=True))
    assert len(prefixes) == len(ids) == len(pairs) > 1000


def test_ids_must_first_be_read_in_time():
    search = sbs.BeamSearch(2, max_length=3)
    first = search.beams
    search.advance(np.zeros((1, 3)))
    with pytest.raises(RuntimeError, match=r"beams\.ids must first be read before"):
        _ = first.ids


def test_each_search_and_round_has_its_own_id():
    def step(beams):
        seen.append(beams.search_id)
        return np.zeros((len(beams), 3))

    seen, sampler = [], sbs.Sampler(step, max_length=2)
    sampler.draw(1), sampler.draw(1), sbs.greedy_search(step, max_length=2)
    assert seen[::2] == seen[1::2] and len(set(seen)) == 3
