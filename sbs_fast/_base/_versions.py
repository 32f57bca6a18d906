"""Checks an engine's version before an adapter reaches for something that it lacks."""

import importlib
import importlib.metadata
import re

OLDEST = {
    "llguidance": "0.7.22",
    "onnxruntime": "1.19",
    "torch": "2.13",
    "transformers": "5.24",  # before it, a repetition penalty read an input's padding
    "xgrammar": "0.1.33",
}


def require(*packages: str) -> None:
    for package in packages:
        needed = f"{package}>={OLDEST[package]}"
        try:
            module = importlib.import_module(package)
        except ModuleNotFoundError as error:
            if error.name != package:
                raise
            message = f"this part of sbs_fast needs {needed}, which is not installed"
            raise ModuleNotFoundError(message, name=package) from None
        found = getattr(module, "__version__", None) or importlib.metadata.version(package)
        if _release(found) < _release(OLDEST[package]):
            raise ImportError(f"this part of sbs_fast needs {needed}, but {found} is installed")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
