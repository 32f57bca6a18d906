"""Tries and truncation."""

import copy
import pickle

import numpy as np
import pytest
from support import fixed_step, log, tuples

import sbs_fast as sbs


def everything(trie, size, **options):
    step = fixed_step(np.zeros(size, np.float32))
    return sbs.stochastic_beam_search(step, 10**6, max_length=99, constraint=trie, **options)


@pytest.mark.parametrize("size", [3, 256, 257, 70_000, 2**24 + 9])
def test_a_trie_holds_exactly_its_sequences(size):
    sequences = np.random.default_rng(0).integers(size, size=(2000, 3))
    sequences[0] = size - 1
    expected = set(map(tuple, sequences.tolist()))
    built = sbs.Trie(sequences)
    for trie in (built, pickle.loads(pickle.dumps(built)), sbs.Trie(iter(expected))):
        result = everything(trie, size)
        assert len(trie) == len(result) == len(expected)
        assert set(tuples(result)) == expected
        assert result.finished.all()


def test_ragged_sequences_and_membership():
    trie = sbs.Trie([[4, 0], np.array([4, 2, 2, 0], np.uint8), (0,), [4, 0]])
    assert sorted(tuples(everything(trie, 5, eos=0))) == [(0,), (4, 0), (4, 2, 2, 0)]
    assert [[4, 0] in trie, [4] in trie, [4, 0, 0] in trie, [-1] in trie] == [True] + [False] * 3
    assert repr(trie).startswith("Trie(3 sequences, depth 4")


def test_a_result_goes_into_a_trie_with_its_padding():
    result = sbs.stochastic_beam_search(fixed_step(np.zeros(3)), 20, max_length=5, eos=0, seed=1)
    assert (result.tokens == -1).any()
    for sequences in result.tokens, result.tokens.tolist():
        trie = sbs.Trie(sequences)
        assert all(row in trie for row in [*result.tokens, *result.sequences])
        assert sorted(tuples(everything(trie, 3))) == sorted(tuples(result))


def test_the_index_is_compact():
    sequences = np.random.default_rng(0).integers(50_000, size=(300_000, 4))
    assert sbs.Trie(sequences).nbytes < 20 * len(sequences)


def test_stochastic_search_reads_only_the_allowed_logits():
    step = fixed_step([np.nan, 0, np.nan, np.log(3)])
    result = sbs.stochastic_beam_search(step, 5, max_length=1, constraint=sbs.Trie([[1], [3]]))
    assert sorted(np.exp(result.log_probs)) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    ("sequences", "error", "message"),
    [
        ([], ValueError, "at least one"),
        ([[1], []], ValueError, "number 1 is"),
        ([[1, 2], [3], [1, 2, 3]], ValueError, "sequence 0 is a prefix of sequence 2"),
        (np.array([[1, -2]]), ValueError, "at least 0"),
        (np.array([[1, -1, -1], [2, -1, 3]]), ValueError, "only pad the end.*number 1"),
        (np.array([[1, -1], [-1, -1]]), ValueError, "number 1 is"),
        ([[2**31]], ValueError, "at most"),
        ([[0.5]], TypeError, "integer tokens"),
        (["abc"], TypeError, "integer tokens"),
        ([1, 2], TypeError, "iterable of token sequences"),
        (np.zeros((2, 2, 2), int), TypeError, "2-D array"),
    ],
)
def test_bad_sequences(sequences, error, message):
    with pytest.raises(error, match=message):
        sbs.Trie(sequences)


@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
@pytest.mark.parametrize(
    ("sequences", "eos", "ragged", "message"),
    [
        ([[1, 2], [2, 7]], None, False, "vocabulary of 4.*token 7"),
        ([[7]], None, True, "vocabulary of 4.*token 7"),
        ([[1, 0], [2, 3]], 0, False, "does not fit eos: a sequence ends with token 3"),
        ([[1, 0, 0]], 0, False, "does not fit eos: a sequence goes on after end token 0"),
    ],
)
def test_a_trie_that_does_not_fit(search, sequences, eos, ragged, message):
    def step(beams):
        return (list if ragged else np.array)(np.zeros((len(beams), 4)))

    with pytest.raises(ValueError, match=message):
        search(step, 1, max_length=5, eos=eos, constraint=sbs.Trie(sequences))


