"""Grammars written by hand. test_grammar_adapters.py has those of llguidance and xgrammar."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    Listed,
    assert_identical,
    fixed_step,
    options_of,
    prefix_hashes,
    random_model,
    random_table,
    step_of,
    tree_law_pvalue,
    tuples,
    two_rounds,
)

import sbs_fast as sbs
from sbs_fast import reference

ALLOWED = [(0,), (1, 0), (1, 1, 0), (1, 3, 0), (2, 2, 0), (2, 3, 1, 0), (3, 0), (3, 1, 2, 0)]


@pytest.mark.parametrize(
    ("masked", "options"),
    [
        (0, {}),
        (0, {"temperature": 1.7, "min_length": 1, "top_k": 2}),
        (0.25, {"top_p": 0.9}),
    ],
)
@pytest.mark.parametrize("size", [4, 700])
def test_a_grammar_gives_the_law_of_a_trie(size, masked, options):
    spacing = (size - 1) // 3
    allowed = [tuple(spacing * token for token in sequence) for sequence in ALLOWED]
    model = random_model(size, seed=2, masked=masked, dtype=np.float32)
    tree = reference.Tree(model, 3, eos=[0], allowed=allowed, **options)
    options = options_of(tree) | {"constraint": Listed(allowed, size), "batch": 6000}
    draws = map(tuples, sbs.stochastic_beam_search(step_of(tree), 3, seed=1, **options))
    assert tree_law_pvalue(draws, tree, 3) > SIGNIFICANCE


class Hashed:
    """Allows the tokens in a row of a table, by the prefix's hash."""

    def __init__(self, table, prefix=()):
        self.table, self.prefix, self.vocab_size = table, prefix, table.shape[1]

    def fork(self):
        return Hashed(self.table, self.prefix)

    def accept(self, token):
        self.prefix += (token,)

    def fill_bitmask(self, bitmask):
        row = self.table[prefix_hashes(np.array([self.prefix], int))[0]]
        bits = np.pad(row, (0, -len(row) % 32), constant_values=True)  # which must not count
        bitmask[:] = np.packbits(bits, bitorder="little").view(np.int32)


