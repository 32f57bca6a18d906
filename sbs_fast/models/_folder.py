"""The folder of an exported model. It is a stored format, which docs/formats.md describes."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

VERSION = 1
MANIFEST, GRAPH, WEIGHTS, TABLES = "model.json", "model.onnx", "model.onnx.data", "tables.npz"
PROBE, PROBE_WIDTH = "probe.onnx", 64


@dataclass(frozen=True)
class AttentionShape:
    """One kind of attention. `scales` and `windows` have an entry for each layer."""

    query_heads: int
    key_heads: int
    head_size: int
    scales: list[float]
    windows: list[int]


@dataclass(frozen=True)
class Manifest:
    """What there is to know about a model besides its numbers.

    Attributes:
        start_tokens: What an encoder-decoder model's decoder reads first.
        max_positions: The most tokens that the decoder can read, if there is a limit.
        max_source: The most tokens that the encoder can read.
        features: The shape of the encoder's input, if that is not tokens.
        attentions: Of "decoder", and for a model that has them "encoder" and "cross".
    """

    architecture: str
    int8: bool
    vocab_size: int
    eos: list[int]
    start_tokens: list[int]
    attentions: dict[str, AttentionShape]
    max_positions: int | None = None
    max_source: int = 0
    source_vocab_size: int = 0
    features: list[int] | None = None


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Call it once the other files are written."""
    files = {name: _digest_of_file(folder / name) for name in (GRAPH, WEIGHTS, TABLES, PROBE)}
    record = {"version": VERSION, "model": asdict(manifest), "files": files}
    text = json.dumps(record | {"sha256": _digest_of_record(record)}, indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    """Return the manifest of a folder that is whole."""
    if not folder.is_dir():
        raise FileNotFoundError(f"there is no folder {folder}")
    if not any((folder / name).exists() for name in (MANIFEST, TABLES)):
        raise ValueError(f"{folder} has no {MANIFEST}; make it with `python -m sbs_fast export`")

    def damaged(name: str, fault: str = "is not as it was written") -> ValueError:
        return ValueError(f"{folder} is damaged: its {name} {fault}; export the model again")

    try:
        record = json.loads((folder / MANIFEST).read_bytes())
        is_newer = record["version"] > VERSION
    except FileNotFoundError:
        raise damaged(MANIFEST, "is missing") from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(MANIFEST) from error
    if is_newer:
        raise ValueError(
            f"{folder} is from a newer sbs_fast: its format is {record['version']}, and this "
            f"release reads up to {VERSION}; upgrade sbs_fast"
        )
    if record.pop("sha256", None) != _digest_of_record(record):
        raise damaged(MANIFEST)
    for name, digest in record["files"].items():
        if not (folder / name).is_file():
            raise damaged(name, "is missing")
        if _digest_of_file(folder / name) != digest:
            raise damaged(name)
    model = record["model"]
    shapes = {name: AttentionShape(**shape) for name, shape in model["attentions"].items()}
    return Manifest(**model | {"attentions": shapes})


def _digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest_of_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
