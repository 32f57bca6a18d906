"""An export's folder appears whole, and nothing stays after a failure."""

import os
import signal
from pathlib import Path

import pytest
from support import run_python

pytest.importorskip("transformers")

from support import tiny

from sbs_fast import models
from sbs_fast.export import export
from sbs_fast.export._new_folder import new_folder


def test_an_empty_folder_is_filled_and_never_replaced(tmp_path):
    """As a mount point must be."""
    (out := tmp_path / "out").mkdir(mode=0o700)
    before = out.stat()
    export(tiny.save(tiny.model_of("llama")), out)
    assert os.path.samestat(before, out.stat()) and out.stat().st_mode & 0o777 == 0o700
    assert models.load(out).manifest.architecture == "llama"
    assert not list(tmp_path.rglob(".*"))


def test_the_marking_file_comes_last_and_a_failed_move_is_undone(tmp_path, monkeypatch):
    def rename(path, target):
        if path.name == "b":
            seen.extend(each.name for each in tmp_path.glob("?"))
            raise OSError("refused")
        os.rename(path, target)

    seen = []
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(OSError, match="refused"), new_folder(tmp_path, last="b") as draft:
        for name in "abc":
            (draft / name).touch()
    assert sorted(seen) == ["a", "c"] and not list(tmp_path.iterdir())


def test_sigterm_leaves_nothing(tmp_path):
    code = f"""
        import pathlib, runpy, signal, time
        new_folder = runpy.run_path({new_folder.__wrapped__.__code__.co_filename!r})["new_folder"]
        with new_folder(pathlib.Path({str(tmp_path / "out")!r}), last="a") as draft:
            (draft / "a").touch()
            signal.raise_signal(signal.SIGTERM)
            time.sleep(60)
    """
    assert run_python(code).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["weights.safetensors", "config.json"])
def test_a_full_disk_says_so(tmp_path, monkeypatch, name):
    def mkdir(path, **options):
        make(path, **options)
        if path.parent.name.startswith(".draft"):
            (path / name).symlink_to("/dev/full")

    checkpoint, make = tiny.save(tiny.model_of("llama")), Path.mkdir
    monkeypatch.setattr(Path, "mkdir", mkdir)
    with pytest.raises(OSError, match="No space left"):
        export(checkpoint, tmp_path / "new/out")
    assert not list(tmp_path.iterdir())
