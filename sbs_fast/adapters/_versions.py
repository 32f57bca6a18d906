"""Checks an engine's version before an adapter reaches for something that it lacks."""

import importlib
import re

OLDEST = {"torch": "2.13", "transformers": "5.27", "onnxruntime": "1.32"}


def require(*packages: str) -> None:
    for package in packages:
        needed = f"{package}>={OLDEST[package]}"
        try:
            found = importlib.import_module(package).__version__
        except ModuleNotFoundError as error:
            if error.name != package:
                raise
            message = f"this adapter needs {needed}, which is not installed"
            raise ModuleNotFoundError(message, name=package) from None
        if _release(found) < _release(OLDEST[package]):
            raise ImportError(f"this adapter needs {needed}, but {found} is installed")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
