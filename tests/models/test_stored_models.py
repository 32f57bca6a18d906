"""Stored folders, for every family and variant, in float32 and int8. Never export them again.

Each holds a small model in which every parameter is random, and the logits that transformers gave
for it. Between them they have biases, `input_scale`, a ReLU in int8, sliding windows, each kind of
rotary scaling, two vocabularies, and an int8 model whose embeddings do not fit float16. Version 2
describes every family alike, so its folders cover each kind of part, and tied embeddings.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import STORED, TESTS, output_of

import sbs_fast as sbs
from sbs_fast import models
from sbs_fast.models import _folder

FOLDERS = sorted(STORED.glob("model-*"))
FILES = {
    1: ["model.json", "model.onnx", "model.onnx.data", "probe.onnx", "tables.npz"],
    2: ["model.json", "weights.safetensors"],
}
INT8 = STORED / "model-2-qwen3-int8"
# int8 moves these models' logits furthest.
INT8_TOLERANCES = {"gpt2-int8": 0.3, "flan-t5-int8": 0.55, "llama-rotated-int8": 0.5}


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
    name = folder.name.split("-", 2)[2]
    assert error_of(folder) < (INT8_TOLERANCES.get(name, 0.15) if name.endswith("-int8") else 2e-4)


@pytest.mark.parametrize("folder", sorted(STORED.glob("model-1-*")), ids=lambda folder: folder.name)
def test_version_2_holds_all_that_version_1_does(tmp_path, folder):
    with _folder.open_folder(folder) as blueprint:
        _folder.write_folder(tmp_path, blueprint)
    shutil.copy(folder / "expected.npz", tmp_path)
    assert error_of(tmp_path) == error_of(folder)


def test_every_family_is_stored_in_both_precisions():
    manifests = [models.load(folder).manifest for folder in STORED.glob("model-1-*")]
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


@pytest.mark.parametrize("version", FILES)
def test_it_needs_only_numpy(version):
    code = f"""
        import sys
        absent = ["torch", "transformers", "safetensors", "onnx", "onnxruntime", "tqdm"]
        sys.modules.update(dict.fromkeys(absent))
        import sbs_fast as sbs
        with sbs.Batcher(sbs.models.load({str(STORED / f"model-{version}-t5-int8")!r})) as batcher:
            print(len(batcher.submit([4, 5], sbs.BeamSearch(3, max_length=4)).result()))
    """
    assert output_of(code) == "3"


def test_a_child_forked_while_the_model_runs_decodes_and_exits():
    code = f"""
        import os, signal, sbs_fast as sbs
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
@pytest.mark.parametrize(("cpu", "chosen"), [("Haswell", "avx2"), ("Nehalem", "sse2")])
def test_int8_is_right_on_a_cpu_without_vnni(cpu, chosen):
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("qemu cannot map AddressSanitizer's shadow")
    command = ["qemu-x86_64", "-cpu", cpu, "-E", "OPENBLAS_CORETYPE=Nehalem", sys.executable]
    name, error = int8_choice_and_error(command)
    assert name == chosen and error < 0.15


def int8_choice_and_error(python, **variables):
    code = (
        "from test_stored_models import INT8, error_of; from sbs_fast import _model;"
        "print(_model.int8_instruction_set(), error_of(INT8))"
    )
    variables["PYTHONPATH"] = os.pathsep.join(map(str, [TESTS, TESTS / "models", *sys.path]))
    name, error = subprocess.check_output([*python, "-c", code], env=os.environ | variables).split()
    return name.decode(), float(error)


@pytest.mark.parametrize("setting", ["avx512vnni", "avxvnni", "avx2", "sse2", "neondot", "neon"])
def test_each_int8_matmul_can_be_chosen(setting):
    flag = {"avx512vnni": "avx512_vnni", "avxvnni": "avx_vnni", "neondot": "asimddp"}.get(setting)
    cpu = Path("/proc/cpuinfo")
    flags = cpu.read_text().split() if cpu.exists() else []
    if setting not in sbs.instruction_sets() and flag not in flags:
        pytest.skip("this CPU lacks it")
    name, error = int8_choice_and_error([sys.executable], SBS_FAST_SIMD=setting)
    assert name == setting and error < 0.15


def copy_of(version, tmp_path):
    return shutil.copytree(STORED / f"model-{version}-qwen3-int8", tmp_path / "model")


