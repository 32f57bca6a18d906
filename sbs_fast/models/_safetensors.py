"""Reads and writes the safetensors layout, so that loading a folder needs only NumPy.

The header's metadata has the SHA-256 of each tensor. A tensor can thus be read, checked and packed
on its own, and the bytes that are checked are the bytes that are used.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from .._base._arrays import BFLOAT16
from ._blueprint import Array

_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BFLOAT16,
    "I8": np.dtype("i1"),
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


class ChangedFileError(Exception):
    """Some bytes do not match their digest."""


@dataclass(frozen=True)
class StoredTensor:
    """It is read each time that NumPy converts it."""

    file: BufferedReader
    start: int
    size: int
    dtype: np.dtype[Any]
    shape: list[int]
    digest: str

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        contents = np.empty(self.size, np.uint8)
        self.file.seek(self.start)
        if self.file.readinto(contents.data) != self.size or _digest(contents) != self.digest:
            raise ChangedFileError
        return contents.view(self.dtype).reshape(self.shape)


def write(path: Path, tensors: dict[str, Array]) -> str:
    """Return the digest of the header."""
    # Wider types come first, which keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].itemsize)
    header: dict[str, Any] = {"__metadata__": {name: _digest(each) for name, each in ordered}}
    end = 0
    for name, tensor in ordered:
        offsets = [end, end := end + tensor.nbytes]
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, tensor in ordered:
            file.write(_bytes_of(tensor))
    return hashlib.sha256(text).hexdigest()


def read(file: BufferedReader, header_digest: str) -> dict[str, StoredTensor]:
    """Return the tensors, which need the file to stay open."""
    file_size = os.fstat(file.fileno()).st_size
    text = file.read(min(int.from_bytes(file.read(8), "little"), file_size))
    if hashlib.sha256(text).hexdigest() != header_digest:
        raise ChangedFileError
    header, start, tensors = json.loads(text), file.tell(), {}
    for name, digest in header["__metadata__"].items():
        begin, end = header[name]["data_offsets"]
        dtype, shape = _DTYPES[header[name]["dtype"]], header[name]["shape"]
        tensors[name] = StoredTensor(file, start + begin, end - begin, dtype, shape, digest)
    if start + sum(tensor.size for tensor in tensors.values()) != file_size:
        raise ChangedFileError
    return tensors


def _bytes_of(tensor: Array) -> memoryview:
    return np.ascontiguousarray(tensor).view(np.uint8).data


def _digest(tensor: Array) -> str:
    return hashlib.sha256(_bytes_of(tensor)).hexdigest()
