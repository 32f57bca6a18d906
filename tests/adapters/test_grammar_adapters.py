"""The adapters for llguidance and xgrammar, on the real packages and a small vocabulary."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    assert_identical,
    fixed_step,
    random_model,
    tree_law_pvalue,
    tuples,
)

import sbs_fast as sbs
from sbs_fast import reference

llguidance = pytest.importorskip("llguidance")

WORDS = ["</s>", "a", "b", "ab", "c", "bc", *'{}":, 0123456789', "x"]
SIZE = 70  # of the logits, which go on beyond the vocabulary


class Vocabulary:
    eos_token_id, bos_token_id, special_token_ids = 0, None, (0,)
    tokens = tuple(word.encode() for word in WORDS)

    def __call__(self, text):
        return [WORDS.index(letter) for letter in text]


TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocabulary()))


def from_llguidance(regex=None, schema=None, **options):
    matcher = llguidance.LLMatcher
    grammar = (
        matcher.grammar_from_regex(regex) if regex else matcher.grammar_from_json_schema(schema)
    )
    return sbs.adapters.llguidance.constraint(TOKENIZER, grammar, **options)


def from_xgrammar(regex=None, schema=None):
    xgrammar = pytest.importorskip("xgrammar")
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(WORDS, stop_token_ids=[0]))
    compiled = compiler.compile_regex(regex) if regex else compiler.compile_json_schema(schema)
    return sbs.adapters.xgrammar.constraint(compiled)


@pytest.fixture(params=[from_llguidance, from_xgrammar])
def grammar(request):
    return request.param


def text(tokens):
    return "".join(WORDS[token] for token in tokens if token)


def spellings(regex):
    every = (each for n in range(4) for each in itertools.product(range(1, 6), repeat=n))
    return [(*tokens, 0) for tokens in every if re.fullmatch(regex, text(tokens))]


REGEX = "ab?c?|bc"


def language(grammar):
    """llguidance allows only its tokenizer's spelling of text that the grammar forces."""
    options = {"max_length": 5, "eos": 0, "constraint": grammar(REGEX)}
    found = set(tuples(sbs.stochastic_beam_search(fixed_step(np.zeros(SIZE)), 99, **options)))
    assert found == set(spellings(REGEX)) or (
        grammar is from_llguidance and found < set(spellings(REGEX))
    )
    return found


def test_the_law_is_that_of_a_trie_of_its_spellings(grammar):
    model = random_model(SIZE, dtype=np.float32)
    tree = reference.Tree(model, 5, eos=[0], allowed=language(grammar))
    options = {"max_length": 5, "eos": 0, "constraint": grammar(REGEX)}
    results = sbs.stochastic_beam_search(
        lambda b: model(b.tokens), 3, batch=4000, seed=1, **options
    )
    assert tree_law_pvalue(map(tuples, results), tree, 3) > SIGNIFICANCE
    best = sbs.beam_search(lambda beams: model(beams.tokens), 4, **options)
    assert tuples(best) == [leaf.tokens for leaf in reference.beam_search(tree, 4)]


def test_collect_finds_each_text_once(grammar):
    options = {"max_length": 5, "eos": 0, "constraint": grammar(REGEX), "conditioned": True}
    sampler = sbs.Sampler(fixed_step(np.zeros(SIZE)), **options)
    assert sorted(map(text, sampler.collect(9, key=text).sequences)) == [
        "a",
        "ab",
        "abc",
        "ac",
        "bc",
    ]
    assert sorted(tuples(sampler.samples)) == sorted(language(grammar))


def test_json_fits_its_schema(grammar):
    number = {"type": "integer", "minimum": 10, "maximum": 42}
    schema = {"type": "object", "properties": {"ab": number}, "required": ["ab"]}
    options = {"max_length": 40, "eos": 0, "seed": 1}
    options["constraint"] = grammar(schema=schema | {"additionalProperties": False})
    samples = sbs.stochastic_beam_search(fixed_step(np.zeros(SIZE)), 50, **options)
    assert samples.finished.sum() == 50
    assert all(10 <= json.loads(text(tokens))["ab"] <= 42 for tokens in samples.sequences)


@pytest.mark.parametrize("regex", ["ab", "a+"])
@pytest.mark.parametrize("eos", [None, 4])
def test_an_eos_that_lacks_the_grammars_end_is_named(grammar, regex, eos):
    with pytest.raises(ValueError, match=r"token 0 ends the grammar.*add 0 to its eos"):
        sbs.beam_search(
            fixed_step(np.zeros(SIZE)), 3, max_length=9, eos=eos, constraint=grammar(regex)
        )


@pytest.mark.parametrize("package", ["llguidance", "xgrammar"])
def test_text_is_not_a_grammar(package):
    pytest.importorskip(package)
    with pytest.raises(TypeError, match="not str"):
        getattr(sbs.adapters, package).constraint("a+")


def test_a_bad_or_bare_matcher_is_named():
    with pytest.raises(ValueError, match="llguidance refuses this grammar"):
        from_llguidance("(a")
    with pytest.raises(TypeError, match=r"see sbs_fast\.adapters\.llguidance\.constraint"):
        sbs.BeamSearch(2, max_length=1, constraint=llguidance.LLMatcher(TOKENIZER, 'start: "a"'))


