"""Users' code passes type checkers without casts."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest
from support import ROOT

TYPED = """
from concurrent.futures import Future
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import sbs_fast as sbs

Floats = NDArray[np.float64]


def model(beams: sbs.Beams) -> Floats:
    return np.zeros((len(beams), 3))


def finish(search: sbs.StochasticBeamSearch, sampler: sbs.Sampler, batcher: sbs.Batcher) -> None:
    assert_type(search.result(), sbs.Samples)
    assert_type(sampler.samples.threshold, float)
    assert_type(batcher.submit([1], search), Future[sbs.Samples])
    assert_type(batcher.submit([1], sbs.BeamSearch(1, max_length=2)), Future[sbs.Hypotheses])


step: sbs.StepFunction = model
many = sbs.stochastic_beam_search(step, [1, 2], max_length=3, top_p=[0.5, None], batch=2)
assert_type(many[0].weights, Floats)
assert_type(many.threshold, Floats)
assert_type(sbs.greedy_search(step, max_length=3, batch=2), sbs.HypothesisBatch)
assert_type(sbs.StochasticBeamSearch(2, max_length=3, seed=1).result(), sbs.Samples)
assert_type(sbs.StochasticBeamSearch(2, max_length=3, batch=2).result(), sbs.SampleBatch)
assert_type(sbs.BeamSearch(2, max_length=3, length_penalty=0).result().scores, Floats)
assert_type(sbs.BeamSearch(2, max_length=np.arange(2), batch=2).result(), sbs.HypothesisBatch)
one, several = sbs.Sampler(step, max_length=3), sbs.Sampler(step, max_length=3, batch=2)
assert_type(one.draw(2), sbs.Samples)
assert_type(one.remaining_mass, float)
assert_type(several.draw([1, 2]), sbs.SampleBatch)
assert_type(several.remaining_mass, Floats)
assert_type(several.collect([1, 2], key=len), sbs.SampleBatch)
assert_type(sbs.GreedySearch(max_length=3, stop=[[1]]).result(), sbs.Hypotheses)
adaptive = sbs.AdaptiveSampler(step, max_length=3, batch=2)
assert_type(adaptive.draw(2, top_p=[0.5, None]), sbs.SampleBatch)
adaptive.reinforce(many, sbs.reinforce_weights(many, many.log_probs))
"""
WRONG = "import sbs_fast as sbs\nsbs.BeamSearch(2, max_length=3).result().weights\n"


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "command",
    [
        ["mypy", "--follow-imports=silent", "--allow-redefinition", "--cache-dir", os.devnull],
        ["pyright", "--pythonpath", sys.executable],
    ],
    ids=["mypy", "pyright"],
)
def test_the_manual_and_typed_code_pass(command, tmp_path):
    if not importlib.util.find_spec(command[0]):
        pytest.skip(f"needs {command[0]}")
    programs = {"typed": TYPED, "wrong": WRONG, "readme": blocks_of("README.md")[0]}
    programs["api"] = "\n".join(blocks_of("docs/api.md"))
    for name, code in programs.items():
        (tmp_path / f"{name}.py").write_text(code)
    settings = {"PYTHONPATH": str(ROOT), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # no update check
    report = subprocess.run(
        [sys.executable, "-m", *command, *(f"{name}.py" for name in programs)],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    assert re.findall(r"(\w+)\.py:\d+.* error:", report) == ["wrong"], report
