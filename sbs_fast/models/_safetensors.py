"""Reads and writes the safetensors layout, so that loading a folder needs only NumPy.

The header's metadata has the SHA-256 of each tensor. A tensor can thus be read, checked and packed
on its own, and the bytes that are checked are the bytes that are used.
"""

import hashlib
import json
import math
import os
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from .._base._arrays import BFLOAT16
from ._blueprint import Array, LazyTensor, Tensor

DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BFLOAT16,
    "I8": np.dtype("i1"),
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


class ChangedFileError(Exception):
    """Some bytes do not match their digest."""


def write(path: Path, tensors: dict[str, Tensor]) -> str:
    """Return the digest of the header."""
    # Wider types come first, which keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)
    digests = dict.fromkeys(tensors, hashlib.sha256().hexdigest())  # to keep their places
    header: dict[str, Any] = {"__metadata__": digests}
    end = 0
    for name, tensor in ordered:
        offsets = [end, end := end + math.prod(tensor.shape) * tensor.dtype.itemsize]
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    size = -(-len(json.dumps(header)) // 8) * 8
    with path.open("wb") as file:
        file.seek(8 + size)
        for name, tensor in ordered:
            contents = np.ascontiguousarray(tensor).view(np.uint8).data
            digests[name] = hashlib.sha256(contents).hexdigest()
            file.write(contents)
        text = json.dumps(header).encode().ljust(size)
        file.seek(0)
        file.write(size.to_bytes(8, "little") + text)
    return hashlib.sha256(text).hexdigest()


def read(file: BufferedReader, header_digest: str) -> dict[str, LazyTensor]:
    """Return the tensors, which need the file to stay open."""
    file_size = os.fstat(file.fileno()).st_size
    text = file.read(min(int.from_bytes(file.read(8), "little"), file_size))
    if hashlib.sha256(text).hexdigest() != header_digest:
        raise ChangedFileError
    header, start = json.loads(text), file.tell()
    digests = header.pop("__metadata__")
    if start + max(entry["data_offsets"][1] for entry in header.values()) != file_size:
        raise ChangedFileError

    def read_tensor(name: str) -> Array:
        begin, end = header[name]["data_offsets"]
        contents = np.empty(end - begin, np.uint8)
        file.seek(start + begin)
        file.readinto(contents.data)
        if hashlib.sha256(contents.data).hexdigest() != digests[name]:
            raise ChangedFileError
        return contents.view(tensors[name].dtype).reshape(tensors[name].shape)

    tensors = {
        name: LazyTensor(tuple(entry["shape"]), DTYPES[entry["dtype"]], partial(read_tensor, name))
        for name, entry in header.items()
    }
    return tensors
