"""Both grammar adapters read a tokenizer.json as its own decoder does."""

import json

import numpy as np
import pytest
from support import fixed_step, tuples

import sbs_fast as sbs

PIECES = ["<pad>", "</s>", "<unk>", "▁", "▁a", "▁ab", "a", "b", *"<>/pds"]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
LIKE_T5 = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 1, "strategy": "LongestFirst", "stride": 0},
    "added_tokens": [{"id": i, "content": PIECES[i], "special": True} | FLAGS for i in range(3)],
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE],
    },
    "decoder": METASPACE,
    "model": {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in PIECES]},
}


@pytest.fixture(params=["llguidance", "xgrammar"])
def engine(request):
    return pytest.importorskip(request.param)


def adapter_of(engine):
    return getattr(sbs.adapters, engine.__name__)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(LIKE_T5))
    return tmp_path


def sequences(engine, folder, regex):
    adapter = adapter_of(engine)
    tokenizer = adapter.read_tokenizer(folder, eos=1)
    if engine.__name__ == "xgrammar":
        grammar = adapter.constraint(engine.GrammarCompiler(tokenizer).compile_regex(regex))
    else:
        grammar = adapter.constraint(tokenizer, engine.LLMatcher.grammar_from_regex(regex))
    step = fixed_step(np.zeros(len(PIECES)))
    return tuples(sbs.stochastic_beam_search(step, 999, max_length=12, eos=1, constraint=grammar))


@pytest.mark.parametrize(
    ("regex", "texts"),
    [
        (" ?ab a", {"ab a", " ab a"}),
        ("b  b ", {"b  b "}),
        ("a</s>", {"a</s>"}),
        ("<pa[db]>", {"<pad>", "<pab>"}),
        ("abz|b", {"b"}),  # no token spells z
    ],
)
def test_pieces_spell_what_the_grammar_allows(engine, folder, regex, texts):
    found = sequences(engine, folder, regex)
    assert all(tokens[-1] == 1 and min(tokens[:-1]) > 2 for tokens in found)
    spelled = {"".join(PIECES[token] for token in tokens[:-1]) for tokens in found}
    assert {text.replace("▁", " ") for text in spelled} == texts


def test_what_cannot_be_read_is_named(engine, folder):
    read = adapter_of(engine).read_tokenizer
    with pytest.raises(ValueError, match="pass eos"):
        read(folder / "tokenizer.json")
    with pytest.raises(ValueError, match="eos must be at most 13"):
        read(folder, eos=14)
    with pytest.raises(TypeError, match="not list"):
        read(PIECES, eos=1)
    word_pieces = {"type": "WordPiece", "continuing_subword_prefix": "##", "vocab": {"▁": 3}}
    for model in word_pieces, {"type": "WordLevel", "vocab": {"a": 3}}:
        (folder / "tokenizer.json").write_text(json.dumps(LIKE_T5 | {"model": model}))
        with pytest.raises(ValueError, match="spell their spaces"):
            read(folder, eos=1)


@pytest.mark.parametrize("mark", ["▁", "Ġ"])
def test_a_tokenizer_info_that_misreads_spaces_is_refused(mark):
    xgrammar = pytest.importorskip("xgrammar")

    def constraint(words):
        compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(words, stop_token_ids=[0]))
        return sbs.adapters.xgrammar.constraint(compiler.compile_regex("a"))

    with pytest.raises(ValueError, match=f"reads '{mark}' as a letter.*read_tokenizer"):
        constraint(["</s>", "a", mark, f"{mark}a"])
    assert constraint(["</s>", "a", mark]).vocab_size == 3
    assert constraint(["</s>", "a", " a", mark * 2]).vocab_size == 4
