"""Published models in int8, through the manual and the examples."""

import json
import re
import sys
from functools import partial

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

import torch
from support import ROOT
from support.pretrained import DISTILGPT2, SMOLLM2, export_int8, run
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from sbs_fast import models

pytestmark = pytest.mark.pretrained

T5, FLAN_T5, WHISPER = "google-t5/t5-small", "google/flan-t5-small", "openai/whisper-tiny"
BART = "facebook/bart-large-cnn"


WITHOUT_TORCH = """
import runpy, sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
assert "torch" not in sys.modules
"""


def example(script, name, *arguments):
    folder = export_int8(name)[0]
    return run(sys.executable, "-c", WITHOUT_TORCH, ROOT / "examples" / script, folder, *arguments)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        (SMOLLM2, 0.008),
        (T5, 0.002),
        (FLAN_T5, 0.005),
        (DISTILGPT2, 0.015),
        (BART, 0.02),
    ],
)
def test_int8_stays_close(name, most):
    assert export_int8(name)[1] < most


@pytest.mark.parametrize("name", [SMOLLM2, T5, DISTILGPT2])
def test_a_request_has_the_bits_that_it_has_alone(name):
    folder = export_int8(name)[0]
    text = "Most of the people who live in the valley have never once seen the sea"
    prompts = AutoTokenizer.from_pretrained(folder)([text[:end] for end in range(5, 71, 5)])
    lone, options = (
        models.load(folder, threads=1, prefix_cache_bytes=0),
        {"max_length": 8, "seed": 1},
    )
    with sbs.Batcher(models.load(folder, threads=2), max_rows=40) as batcher:
        pairs = [
            (each, sbs.StochasticBeamSearch(len(each), **options)) for each in prompts.input_ids
        ]
        for (prompt, search), result in zip(pairs, batcher.map(pairs), strict=True):
            alone = sbs.stochastic_beam_search(models.model_step(lone, prompt), search.k, **options)
            assert result.token_log_probs.tobytes() == alone.token_log_probs.tobytes()


def test_the_manual_runs_from_top_to_bottom(tmp_path, monkeypatch, capsys):
    (tmp_path / "t5-int8").symlink_to(export_int8(T5)[0])
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), names := {})
    assert "Das Haus ist klein.\n" in capsys.readouterr().out
    assert len(names["found"]) == 4


def test_the_page_on_checkpoints_runs_without_torch(tmp_path):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.S)
    (tmp_path / "page.py").write_text(code)
    assert run(sys.executable, "-c", WITHOUT_TORCH, tmp_path / "page.py") == "Guten Morgen.\n"


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        (SMOLLM2, AutoModelForCausalLM),
        (DISTILGPT2, AutoModelForCausalLM),
        (T5, AutoModelForSeq2SeqLM),
        (FLAN_T5, AutoModelForSeq2SeqLM),
        (BART, AutoModelForSeq2SeqLM),
    ],
)
def test_a_checkpoint_gives_the_logits_of_transformers(name, loader):
    tokens = AutoTokenizer.from_pretrained(name).encode(
        "The old bridge will close on Monday. " * 20
    )
    model = models.load(name)
    arguments = (
        {"decoder_input_ids": [*model.start_tokens, *tokens[1:9]]} if model.start_tokens else {}
    )
    theirs = loader.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        batch = {key: torch.tensor([each]) for key, each in arguments.items()}
        expected = theirs(torch.tensor([tokens]), **batch).logits[:, -1]
    found = models.model_step(model, tokens, **arguments)(sbs.GreedySearch(max_length=1).beams)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_minimum_risk():
    output = example("minimum_risk.py", T5)
    assert output.count("(32 samples") == 3
    assert re.search("least risk .* Die alte Brücke", output)


@pytest.mark.parametrize(
    ("voice", "text"),
    [
        (["en-us", "-s", "150"], "The children were playing in the garden when it began to rain."),
        (["en"], "Yes."),
        (["es"], "Muchas gracias por la información."),
    ],
)
def test_transcripts(tmp_path, voice, text):
    run("espeak-ng", "-v", *voice, "-w", tmp_path / "a.wav", text)
    lines = example("transcripts.py", WHISPER, tmp_path / "a.wav").splitlines()
    assert len(lines) == 5
    assert lines[0].endswith(f"%  {text}")


def test_distinct_json():
    lines = example("distinct_json.py", SMOLLM2).splitlines()
    assert len({line for line in lines if line.startswith("{")}) == 8


def test_collect_gives_eight_objects_where_eight_sequences_hold_fewer():
    xgrammar = pytest.importorskip("xgrammar")
    folder = export_int8(SMOLLM2)[0]
    model, tokenizer = models.load(folder), AutoTokenizer.from_pretrained(folder)
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(tokenizer))
    properties = {
        "city": {"enum": ["Paris", "Lyon", "Nice", "Rome", "Oslo"]},
        "big": {"type": "boolean"},
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    grammar = sbs.adapters.xgrammar.constraint(
        compiler.compile_json_schema(schema, any_whitespace=False)
    )
    step = models.model_step(model, tokenizer.encode("The capital of France, as JSON:\n"))
    sampler = partial(sbs.Sampler, step, max_length=40, eos=model.eos, constraint=grammar, seed=1)

    def meaning(tokens):
        text = tokenizer.decode(tokens[:-1])
        return tuple(json.loads(text).values()) if tokens[-1] in model.eos else None

    assert len(set(map(meaning, sampler().draw(8).sequences))) < 6
    assert len(set(map(meaning, sampler().collect(8, key=meaning).sequences)) - {None}) == 8


def test_service():
    output = example("service.py", SMOLLM2)
    assert "Paris" in output
    assert all(
        f"{question}?\n  " in output for question in ("of France", "bees make", "sun a star")
    )
