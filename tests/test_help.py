"""`help()` on each entry point names every option and explains it, and its examples run."""

import doctest
import importlib.util
import inspect
import pydoc
import re

import numpy as np
import pytest

import sbs_fast as sbs
from sbs_fast import models

# Users get these from the library or implement them, and never call their constructors.
NOT_CONSTRUCTED = {"Beams", "Engine", "Grammar", "Hypotheses", "HypothesisBatch", "Model"}
NOT_CONSTRUCTED |= {"SampleBatch", "Samples", "Scores", "Generation", "Stream"}


def entry_points():
    """Yield each public callable, with all the text that `help()` shows for it."""
    text = [sbs.text] if importlib.util.find_spec("sentencex") else []
    for module in sbs, sbs.trees, sbs.gumbel, models, *text:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield path, value, value.__doc__
            if not inspect.isclass(value) or issubclass(value, Exception) or name == "StepFunction":
                continue
            if name not in NOT_CONSTRUCTED:
                yield path, value, f"{value.__doc__}\n{value.__init__.__doc__}"
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if member[0] != "_" and name not in ("Engine", "Grammar", "Model", "Generation"):
                    yield f"{path}.{member}", method, method.__doc__


ENTRY_POINTS = {path: (value, text) for path, value, text in entry_points()}


@pytest.mark.parametrize("path", ENTRY_POINTS)
def test_every_option_is_in_the_signature_and_explained(path):
    value, text = ENTRY_POINTS[path]
    parameters = inspect.signature(value).parameters.values()
    hidden = [each.name for each in parameters if each.kind is each.VAR_KEYWORD]
    assert hidden == (["objects"] if path.endswith("Sampler.load") else [])
    options = [
        each.name
        for each in parameters
        if each.default is not each.empty or each.kind is each.KEYWORD_ONLY
    ]
    assert (
        text
        and [name for name in options if not re.search(rf"`{name}\b|^ +{name}: ", text, re.M)] == []
    )


@pytest.mark.parametrize("entry_point", [sbs.greedy_search, sbs.BeamSearch, sbs.AdaptiveSampler])
def test_help_itself_shows_them(entry_point):
    shown = pydoc.render_doc(entry_point, renderer=pydoc.plaintext)
    assert "min_length=0" in shown and "min_length: (per input) End tokens are masked" in shown


@pytest.mark.parametrize(
    "path", [path for path, (_, text) in ENTRY_POINTS.items() if ">>>" in (text or "")]
)
def test_an_example_gives_what_it_shows(path):
    names = vars(sbs) | {"np": np}
    example = doctest.DocTestParser().get_doctest(ENTRY_POINTS[path][1], names, path, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