@pytest.mark.parametrize("damage", ["removed", "empty", "cut short", "one bit"])
@pytest.mark.parametrize(("version", "name"), [(v, name) for v in FILES for name in FILES[v]])
def test_a_damaged_folder_says_so(tmp_path, version, name, damage):
    copy = copy_of(version, tmp_path)
    data = bytearray((copy / name).read_bytes())
    data[data.index(b"0.") + 3 if name == "model.json" else len(data) // 2] ^= 1
    (copy / name).write_bytes(data[: {"empty": 0, "cut short": 100}.get(damage)])
    if damage == "removed":
        (copy / name).unlink()
    with pytest.raises(ValueError, match=f"is damaged: its {name} is"):
        models.load(copy)


@pytest.mark.parametrize("name", ["qwen3-int8", "gpt2", "t5-int8", "whisper-int8"])
def test_damage_to_any_tensor_is_noticed(tmp_path, name):
    weights = shutil.copytree(STORED / f"model-2-{name}", tmp_path / "model") / FILES[2][1]
    whole = weights.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:start])
    for tensor in header.pop("__metadata__"):
        damaged = bytearray(whole)
        damaged[start + header[tensor]["data_offsets"][0]] ^= 1
        weights.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"its weights\.safetensors is not as it was written"):
            models.load(weights.parent)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("version", FILES)
def test_a_folder_of_links_loads(tmp_path, version, link):
    copy = copy_of(version, tmp_path)
    assert error_of(shutil.copytree(copy, tmp_path / "links", copy_function=link)) == error_of(copy)


@pytest.mark.parametrize("version", FILES)
def test_a_loaded_model_no_longer_needs_its_files(tmp_path, version):
    copy = copy_of(version, tmp_path)
    model = models.load(copy, prefix_cache_bytes=0)
    before = sbs.beam_search(models.model_step(model, [4, 5]), 3, max_length=4)
    for name in FILES[version]:
        (copy / name).write_bytes(b"other")
    after = sbs.beam_search(models.model_step(model, [4, 5]), 3, max_length=4)
    assert after.token_log_probs.tobytes() == before.token_log_probs.tobytes()


def rewrite_record(folder, edit):
    record = json.loads((folder / "model.json").read_text())
    del record["sha256"]
    edit(record)
    record["sha256"] = _folder.digest_of_record(record)
    (folder / "model.json").write_text(json.dumps(record))


@pytest.mark.parametrize(
    "edit",
    [
        lambda record: record.update(version=3),
        lambda record: record["stacks"]["decoder"]["blocks"][0].update(softcap=30),
    ],
)
def test_a_newer_folder_says_so(tmp_path, edit):
    rewrite_record(copy := copy_of(2, tmp_path), edit)
    with pytest.raises(ValueError, match=r"from a newer sbs_fast.*upgrade"):
        models.load(copy)


def leaves_of(nest):
    """Yield each container in a record with a key of one of its plain values."""
    for key in nest if isinstance(nest, dict) else range(len(nest)):
        yield from leaves_of(nest[key]) if isinstance(nest[key], dict | list) else [(nest, key)]


@pytest.mark.parametrize(
    "name", ["qwen3-int8", "gpt2", "t5-int8", "bart", "whisper-int8", "marian-tied-int8", "gemma3"]
)
def test_parts_that_do_not_fit_never_reach_a_kernel(tmp_path, name):
    """The digest is made to match. Under AddressSanitizer a stray read would end the run."""
    copy = shutil.copytree(STORED / f"model-2-{name}", tmp_path / "model")
    whole, rng, refused = (copy / "model.json").read_text(), np.random.default_rng(0), 0

    def edit(record):
        leaves = list(leaves_of([record["model"], record["stacks"]]))
        parent, key = leaves[rng.integers(len(leaves))]
        others = [nest[other] for nest, other in leaves if other == key]
        if type(parent[key]) is int:
            others = [-1, 0, 1, parent[key] + 1, 2 * parent[key], 2**31]
        if type(parent[key]) is bool:
            others = [not parent[key]]
        parent[key] = others[rng.integers(len(others))]

    with np.load(copy / "expected.npz") as expected:
        inputs = expected["input"]
    for _ in range(200):
        (copy / "model.json").write_text(whole)
        rewrite_record(copy, edit)
        try:
            sbs.beam_search(models.model_step(models.load(copy), inputs), 2, max_length=5)
        except ValueError:
            refused += 1
    assert 20 < refused < 200


def test_other_folders(tmp_path):
    with pytest.raises(ValueError, match="python -m sbs_fast export"):
        models.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        models.load(tmp_path / "absent")
