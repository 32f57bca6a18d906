"""The ONNX Runtime adapter on real graphs from both exporters."""

import sys
from unittest import mock

import numpy as np
import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")
pytest.importorskip("sbs_fast.adapters.onnxruntime")  # first, to turn telemetry off

import onnxruntime
from support.pretrained import (
    DISTILGPT2,
    SMOLLM2,
    export_with_genai,
    export_with_optimum,
    load,
    run,
    tokenize,
)
from support.torch_checks import assert_scored_right, listed, padded

from sbs_fast.adapters.onnxruntime import model_step

pytestmark = pytest.mark.pretrained

EXPORTS = {
    "genai": (SMOLLM2, export_with_genai),
    "genai, last logits only": (
        SMOLLM2,
        lambda name: export_with_genai(name, "prune_lm_head=true", "windowed_kv_cache=false"),
    ),
    "optimum": (SMOLLM2, export_with_optimum),
    "optimum, gpt2": (DISTILGPT2, export_with_optimum),
}


@pytest.fixture(scope="module", params=EXPORTS)
def exported(request):
    name, export = EXPORTS[request.param]
    return name, onnxruntime.InferenceSession(export(name))


def test_log_probs_match_the_torch_model_without_a_cache(exported):
    name, session = exported
    prompts = tokenize(name)
    step = model_step(session, prompts)
    options = {"max_length": [5, 20, 9], "eos": load(name).config.eos_token_id, "batch": 3}
    for results in (
        sbs.greedy_search(step, **options),
        sbs.stochastic_beam_search(step, 4, seed=1, **options),
        sbs.beam_search(step, 3, **options),
    ):
        assert_scored_right(load(name), prompts, results, tolerance=1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_input_decodes_alike_alone_and_in_a_padded_batch(exported, side):
    name, session = exported
    prompts = tokenize(name)
    step = model_step(session, **padded(prompts, side))
    together = sbs.stochastic_beam_search(step, 4, max_length=6, batch=3, seed=2)
    for prompt, samples in zip(prompts, together, strict=True):
        sampler = sbs.Sampler(model_step(session, prompt), max_length=6, seed=samples.seed)
        assert listed(sampler.draw(1)) + listed(sampler.draw(3)) == listed(samples)


def test_a_4_bit_graph_is_updated_in_place_and_matches_its_own_fresh_scoring():
    session = onnxruntime.InferenceSession(export_with_genai(SMOLLM2, precision="int4"))
    prompts = tokenize(SMOLLM2)
    step = model_step(session, prompts)
    with mock.patch.object(session, "run", None):  # which returns a new cache
        results = sbs.beam_search(step, 2, max_length=4, batch=3)
    for prompt, found in zip(prompts, results, strict=True):
        *given, last = found.sequences[0].tolist()
        uncached = model_step(session, prompt + given)(sbs.BeamSearch(1, max_length=1).beams)[0]
        expected = uncached[last] - np.logaddexp.reduce(uncached)
        assert found.token_log_probs[0, -1] == pytest.approx(expected, abs=0.3)


def test_decoding_is_quiet_and_imports_no_torch():
    program = """if True:
        import os, sys
        os.dup2(1, 2)
        import onnxruntime, sbs_fast
        from sbs_fast.adapters.onnxruntime import model_step
        session = onnxruntime.InferenceSession(sys.argv[1])
        print("start", flush=True)
        samples = sbs_fast.stochastic_beam_search(model_step(session, [5, 6]), 3, max_length=3)
        print(len(samples), {"torch", "transformers"} & set(sys.modules))
    """
    output = run(sys.executable, "-c", program, export_with_genai(SMOLLM2))
    assert output.endswith("start\n3 set()\n")