def everything(constraint, **options):
    options = {"max_length": 9, "eos": 0, "constraint": constraint} | options
    return sorted(tuples(sbs.stochastic_beam_search(fixed_step(np.zeros(SIZE)), 999, **options)))


X = WORDS.index("x")


def test_every_end_token_ends_a_sequence_exactly_where_the_grammar_accepts(grammar):
    regex = "[acx][acx]?[ac]"  # which takes the second end token for a letter
    bodies = [body for n in (2, 3) for body in itertools.product([1, 4], repeat=n)]
    allowed = sorted((*body, end) for body in bodies for end in (0, X))
    assert everything(grammar(regex), eos=[0, X]) == allowed

    model = random_model(SIZE, dtype=np.float32)
    tree = reference.Tree(model, 5, eos=[0, X], allowed=allowed)
    options = {"max_length": 5, "eos": [0, X], "constraint": [grammar(regex)] * 2000, "seed": 1}
    results = sbs.stochastic_beam_search(lambda b: model(b.tokens), 2, batch=2000, **options)
    assert tree_law_pvalue(map(tuples, results), tree, 2) > SIGNIFICANCE


def test_a_likely_second_end_token_does_not_cut_a_string_short(grammar):
    logits = np.zeros(SIZE)
    logits[[X, WORDS.index('"')]] = 20, 10
    options = {"max_length": 9, "eos": [0, X], "constraint": grammar(schema={"type": "string"})}
    assert text(sbs.greedy_search(fixed_step(logits), **options).sequences[0]) == '""x'


def test_the_name_of_the_end_token_in_a_grammar_ends_nothing():
    assert everything(from_xgrammar("a</s>c|c")) == [(4, 0)]


def test_a_state_that_allows_nothing_is_a_dead_end(grammar):
    assert everything(grammar("a[yz]|c")) == [(4, 0)]
    assert everything(grammar("[yz]")) == []


def test_min_length_beyond_the_grammar_is_named(grammar):
    digit = grammar(schema={"enum": [1, 23]})
    assert list(map(text, everything(digit, min_length=2))) == ["23"]
    with pytest.raises(ValueError, match=r"min_length is 8, .* more than 2 tokens"):
        everything(digit, min_length=8)


def test_llguidance_starts_after_a_prefix():
    assert everything(from_llguidance("a[bc]c", prefix=[1, 4])) == [(4, 0)]
    with pytest.raises(ValueError, match="does not allow this prefix"):
        from_llguidance("a[bc]c", prefix=[4])


NUMBERS = {"enum": np.random.default_rng(0).integers(10**7, size=300).tolist()}


def request(constraint, seed):
    options = {"max_length": 12, "eos": 0, "constraint": constraint, "seed": seed}
    return sbs.stochastic_beam_search(fixed_step(np.zeros(SIZE)), 4, **options)


def few_states(count=150):
    return llguidance.LLParserLimits(max_lexer_states=count)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("states", [60, 150])
def test_a_full_lexer_changes_no_result(states, threads):
    roomy = from_llguidance(schema=NUMBERS)
    cramped = from_llguidance(schema=NUMBERS, limits=few_states(states))
    with ThreadPoolExecutor(threads) as pool:
        for seed, found in enumerate(pool.map(request, [cramped] * 60, range(60))):
            assert_identical(found, request(roomy, seed))


def test_a_prefix_outlives_a_lexer_that_another_search_fills():
    constraint = from_llguidance("a(b1|c2)|x{1,200}", limits=few_states(50))
    waiting, filling = constraint.fork(), constraint.fork()
    waiting.accept(1)
    for _ in range(99):
        filling.accept(X)
    bitmask = np.zeros(1, np.int32)
    waiting.fill_bitmask(bitmask)
    assert bitmask[0] == 1 << WORDS.index("b") | 1 << WORDS.index("c")


def test_a_sequence_too_large_for_the_limits_spoils_no_other():
    constraint = from_llguidance("a{1,200}|c", limits=few_states(50))
    with pytest.raises(RuntimeError, match="raise its limits"):
        everything(constraint, max_length=200)
    assert everything(constraint, max_length=2) == [(1, 0), (1, 1), (4, 0)]


def test_a_matcher_still_serves_and_says_what_replaces_it():
    grammar = llguidance.LLMatcher.grammar_from_json_schema(NUMBERS)
    matcher = llguidance.LLMatcher(TOKENIZER, grammar, log_level=0, limits=few_states())
    with pytest.warns(FutureWarning, match=r"constraint\(tokenizer, grammar\)"):
        old = sbs.adapters.llguidance.constraint(matcher)
    new = from_llguidance(schema=NUMBERS)
    assert_identical(request(old, 0), request(new, 0))
    with pytest.raises(RuntimeError, match=r"use constraint\(tokenizer, grammar\)"):
        for seed in range(60):
            assert_identical(request(old, seed), request(new, seed))
