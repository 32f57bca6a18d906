"""Each layer uses only those beneath it, in Python and in C++."""

import ast
import re
from importlib.util import resolve_name

import pytest
from support import ROOT, output_of

import sbs_fast as sbs

PACKAGE = ROOT / "sbs_fast"
SEARCH_LIBRARY = [
    *["_core", "_base", "_ufuncs", "gumbel", "reference", "_flat", "_results", "_estimate", "plot"],
    *["_constraints", "_search", "_samplers", "_batching", "trees"],
]
PYTHON_LAYERS = [
    *SEARCH_LIBRARY,
    "__init__",
    "_model",
    "models",
    "export",
    "adapters",
    "text",
    "_cli",
    "__main__",
]
CPP_LAYERS = [
    "base",
    "simd",
    "rows",
    "tree",
    "constraints",
    "search",
    "batch",
    "flat",
    "model",
    "bindings",
]


def layer_of(name):
    """The first part of a dotted name or a path within the package."""
    first = re.split(r"[./]", name)[0]
    return "__init__" if first in sbs.__all__ and first not in PYTHON_LAYERS else first


def imported_by(path):
    """Yield the names within the package that a file imports, at any indentation."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{each.name}" for each in node.names]
        yield from (name.partition(".")[2] for name in names if name.startswith("sbs_fast."))


def uses_above(layers, uses):
    assert len(uses) > 100
    return [
        (user, used)
        for user, used in uses
        if layers.index(layer_of(used)) > layers.index(layer_of(user))
    ]


def python_uses():
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")]
    return [
        (path.relative_to(PACKAGE).as_posix(), name) for path in files for name in imported_by(path)
    ]


def test_python_layers():
    for_type_checkers = [("__init__.py", "text.TextModel")]
    assert uses_above(PYTHON_LAYERS, python_uses()) == for_type_checkers


def test_the_text_layer_uses_only_public_names():
    uses = [name for user, name in python_uses() if layer_of(user) == "text"]
    beneath = [name for name in uses if layer_of(name) != "text"]
    assert beneath and [name for name in beneath if re.search(r"(^|\.)_", name)] == []


def test_the_transformers_step_knows_nothing_of_generate():
    uses = [name for user, name in python_uses() if user.startswith("adapters/transformers/_step")]
    assert uses and [name for name in uses if "._generate" in name] == []


def test_cpp_layers():
    uses = [
        (path.relative_to(ROOT / "csrc").as_posix(), header)
        for path in (ROOT / "csrc").rglob("*.?pp")
        for header in re.findall(r'#include "(\w+/.*)"', path.read_text())
    ]
    assert uses_above(CPP_LAYERS, uses) == []
    assert {layer_of(used) for user, used in uses if layer_of(user) == "model"} == {
        "base",
        "simd",
        "model",
    }


def test_importing_the_package_loads_the_search_library_alone():
    loaded = output_of("import sys, sbs_fast; print(*sys.modules)").split()
    layers = {layer_of(name.partition(".")[2]) for name in loaded if name.startswith("sbs_fast.")}
    assert "_search" in layers and layers <= set(SEARCH_LIBRARY)


@pytest.mark.parametrize("folder", ["sbs_fast", "csrc"])
def test_no_source_file_is_over_300_lines(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".cpp", ".hpp")]
    assert files and [path for path in files if path.read_text().count("\n") > 300] == []
