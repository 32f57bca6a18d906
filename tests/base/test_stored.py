"""Saved files: those of every version open, and no fault passes in silence."""

import os

import numpy as np
import pytest
from support import STORED

import sbs_fast as sbs

ITEMS = [[7, 0], [300, 5, 0], [7, 0], [300, 2, 9, 0], [0], [7, 70_000, 0]]


def test_a_trie_of_version_1_opens():
    view = sbs.Trie.load(STORED / "trie-1.npz")
    assert view.index(ITEMS).tolist() == [0, -1, 0, 3, 4, 5]
    assert [item.tolist() for item in view] == [[0], [7, 0], [7, 70_000, 0], [300, 2, 9, 0]]


@pytest.mark.parametrize("removed", [[], ITEMS[1:3], ITEMS])
def test_a_trie_comes_back_under_the_name_it_was_given(tmp_path, removed):
    trie = sbs.Trie(ITEMS).without(removed)
    trie.save(str(tmp_path / "catalogue"))
    assert os.listdir(tmp_path) == ["catalogue"]
    loaded = sbs.Trie.load(tmp_path / "catalogue")
    assert repr(loaded) == repr(trie)
    assert loaded.index(ITEMS).tolist() == trie.index(ITEMS).tolist()


def test_a_changed_byte_or_a_cut_is_refused_or_changes_nothing(tmp_path):
    whole, path = (STORED / "trie-1.npz").read_bytes(), tmp_path / "trie"
    expected = sbs.Trie.load(STORED / "trie-1.npz").index(ITEMS).tolist()
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    refused = 0
    for data in [*changed, *(whole[:size] for size in range(0, len(whole), 50))]:
        path.write_bytes(data)
        try:
            assert sbs.Trie.load(path).index(ITEMS).tolist() == expected
        except ValueError as error:
            assert "is damaged" in str(error)
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "from a newer sbs_fast"),
        ({"kind": "sampler"}, "holds a sampler, not a trie"),
        ({"positions": np.arange(2)}, "is damaged"),
        ({"width": -1}, "is damaged"),
        ({"removed_starts": np.array([0, 99])}, "is damaged"),
        ({"tokens": np.array([print], object)}, "is damaged"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, change, message):
    with np.load(STORED / "trie-1.npz") as arrays:
        np.savez(tmp_path / "trie.npz", **(dict(arrays) | change))
    with pytest.raises(ValueError, match=message):
        sbs.Trie.load(tmp_path / "trie.npz")


def test_a_file_too_large_for_memory_is_refused_unread(tmp_path, monkeypatch):
    with np.load(STORED / "trie-1.npz") as arrays:
        np.savez_compressed(tmp_path / "trie.npz", **arrays, more=np.zeros(10**6))
    monkeypatch.setattr(sbs._base._checks, "MEMORY", 10**7)
    with pytest.raises(
        MemoryError, match=r"trie.npz needs 0.016 GB, and this process may use 0.01$"
    ):
        sbs.Trie.load(tmp_path / "trie.npz")
    with pytest.raises(ValueError, match="holds a trie, not a sampler"):
        sbs.Sampler.load(tmp_path / "trie.npz", print)


def test_a_missing_file_or_folder_is_named(tmp_path):
    for call in sbs.Trie.load, sbs.Trie(ITEMS).save:
        with pytest.raises(FileNotFoundError, match="nowhere/trie"):
            call(tmp_path / "nowhere" / "trie")


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    sbs.Trie([[1]]).save(tmp_path / "trie")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sbs.Trie(ITEMS).save(tmp_path / "trie")
    assert os.listdir(tmp_path) == ["trie"]
    assert len(sbs.Trie.load(tmp_path / "trie")) == 1


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400])
def test_a_save_keeps_the_mode_and_never_shows_more(tmp_path, mode, monkeypatch):
    path, while_writing = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda file: while_writing.append(os.fstat(file).st_mode))
    for stored in sbs.Trie(ITEMS), sbs.Sampler(print, max_length=3):
        path.touch()
        path.chmod(mode)
        stored.save(path)
        assert path.stat().st_mode & 0o777 == while_writing[-1] & 0o777 == mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_save_keeps_the_owner_and_the_group(tmp_path):
    (path := tmp_path / "trie").touch()
    os.chown(path, 123, 456)
    sbs.Trie(ITEMS).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (123, 456)
