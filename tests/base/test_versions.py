"""An adapter that is imported beside an old engine, or none, says which version it needs."""

import importlib
import re
import sys
from importlib.metadata import requires
from unittest.mock import Mock

import pytest

from sbs_fast._base._versions import OLDEST, require


def install(monkeypatch, package, version):
    monkeypatch.setitem(sys.modules, package, version and Mock(__version__=version))


@pytest.mark.parametrize(
    ("adapter", "package", "version"),
    [
        ("transformers", "transformers", "4.57.1"),
        ("transformers", "transformers", "5.23.1"),
        ("transformers", "torch", "2.8.0+cpu"),
        ("transformers", "torch", None),
        ("onnxruntime", "onnxruntime", "1.9.0"),
        ("onnxruntime", "onnxruntime", None),
        ("llguidance", "llguidance", "0.7.21"),
        ("xgrammar", "xgrammar", "0.1.32"),
    ],
)
def test_the_version_needed_is_named(monkeypatch, adapter, package, version):
    for each in OLDEST.items():
        install(monkeypatch, *each)
    install(monkeypatch, package, version)
    monkeypatch.delitem(sys.modules, f"sbs_fast.adapters.{adapter}", raising=False)
    message = f"needs {package}>={OLDEST[package]}, .*{re.escape(version or 'not installed')}"
    with pytest.raises(ImportError, match=message):
        importlib.import_module(f"sbs_fast.adapters.{adapter}")


@pytest.mark.parametrize("version", [f"{OLDEST['torch']}.0a0+git1", "2.100.0", "10.0"])
def test_later_versions_pass(monkeypatch, version):
    install(monkeypatch, "torch", version)
    require("torch")


def test_the_oldest_versions_are_those_that_the_extras_declare():
    declared = re.findall(r"^([\w-]+)[^;\n]*>=([\d.]+)", "\n".join(requires("sbs_fast")), re.M)
    assert {name: version for name, version in declared if name in OLDEST} == OLDEST
