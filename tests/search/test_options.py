"""Every option takes effect: alone, for each input of a batch, and after a save and a load."""

import inspect

import numpy as np
import pytest
from support import assert_identical, contents, hash_step, random_table

import sbs_fast as sbs
from sbs_fast._search._keywords import BEAM, SAMPLER, SAMPLING

TABLE = random_table(6, spread=2) - 1 + 2.5 * (np.arange(6) == 0)  # so that sequences end
TRIES = [sbs.Trie([[1, 0], [2, 3, 0], [2, 4, 5, 0]]), sbs.Trie([[5, 5, 0], [3, 0]])]
BASE = {"max_length": 6, "eos": 0, "bos": 1}

# A new option needs an entry in one of these three.
PER_INPUT = {
    "max_length": [2, 3],
    "bos": [2, 3],
    "min_length": [3, 4],
    "temperature": [0.3, 3.0],
    "constraint": TRIES,
    "seed": [7, 8],
    "top_k": [2, 3],
    "top_p": [0.5, 0.8],
    "min_p": [0.4, 0.1],
}
SHARED = {
    "eos": [0, 4],
    "mask_below": -2.0,
    "state": np.array([[5]]),
    "stop": [[1], [2, 2], [3], [4]],
    "penalties": sbs.Penalties(bias={3: 2.0}, repetition=1.5),
    "conditioned": True,
    "length_penalty": 3.0,
    "early_stopping": True,
    "normalize": False,
    "record_tree": True,
    "max_rows": 2,
    "state_axis": 1,
}
INVISIBLE = {"threads": 2}  # by design; test_threads.py sees that the threads run
NEEDS = {"conditioned": {"constraint": TRIES[0]}, "early_stopping": {"length_penalty": 3.0}}
OBJECTS = ("state", "constraint")  # which load must be given again


def settings(kind, name, batch=None):
    """The options that stay as they are while this one changes."""
    options = BASE | NEEDS.get(name, {}) | {"state": np.zeros((batch or 1, 1), int)}
    if kind != "beam":
        options["seed"] = [1] * batch if batch else 1
    return options | {"batch": batch}


def run(kind, options, path=None):
    """Return the result, and the shapes of the states that the model saw."""
    shapes = []

    def step(beams):
        shapes.append(beams.state.shape)
        hashes = hash_step(beams.state.ravel(), beams.last)
        return TABLE[hashes], np.expand_dims(hashes, 1 - options.get("state_axis", 0))

    if kind != "sampler":
        search = sbs.beam_search if kind == "beam" else sbs.stochastic_beam_search
        return search(step, 5, **options), shapes
    sampler = sbs.Sampler(step, **options)
    if path:
        sampler.save(path)
        sampler = sbs.Sampler.load(path, step, **{name: options.get(name) for name in OBJECTS})
    return sampler.draw(5), shapes


def summary(result, shapes):
    return repr([contents(result), result.tree is None, shapes])


KINDS = {"stochastic": SAMPLING, "beam": BEAM, "sampler": SAMPLER}
CASES = [(kind, name) for kind in KINDS for name in ["max_length", *KINDS[kind].options]]


def test_every_option_has_an_example():
    assert {name for _, name in CASES} == {*PER_INPUT, *SHARED, *INVISIBLE}
    declared = {
        name for each in KINDS.values() for name, option in each.options.items() if option.dtype
    }
    assert declared <= set(PER_INPUT)


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_an_option_takes_effect_and_survives_a_save(kind, name, tmp_path):
    value = PER_INPUT[name][0] if name in PER_INPUT else (SHARED | INVISIBLE)[name]
    options = settings(kind, name)
    changed = summary(*run(kind, options | {name: value}))
    assert (changed == summary(*run(kind, options))) == (name in INVISIBLE)
    if kind == "sampler":
        assert summary(*run(kind, options | {name: value}, tmp_path / "run")) == changed


@pytest.mark.parametrize(("kind", "name"), [case for case in CASES if case[1] in PER_INPUT])
def test_each_input_gets_its_own_value_even_after_a_save(kind, name, tmp_path):
    together, _ = run(kind, settings(kind, name, 2) | {name: PER_INPUT[name]}, tmp_path / "run")
    alone = [run(kind, settings(kind, name) | {name: value})[0] for value in PER_INPUT[name]]
    assert summary(alone[0], []) != summary(alone[1], [])
    assert_identical(together, alone)


@pytest.mark.parametrize(
    ("entry_point", "kind"),
    [
        (sbs.stochastic_beam_search, "stochastic"),
        (sbs.BeamSearch, "beam"),
        (sbs.Sampler, "sampler"),
    ],
)
def test_the_defaults_in_the_signature_are_the_real_ones(entry_point, kind):
    parameters = inspect.signature(entry_point).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    assert set(defaults) == {"batch", *KINDS[kind].options}
    options = settings(kind, None)
    assert summary(*run(kind, defaults | options)) == summary(*run(kind, options))