def assert_alike(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one.tokens, other.tokens)
        np.testing.assert_allclose(one.log_probs, other.log_probs, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("share", [0.002, 0.3, 0.999])
@pytest.mark.parametrize(("size", "known"), [(40, 40), (256, 33), (1500, 1500), (1536, 1001)])
def test_a_bitmask_does_what_masking_in_the_callback_does(size, known, share, dtype):
    logits = random_table(size, spread=3, dtype=dtype)
    table = np.random.default_rng(1).random((1009, known)) < share
    allowed = np.pad(table, [(0, 0), (0, size - known)])

    def step_over(values, forbidden):
        values = np.where(allowed, values, np.array(forbidden, values.dtype))
        return lambda beams: values[prefix_hashes(beams.tokens)]

    common = {"max_length": 4, "eos": [1, 2], "min_length": 2, "temperature": 0.8, "batch": 3}
    for search, cut in itertools.product([sbs.stochastic_beam_search, two_rounds], [1, 0.8]):
        options = common | {"seed": 1, "top_p": cut}
        found = search(step_over(logits, np.nan), 9, constraint=Hashed(table), **options)
        expected = search(step_over(logits, -np.inf), 9, **options)
        assert_alike(*(each[1] if search is two_rounds else each for each in (found, expected)))

    log_probs = reference.log_softmax(logits.astype(float) / 0.8) * 0.8
    expected = sbs.beam_search(step_over(log_probs, -np.inf), 9, normalize=False, **common)
    for values, normalize in (logits, True), (np.where(allowed, log_probs, np.nan), False):
        found = sbs.beam_search(
            lambda beams, values=values: values[prefix_hashes(beams.tokens)],
            9,
            constraint=Hashed(table),
            normalize=normalize,
            **common,
        )
        assert_alike(found, expected)


@pytest.mark.parametrize("search", [sbs.stochastic_beam_search, sbs.beam_search])
def test_each_input_may_have_a_grammar_a_trie_or_neither(search):
    each = [Listed(ALLOWED, 4), None, sbs.Trie(ALLOWED[:4]), Listed([(99, 0), (50, 7, 0)], 100)]
    model, options = random_model(100), {"max_length": 5, "eos": 0}
    seeds = [{"seed": [seed]} if search is not sbs.beam_search else {} for seed in range(4)]

    def run(constraints, **seed):
        batch = {"batch": len(constraints), "constraint": constraints}
        return search(lambda beams: model(beams.tokens), 6, **options, **batch, **seed)

    together = run(each, **{name: range(4) for name in seeds[0]})
    assert together.counts.tolist() == [6, 6, 4, 2]
    assert_identical(
        together, [run([one], **seed)[0] for one, seed in zip(each, seeds, strict=True)]
    )


def test_a_prefix_is_forked_only_for_its_second_child():
    class Counting(Hashed):
        def fork(self):
            forks.append(self.prefix)
            return Counting(self.table, self.prefix)

    forks, grammar = [], Counting(np.ones((1009, 3), bool))
    sbs.greedy_search(fixed_step([0.0, 1, 2]), max_length=50, constraint=grammar)
    assert forks == [()] and grammar.prefix == ()


def test_masks_are_judged_among_the_allowed_logits():
    options = {"max_length": 1, "constraint": Listed([(1,), (2,)], 3)}
    drawn = sbs.stochastic_beam_search(fixed_step([5, -59999.5, -60000.5]), 9, **options)
    assert sorted(np.exp(drawn.log_probs)) == pytest.approx([1 / (1 + np.e), 1 / (1 + 1 / np.e)])
    with pytest.raises(ValueError, match="mask_below"):
        sbs.stochastic_beam_search(fixed_step([5, -7e4, -8e4]), 9, **options)


@pytest.mark.parametrize("method", ["fork", "accept", "fill_bitmask"])
def test_a_step_whose_grammar_fails_can_be_taken_again(method, monkeypatch):
    def flaky(*arguments):
        answer = original(*arguments)
        if next(calls) in (3, 7, 12):
            raise KeyError
        return answer

    model, table = random_model(9), np.random.default_rng(0).random((1009, 9)) < 0.7
    options = {"max_length": 9, "bos": 0, "seed": 1, "constraint": Hashed(table)}
    expected = sbs.stochastic_beam_search(lambda beams: model(beams.tokens), 20, **options)
    original, calls, failures = getattr(Hashed, method), itertools.count(), 0
    monkeypatch.setattr(Hashed, method, flaky)
    search = sbs.StochasticBeamSearch(20, **options)
    while not search.done:
        beams = search.beams
        beams.last[:] = beams.parents[:] = 0  # as a callback may
        try:
            search.advance(model(beams.tokens))
        except KeyError:
            failures += 1
    assert failures == 3
    assert_identical(search.result(), expected)


def test_a_grammar_that_does_not_fit_is_named():
    step = fixed_step(np.zeros(3))
    assert len(sbs.beam_search(step, 9, max_length=1, constraint=Listed([(1,), (2,)], 99))) == 2
    with pytest.raises(ValueError, match=r"vocabulary of 3, which does not fit.*token 70"):
        sbs.beam_search(step, 9, max_length=1, constraint=Listed([(1,), (70,)], 99))
    with pytest.raises(ValueError, match="vocab_size must be at least 1"):
        sbs.beam_search(step, 9, max_length=1, constraint=Listed([], 0))
    with pytest.raises(ValueError, match="vocab_size must be at most 100,000,000"):
        sbs.beam_search(step, 9, max_length=1, constraint=Listed([], 2 * 10**9))
    with pytest.raises(TypeError, match="a Trie or a Grammar, not str"):
        sbs.beam_search(step, 9, max_length=1, constraint="[0-9]+")


def test_only_a_grammar_with_end_tokens_has_the_other_ends_decided_for_it():
    class Ending(Listed):
        end_tokens = (0,)

    def found(grammar):
        options = {"max_length": 5, "eos": [0, 31, 45], "constraint": grammar}
        return sorted(tuples(sbs.beam_search(fixed_step(np.zeros(50)), 9, **options)))

    allowed = [(1, 31), (1, 2, 0)]
    assert found(Listed(allowed, 40)) == sorted(allowed)
    assert found(Ending(allowed, 40)) == [(1, 2, 0), (1, 2, 31)]
    Ending.end_tokens = (40,)
    with pytest.raises(ValueError, match="end_tokens must be at most 39"):
        found(Ending(allowed, 40))
