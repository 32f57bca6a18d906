"""A sampler's run, carried over to another process."""

import json
import signal

import numpy as np
import pytest
from support import (
    SIGNIFICANCE,
    TESTS,
    Listed,
    assert_identical,
    fixed_step,
    output_of,
    random_model,
    rewritten,
    run_python,
    step_of,
    tree_law_pvalue,
    tuples,
)

import sbs_fast as sbs
from sbs_fast import reference

MODEL = random_model(6, masked=0.2, dtype=np.float32)
ITEMS = np.random.default_rng(0).integers(6, size=(300, 4))


def step(beams):
    return MODEL(beams.tokens)


def never(beams):
    raise AssertionError("the model was called")


HELD = {
    "max_length": [4, 5],
    "batch": 2,
    "seed": [1, 2**64 - 1],
    "eos": [0, 5],
    "bos": [1, 2],
    "min_length": 1,
    "temperature": [0.7, 1.5],
    "top_k": [None, 5],
    "top_p": 0.99,
    "min_p": 0.001,
    "mask_below": -2.0,
    "max_rows": 6,
    "stop": [[1, 2], [3, 3, 1]],
    "penalties": sbs.Penalties([[1, 2], []], repetition=1.3, bias={4: 1}, no_repeat_ngram=2),
}
RUNS = {
    "plain": ({"max_length": 4, "seed": 1}, {}),
    "every option that a file holds": (HELD, {}),
    "objects": (
        {"max_length": 4, "conditioned": True, "state_axis": 1},
        {
            "constraint": Listed(ITEMS.tolist(), 6),
            "state": np.zeros((3, 1)),
            "stop": lambda tokens, _: tokens.sum(axis=1) == 9,
        },
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_loaded_sampler_goes_on_as_the_original_does(name, tmp_path):
    options, objects = RUNS[name]
    sampler = sbs.Sampler(step, **options, **objects)
    for _ in range(3):
        sampler.save(tmp_path / "run")
        idle = sbs.Sampler.load(tmp_path / "run", never, **objects)
        assert_identical(
            [idle.samples, idle.remaining_mass], [sampler.samples, sampler.remaining_mass]
        )
        loaded = sbs.Sampler.load(tmp_path / "run", step, **objects)
        found, expected = ([each.draw(7), each.collect(2, key=sum)] for each in (loaded, sampler))
        assert_identical(found, expected)
        sampler = loaded


def test_draws_that_iteration_has_not_handed_out_are_kept(tmp_path):
    sampler = sbs.Sampler(step, max_length=4, seed=1)
    next(iter(sampler))
    sampler.save(tmp_path / "run")
    assert_identical(sbs.Sampler.load(tmp_path / "run", never).draw(7), sampler.draw(7))


def test_objects_must_be_those_that_the_run_had(tmp_path):
    sbs.Sampler(step, max_length=4, constraint=sbs.Trie(ITEMS), state=[np.zeros(1)]).save(
        tmp_path / "a"
    )
    with pytest.raises(TypeError, match=r"had state and constraint.*pass state=, constraint="):
        sbs.Sampler.load(tmp_path / "a", step)
    sbs.Sampler(step, max_length=4).save(tmp_path / "b")
    with pytest.raises(TypeError, match="takes no constraint, temperature for this sampler"):
        sbs.Sampler.load(tmp_path / "b", step, constraint=sbs.Trie(ITEMS), temperature=2)
    assert len(sbs.Sampler.load(tmp_path / "b", step, threads=1, max_rows=2).collect(5)) == 5
    with pytest.raises(TypeError, match="takes no penalties, stop for this sampler"):
        sbs.Sampler.load(
            TESTS / "stored/sampler-1.npz", step, stop=[[2]], penalties=sbs.Penalties()
        )
    with pytest.raises(ValueError, match="holds a sampler, not a trie"):
        sbs.Trie.load(tmp_path / "b")


@pytest.mark.parametrize("conditioned", [False, True])
def test_a_catalogue_that_has_shrunk_gives_the_rest_of_what_it_still_holds(tmp_path, conditioned):
    trie, flat = sbs.Trie(ITEMS), fixed_step(np.zeros(6))
    sampler = sbs.Sampler(flat, max_length=4, constraint=trie, conditioned=conditioned, seed=1)
    first = tuples(sampler.draw(60))
    sampler.save(tmp_path / "run")
    view = trie.without(ITEMS[(ITEMS[:, 0] == 2) | (ITEMS[:, 2] == 5)])
    loaded = sbs.Sampler.load(tmp_path / "run", flat, constraint=view)
    rest = tuples(loaded.collect(50))
    loaded.save(tmp_path / "run")
    rest += tuples(sbs.Sampler.load(tmp_path / "run", flat, constraint=view).collect(999))
    assert sorted(rest) == sorted({tuple(item.tolist()) for item in view} - set(first))


RUN = """
    import json, os, signal, sys
    import numpy as np
    import sbs_fast as sbs
    from support import random_model, tuples

    model, noise = random_model(4, dtype=np.float32), np.random.default_rng({day})
    step = lambda beams: model(beams.tokens) + noise.normal(scale=1e-3, size=(len(beams), 4))
    sampler = sbs.Sampler.load("run", step) if {day} else sbs.Sampler(step, max_length=5, seed=1)
    for chunk in range(99):
        sampler.draw(100)
        if ({day}, chunk) == (0, 2):  # it dies with the new file half written
            write = np.lib.format.write_array
            def write_and_die(file, array, **options):
                write(file, array, **options)
                if array.size > 100:
                    os.kill(os.getpid(), signal.SIGKILL)
            np.lib.format.write_array = write_and_die
        sampler.save("run")
        if sampler.exhausted:
            break
    print(json.dumps(tuples(sampler.samples)))
"""


def test_a_run_killed_during_a_save_resumes_on_other_logits_with_nothing_repeated_or_lost(tmp_path):
    killed = run_python(RUN.format(day=0), cwd=tmp_path, PYTHONPATH=str(TESTS))
    assert killed.returncode == -signal.SIGKILL and len(list(tmp_path.glob(".*.partial"))) == 1
    before = tuples(sbs.Sampler.load(tmp_path / "run", never).samples)
    after = json.loads(output_of(RUN.format(day=1), cwd=tmp_path, PYTHONPATH=str(TESTS)))
    after = list(map(tuple, after))
    assert len(before) == 200 and after[:200] == before and len(after) == len(set(after)) == 4**5


def test_under_another_version_of_the_noise_the_law_holds(tmp_path):
    tree = reference.Tree(random_model(3, seed=5), 3, eos=[0])
    sampler = sbs.Sampler(step_of(tree), max_length=3, eos=0, batch=20_000, seed=1)
    sampler.draw(1)
    sampler.save(tmp_path / "run")
    path = rewritten(tmp_path / "run", tmp_path / "old.npz", run__noise_version=0)
    loaded = sbs.Sampler.load(path, step_of(tree))
    assert not np.array_equal(loaded.draw(2).tokens, sampler.draw(2).tokens)
    assert tree_law_pvalue(map(tuples, loaded.samples), tree, 3) > SIGNIFICANCE


def test_a_sampler_of_version_1_opens():
    loaded = sbs.Sampler.load(TESTS / "stored/sampler-1.npz", step)
    expected = json.loads((TESTS / "stored/sampler-1.json").read_text())
    assert loaded.samples.tokens.tolist() == expected["drawn"]
    assert loaded.remaining_mass == pytest.approx(expected["remaining_mass"])
    # If only this fails, the noise has changed. Raise kNoiseVersion, and check only the above.
    assert loaded.draw(6).tokens.tolist() == expected["next"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "from a newer sbs_fast"),
        ({"tree__parents": np.full(999, 500, np.uint32)}, "is damaged"),
        ({"tree__leaf_nodes": np.full(999, 10**6)}, "is damaged"),
        ({"tree__node_starts": np.array([0, 5])}, "is damaged"),
        ({"tree__masses": np.empty(0)}, "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_named(tmp_path, changes, message):
    path = rewritten(TESTS / "stored/sampler-1.npz", tmp_path / "run.npz", **changes)
    with pytest.raises(ValueError, match=message):
        sbs.Sampler.load(path, step)