def test_a_damaged_pickle_is_refused_or_harmless():
    rng = np.random.default_rng(0)
    rebuild, (storage,) = sbs.Trie(rng.integers(5, size=(9, 3))).__reduce__()
    refused = 0
    for _ in range(500):
        damaged = copy.deepcopy(storage)
        array = damaged[rng.choice(["first_child", "tokens"])]
        array[rng.integers(len(array))] = rng.integers(30)
        try:
            trie = rebuild(damaged)
        except ValueError:
            refused += 1
        else:
            assert len(everything(trie, 30)) == len(trie) == (trie.index(trie) >= 0).sum()
    assert refused > 200


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"top_k": 1}, 1),
        ({"top_k": 3}, 4),
        ({"top_k": 99}, 5),
        ({"top_p": 1e-300}, 1),
        ({"top_p": 0.4}, 1),
        ({"top_p": 0.41}, 2),
        ({"top_p": 0.65}, 2),
        ({"top_p": 0.66}, 4),
        ({"top_p": 1}, 5),
        ({"min_p": 1}, 1),
        ({"min_p": 0.375}, 4),
        ({"min_p": 0.376}, 2),
        ({"top_k": 2, "top_p": 0.6}, 1),
        ({"top_p": 0.65, "min_p": 0.1}, 2),
    ],
)
@pytest.mark.parametrize("padding", [0, 300])  # short and long rows are cut by different code
def test_truncation_keeps_ties_and_what_exactly_reaches_the_cut(options, kept, dtype, padding):
    probs = np.pad([0.4, 0.25, 0.15, 0.15, 0.05], (0, padding))
    step = fixed_step(log(probs).astype(dtype))
    result = sbs.stochastic_beam_search(step, 9, max_length=1, **options)
    assert sorted(result.tokens[:, 0]) == list(range(kept))
    assert np.exp(result.log_probs) == pytest.approx(
        probs[result.tokens[:, 0]] / probs[:kept].sum()
    )


@pytest.mark.parametrize("shift", [-6, 0, 3])
@pytest.mark.parametrize("spread", [0, 0.01, 1, 8])
def test_top_p_when_a_sample_of_the_row_misleads(spread, shift):
    logits = np.random.default_rng(0).normal(size=50_000) * spread
    logits[np.arange(50_000) % 256 < 16] += shift
    descending = np.sort(logits)[::-1]
    for top_p in (0.05, 0.5, 0.9, 0.999):
        mass = np.exp(descending).cumsum()
        cut = descending[np.searchsorted(mass, top_p * mass[-1])]
        result = sbs.stochastic_beam_search(fixed_step(logits), 50_000, max_length=1, top_p=top_p)
        np.testing.assert_array_equal(np.sort(result.tokens[:, 0]), np.flatnonzero(logits >= cut))


@pytest.mark.parametrize("padding", [0, 300])
def test_flushing_subnormal_numbers_moves_no_cut(padding):
    torch = pytest.importorskip("torch")
    step = fixed_step(np.array([0, -1, -2, -3] + [-np.inf] * padding, np.float32))
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush")
    try:
        assert len(sbs.stochastic_beam_search(step, 9, max_length=1, top_p=0.5)) == 1
        assert len(sbs.stochastic_beam_search(step, 9, max_length=1, mask_below=0)) == 0
        assert np.float64(5e-324) * 2 == 0  # still set
    finally:
        torch.set_flush_denormal(False)


def test_the_highest_token():
    assert [2**31 - 2, 5] in sbs.Trie([[2**31 - 2, 2**31 - 2], [2**31 - 2, 5]])
