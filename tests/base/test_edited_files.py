"""A stored file that was edited and saved again is refused, and can never do harm."""

import json
import shutil

import numpy as np
import pytest
from support import STORED, random_model, rewritten, tuples

import sbs_fast as sbs

MODEL = random_model(4, masked=0.2)
ITEMS = [
    [*row, 0][-length:]
    for row in np.random.default_rng(0).integers(1, 4, (40, 4)).tolist()
    for length in (3, 5)
]
EDITS = 1500


def step(beams):
    return MODEL(beams.tokens)


def edited(array, rng):
    """Change one entry to another's or to an extreme, or change the shape or the dtype."""
    way = rng.integers(8)
    if way > 2 and array.size and array.dtype.kind != "U":
        flat = array.ravel().copy()
        place = rng.integers(flat.size)
        others = [0, 1, 2, -1, 2**31 - 1, 2**62, np.nan, np.inf, -np.inf, float(flat[place]) + 1]
        with np.errstate(invalid="ignore"):
            flat[place] = rng.choice(flat) if way == 3 else rng.choice(others).astype(flat.dtype)
        return flat.reshape(array.shape)
    if way == 0:
        return np.resize(array, max(array.size + rng.choice([-1, 1]), 0))
    if way == 1:
        return array[None]
    return np.ones(array.shape, rng.choice(["f8", "i8", "?", "U1", "c16"]))


def edits_of(path):
    rng = np.random.default_rng(0)
    with np.load(path) as archive:
        arrays = dict(archive)
    for name in rng.choice(sorted(set(arrays) - {"sha256", "kind", "version"}), EDITS):
        old, new = arrays[name], edited(arrays[name], rng)
        if (new.dtype, new.shape, new.tobytes()) != (old.dtype, old.shape, old.tobytes()):
            yield arrays, name, new


def save_sampler(path):
    penalties = sbs.Penalties([[1], [2, 3]], repetition=1.1, bias={2: 0.5})
    options = {"eos": 0, "stop": [[3, 3]], "penalties": penalties, "max_rows": 40}
    sampler = sbs.Sampler(step, max_length=4, batch=2, seed=1, **options)
    sampler.draw([9, 5])
    sampler.save(path)


def use_sampler(path):
    sampler = sbs.Sampler.load(path, step)
    try:
        sampler.draw(200)
        assert np.isfinite(sampler.remaining_mass).all()
    except ValueError as error:  # a file cannot know its model
        assert "a vocabulary of 4" in str(error) or "has changed" in str(error)
    for samples in sampler.samples:
        assert len(set(tuples(samples))) == len(samples)


def use_trie(path):
    trie = sbs.Trie.load(path)
    items = [tuple(item.tolist()) for item in trie]
    assert len(set(items)) == len(trie) and (trie.index(items) >= 0).all()
    found = sbs.beam_search(lambda b: np.zeros((len(b), 256)), 99, max_length=9, constraint=trie)
    assert sorted(tuples(found)) == items


FORMATS = {
    "sampler": (save_sampler, use_sampler),
    "trie": (sbs.Trie(ITEMS).without(ITEMS[:3]).save, use_trie),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_edit_is_refused(kind, tmp_path):
    save, use = FORMATS[kind]
    save(tmp_path / "whole.npz")
    use(tmp_path / "whole.npz")
    for arrays, name, new in list(edits_of(tmp_path / "whole.npz"))[:200]:
        np.savez(tmp_path / "edited.npz", **arrays | {name: new})
        with pytest.raises(ValueError, match="is damaged"):
            use(tmp_path / "edited.npz")


@pytest.mark.parametrize("kind", FORMATS)
def test_without_a_digest_an_edit_is_refused_or_leaves_a_sound_file(kind, tmp_path):
    save, use = FORMATS[kind]
    save(tmp_path / "whole.npz")
    outcomes = []
    for _, name, new in edits_of(tmp_path / "whole.npz"):
        try:
            use(rewritten(tmp_path / "whole.npz", tmp_path / "edited.npz", **{name: new}))
            outcomes.append("sound")
        except ValueError as error:
            assert "is damaged" in str(error), name
            outcomes.append("refused")
    assert EDITS / 2 < outcomes.count("refused") < len(outcomes)


def test_every_change_to_closed_is_refused(tmp_path):
    save_sampler(tmp_path / "whole.npz")
    with np.load(tmp_path / "whole.npz") as arrays:
        closed = arrays["tree.closed"]
    for flipped in closed ^ np.eye(len(closed), dtype=np.uint8):
        with pytest.raises(ValueError, match="is damaged"):
            use_sampler(rewritten(tmp_path / "whole.npz", tmp_path / "a.npz", tree__closed=flipped))


def test_every_edit_of_an_exported_folders_record_is_refused(tmp_path):
    folder = shutil.copytree(STORED / "model-1-t5", tmp_path / "model")
    whole, rng = (folder / "model.json").read_text(), np.random.default_rng(0)
    for _ in range(300):
        parent = record = json.loads(whole)
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else len(parent))
            if not isinstance(parent[key], dict | list) or not parent[key] or rng.random() < 0.1:
                break
            parent = parent[key]
        parent[key] = [-1, 2**40, 0.25, "text", [-1], {"a": 1}][rng.integers(6)]
        (folder / "model.json").write_text(json.dumps(record))
        with pytest.raises(ValueError, match=r"is damaged|from a newer"):
            sbs.models.load(folder)
