"""The adapters for llguidance and xgrammar, on the real packages and a small vocabulary."""

import itertools
import json
import re

import numpy as np
import pytest
from support import SIGNIFICANCE, fixed_step, random_model, tree_law_pvalue, tuples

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


def from_llguidance(regex=None, schema=None):
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocabulary()))
    matcher = llguidance.LLMatcher
    grammar = (
        matcher.grammar_from_regex(regex) if regex else matcher.grammar_from_json_schema(schema)
    )
    return sbs.adapters.llguidance.constraint(matcher(tokenizer, grammar, log_level=0))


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
        sbs.BeamSearch(2, max_length=1, constraint=from_llguidance("a")._matcher)
