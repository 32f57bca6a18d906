"""The examples and the manual's code run, and do what they say."""

import re
import sys

import pytest

import sbs_fast as sbs

pytest.importorskip("transformers")

from support import ROOT
from support.pretrained import SMOLLM2, export_with_genai, run

pytestmark = pytest.mark.pretrained


def example(name):
    return run(sys.executable, ROOT / "examples" / name)


def test_distilgpt2():
    output = example("distilgpt2.py")
    assert f"instruction set: {sbs.instruction_set()}" in output
    assert "16 distinct; log_probs are within" in output


def test_continuations():
    assert "without replacement: 8 distinct of 8" in example("continuations.py")


def test_verifier():
    output = example("verifier.py")
    plain, cancelled, guided = re.findall(r": (\d+) right of 50\n((?:  .*\n)+)", output + "\n")
    assert cancelled == plain
    assert int(guided[0]) >= int(plain[0]) + 15


def test_translation():
    output = example("translation.py")
    assert re.search(r"greedy .* Das Haus ist wunderbar\.\n", output)
    assert " ...\n" not in output
    assert [output.count(f"  {name} ") for name in ("greedy", "beam", "stochastic")] == [3, 12, 12]


def names_after(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_readme():
    assert len({text["generated_text"] for text in names_after("README.md")["texts"]}) == 8


def test_the_onnx_page(tmp_path, monkeypatch):
    graph = export_with_genai(SMOLLM2, "prune_lm_head=true", "windowed_kv_cache=false")
    (tmp_path / "smollm2-onnx").symlink_to(graph.parent)
    monkeypatch.chdir(tmp_path)
    assert len(names_after("docs/onnxruntime.md")["stories"]) == 8


def test_the_transformers_page():
    names = names_after("docs/transformers.md")
    assert len(names["sequences"].unique(dim=0)) == 16
    assert names["output"].input_indices.tolist() == [0, 0, 1, 1]
    assert names["votes"].most_common(1)[0][0] == "794"
    assert names["translations"].finished.all()
    assert [len(names[name]) for name in ("translations", "transcripts")] == [4, 4]
