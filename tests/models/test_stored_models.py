"""Folders of version 1, for every family and variant, in float32 and int8. Never export them again.

Each holds a small model in which every parameter is random, and the logits that transformers gave
for it. Between them they have biases, `input_scale`, a ReLU in int8, sliding windows, each kind of
rotary scaling, two vocabularies, and an int8 model whose embeddings do not fit float16.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import STORED, TESTS, output_of

import sbs_fast as sbs

pytest.importorskip("sbs_fast.adapters.onnxruntime")

from sbs_fast import models

FOLDERS = sorted(STORED.glob("model-*"))
FILES = ["model.json", "model.onnx", "model.onnx.data", "probe.onnx", "tables.npz"]
INT8 = STORED / "model-1-qwen3-int8"
# int8 moves these two models' logits furthest.
INT8_TOLERANCES = {"model-1-gpt2-int8": 0.3, "model-1-flan-t5-int8": 0.55}


def error_of(folder):
    """The largest difference from transformers along one sequence."""
    with np.load(folder / "expected.npz") as expected:
        step, rows = models.model_step(models.load(folder), expected["input"]), []
        trie = sbs.Trie([expected["tokens"]])
        sbs.greedy_search(
            lambda b: rows.append(step(b)) or rows[-1], max_length=99, constraint=trie
        )
        return np.abs(np.concatenate(rows) - expected["logits"]).max()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_stored_folder_gives_its_logits(folder):
    is_int8 = folder.name.endswith("-int8")
    assert error_of(folder) < (INT8_TOLERANCES.get(folder.name, 0.15) if is_int8 else 2e-4)


def test_every_family_is_stored_in_both_precisions():
    manifests = [models.load(folder).manifest for folder in FOLDERS]
    families = ["llama", "mistral", "qwen2", "qwen3", "gpt2", "t5", "bart", "marian", "whisper"]
    assert {(each.architecture, each.int8) for each in manifests} == {
        (family, int8) for family in families for int8 in (False, True)
    }


def test_a_request_too_wide_for_memory_fails_alone(monkeypatch):
    model = models.load(INT8)
    monkeypatch.setattr(sbs._base._checks, "MEMORY", 100 * 4 * model.manifest.vocab_size)
    with sbs.Batcher(model) as batcher:
        wide, narrow = (batcher.submit([4], sbs.BeamSearch(k, max_length=4)) for k in (500, 2))
    assert len(narrow.result()) == 2
    with pytest.raises(MemoryError, match=r"a step of \d+ rows needs .* lower k"):
        wide.result()


def test_it_runs_without_torch_or_transformers():
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["torch", "transformers", "onnx", "onnx_ir", "tqdm"]))
        import sbs_fast as sbs
        with sbs.Batcher(sbs.models.load({str(INT8)!r})) as batcher:
            print(len(batcher.submit([4, 5], sbs.BeamSearch(3, max_length=4)).result()))
    """
    assert output_of(code) == "3"


def test_a_child_forked_while_the_model_runs_decodes_and_exits():
    code = f"""
        import os, signal, sbs_fast as sbs
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)  # telemetry's thread would hang the child
        model = sbs.models.load({str(INT8)!r}, threads=2)
        with sbs.Batcher(model) as batcher:
            busy = [batcher.submit([4], sbs.BeamSearch(60, max_length=100)) for _ in range(9)]
            busy[0].result()
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            signal.alarm(60)
            print(batcher.submit([4, 5], sbs.BeamSearch(3, max_length=4)).result().scores)
        del model, batcher
    """
    child, parent = output_of(code).splitlines()
    assert child == parent


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu"
)
def test_int8_is_right_on_a_cpu_without_vnni():
    code = """
        from test_stored_models import INT8, error_of
        from sbs_fast.models import _runtime
        guarded = error_of(INT8)
        _runtime._is_exact = lambda probe: True
        print(guarded, error_of(INT8))
    """
    command = ["qemu-x86_64", "-cpu", "Haswell", "-E", "OPENBLAS_CORETYPE=Nehalem", sys.executable]
    environment = os.environ | {"PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS / 'models'}"}
    output = subprocess.check_output([*command, "-c", textwrap.dedent(code)], env=environment)
    guarded, unguarded = map(float, output.split())
    assert guarded < 0.15 < unguarded


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(INT8, tmp_path / "model")


@pytest.mark.parametrize("damage", ["removed", "empty", "cut short", "one bit"])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_folder_says_so(copy, name, damage):
    data = bytearray((copy / name).read_bytes())
    data[data.index(b"0.") + 3 if name == "model.json" else len(data) // 2] ^= 1
    (copy / name).write_bytes(data[: {"empty": 0, "cut short": 100}.get(damage)])
    if damage == "removed":
        (copy / name).unlink()
    with pytest.raises(ValueError, match=f"is damaged: its {name} is"):
        models.load(copy)


def test_a_newer_folder_says_so(copy):
    (copy / "model.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match=r"from a newer sbs_fast.*upgrade"):
        models.load(copy)


def test_other_folders(tmp_path):
    with pytest.raises(ValueError, match="python -m sbs_fast export"):
        models.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        models.load(tmp_path / "absent")
