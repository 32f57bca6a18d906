"""The grammar adapters on real tokenizers, and the code of their page."""

import json
import re
from functools import cache

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")
pytest.importorskip("llguidance")
pytest.importorskip("xgrammar")

import llguidance
import transformers
import xgrammar
from support.pretrained import DISTILGPT2, ROOT, SMOLLM2

pytestmark = pytest.mark.pretrained

T5 = "google-t5/t5-small"
load = cache(transformers.AutoTokenizer.from_pretrained)


def from_llguidance(tokenizer):
    adapter = sbs.adapters.llguidance
    read = adapter.read_tokenizer(tokenizer)
    return lambda regex: adapter.constraint(read, llguidance.LLMatcher.grammar_from_regex(regex))


def from_xgrammar(tokenizer):
    adapter = sbs.adapters.xgrammar
    compiler = xgrammar.GrammarCompiler(adapter.read_tokenizer(tokenizer))
    return lambda regex: adapter.constraint(compiler.compile_regex(regex))


def search(tokenizer, constraint, k, logits=None, **options):
    logits = np.zeros(len(tokenizer), np.float32) if logits is None else logits
    options = {"max_length": 30, "eos": tokenizer.eos_token_id, "seed": 1} | options
    return sbs.stochastic_beam_search(
        lambda beams: np.tile(logits, (len(beams), 1)), k, constraint=constraint, **options
    )


def test_the_grammars_page():
    names = {}
    page = (ROOT / "docs/grammars.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    texts = names["tokenizer"].batch_decode(names["both"].sequences, skip_special_tokens=True)
    assert sorted(texts) == ["Nein.", "Vielen Dank."]


@pytest.mark.parametrize("engine", [from_llguidance, from_xgrammar])
@pytest.mark.parametrize("name", [DISTILGPT2, SMOLLM2, T5, "openai/whisper-tiny"])
def test_samples_decode_to_what_the_grammar_allows(engine, name):
    tokenizer = load(name)
    constraint = engine(tokenizer)
    drawn = search(tokenizer, constraint(r" (Vielen Dank|Grüße, Welt)\."), 50)
    texts = tokenizer.batch_decode(drawn.sequences, skip_special_tokens=True)
    assert drawn.finished.all()
    assert {text.strip() for text in texts} == {"Vielen Dank.", "Grüße, Welt."}

    added = list(tokenizer.added_tokens_decoder)
    logits = np.zeros(len(tokenizer), np.float32)
    logits[added] = 20
    drawn = search(tokenizer, constraint('"[^"]*"'), 8, logits, max_length=3)
    assert not np.isin(drawn.tokens[~drawn.finished], added).any()

    with pytest.raises(ValueError, match="min_length is 8"):
        search(tokenizer, constraint("true|false"), 8, min_length=8)


def test_a_second_end_token_waits_for_the_object():
    tokenizer = load(SMOLLM2)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    compiled = compiler.compile_json_schema(schema, any_whitespace=False)
    second, logits = 0, np.zeros(len(tokenizer), np.float32)
    logits[[second, *tokenizer.encode('"')]] = 40, 20
    grammar = sbs.adapters.xgrammar.constraint(compiled)
    (tokens,) = search(tokenizer, grammar, 1, logits, eos=[2, second]).sequences
    assert tokens[-1] == second and "name" in json.loads(tokenizer.decode(tokens[:-1]))


def test_xgrammars_own_reading_of_t5_is_refused():
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(load(T5)))
    with pytest.raises(ValueError, match="read_tokenizer"):
        sbs.adapters.xgrammar.constraint(compiler.compile_regex("a b"))
