"""The folder of an exported model. It is a stored format, which docs/formats.md describes."""

import hashlib
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .._base import _checks
from . import _safetensors, _version1, _version2
from ._blueprint import Array, AttentionShape, Blueprint, Manifest, Tensor

VERSION = 2
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
GENERATION_CONFIG = "generation_config.json"


def is_exported(folder: Path) -> bool:
    """A damaged export is one too."""
    return any((folder / name).exists() for name in (MANIFEST, WEIGHTS, _version1.TABLES))


def read_generation_config(folder: Path) -> dict[str, Any] | None:
    """Users may edit this file, so it has no digest."""
    if not (folder / GENERATION_CONFIG).exists():
        return None
    try:
        return dict(json.loads((folder / GENERATION_CONFIG).read_bytes()).items())
    except (ValueError, AttributeError) as error:
        raise ValueError(
            f"{folder} is damaged: its {GENERATION_CONFIG} is not a JSON object ({error})"
        ) from error


def read_companions(folder: Path) -> dict[str, bytes]:
    """Return the files that transformers has written, of the kinds that it writes."""
    kinds = ".json", ".jinja", ".model", ".spm"
    paths = [path for path in folder.iterdir() if path.suffix in kinds and path.name != MANIFEST]
    return {path.name: path.read_bytes() for path in paths}


def write_folder(folder: Path, blueprint: Blueprint) -> None:
    tensors: dict[str, Tensor] = {}
    stacks = {
        name: _version2.describe(stack, name, tensors)
        for name, stack in zip(["decoder", "encoder"], blueprint.stacks, strict=False)
    }
    record = {
        "version": VERSION,
        "model": asdict(blueprint.manifest),
        "stacks": stacks,
        "header_sha256": _safetensors.write(folder / WEIGHTS, tensors),
    }
    text = json.dumps(record | {"sha256": digest_of_record(record)}, indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


@contextmanager
def open_folder(folder: Path) -> Iterator[Blueprint]:
    """Give the folder's model, and put down to the folder what goes wrong while that is used."""
    record = _read_record(folder)
    with _blaming(folder):
        model = record["model"]
        shapes = {name: AttentionShape(**shape) for name, shape in model["attentions"].items()}
        manifest = Manifest(**model | {"attentions": shapes})
        digests = dict(record["files"]) if record["version"] == 1 else {}
    if record["version"] == 1:
        files = {name: _read_file(folder, name, digest) for name, digest in digests.items()}
        with _blaming(folder):
            yield _version1.read(manifest, files)
        return
    with _path_of(folder, WEIGHTS, copies=1).open("rb") as file, _blaming(folder):
        tensors = _safetensors.read(file, record["header_sha256"])
        stacks = {name: _version2.rebuild(each, tensors) for name, each in record["stacks"].items()}
        yield Blueprint(manifest, **stacks)


@contextmanager
def _blaming(folder: Path) -> Iterator[None]:
    try:
        yield
    except _safetensors.ChangedFileError:
        raise _damaged(folder, WEIGHTS) from None
    except NotImplementedError as error:
        raise ValueError(
            f"{folder} is from a newer sbs_fast: it uses {error}; upgrade sbs_fast"
        ) from error
    except (
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
    ) as error:
        raise _damaged(folder, MANIFEST, f"does not describe a model ({error})") from error


def digest_of_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _read_record(folder: Path) -> Any:
    try:
        record = json.loads((folder / MANIFEST).read_bytes())
        is_newer = record["version"] > VERSION
    except FileNotFoundError:
        raise _damaged(folder, MANIFEST, "is missing") from None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, MANIFEST) from error
    if is_newer:
        raise ValueError(
            f"{folder} is from a newer sbs_fast: its format is {record['version']}, and this "
            f"release reads up to {VERSION}; upgrade sbs_fast"
        )
    if record.pop("sha256", None) != digest_of_record(record):
        raise _damaged(folder, MANIFEST)
    return record


def _path_of(folder: Path, name: str, copies: int) -> Path:
    path = folder / Path(name).name
    if not path.is_file():
        raise _damaged(folder, name, "is missing")
    _checks.check_memory(f"loading {folder}", copies * path.stat().st_size)
    return path


def _read_file(folder: Path, name: str, digest: str) -> Array:
    contents = np.fromfile(_path_of(folder, name, copies=2), np.uint8)
    if hashlib.sha256(contents.data).hexdigest() != digest:
        raise _damaged(folder, name)
    return contents


def _damaged(folder: Path, name: str, fault: str = "is not as it was written") -> ValueError:
    return ValueError(f"{folder} is damaged: its {name} {fault}; export the model again")
