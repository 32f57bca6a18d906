"""Submodules that load on first use, because they need an extra or are seldom wanted."""

import importlib
from collections.abc import Callable
from typing import Any


def submodules(package: str, *names: str, **homes: str) -> Callable[[str], Any]:
    """Return the package's `__getattr__`. `homes` has the submodule of each further name."""

    def load(name: str) -> Any:
        if name in homes:
            return getattr(load(homes[name]), name)
        if name not in names:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return load
