"""Finds a checkpoint's files, in a folder or on the hub, and the tensors in them."""

import json
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import ml_dtypes
import numpy as np
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from safetensors import SafetensorError, safe_open
from transformers.utils.hub import cached_file

from ..._base._arrays import BFLOAT16, as_numpy
from .._blueprint import Array, LazyTensor
from .._safetensors import DTYPES

_NOT_A_WEIGHT = np.dtype(object)


@dataclass(frozen=True)
class Location:
    """A folder, or a name on the hub."""

    name: str
    revision: str = "main"

    def has(self, *files: str) -> bool:
        if Path(self.name).is_dir():
            return any(Path(self.name, file).is_file() for file in files)
        return any(map(self._hub_has, files))

    def _hub_has(self, file: str) -> bool:
        """transformers' has_file takes a busy hub for an absent file, and results would change."""
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file, revision=self.revision))
        except (hub.errors.OfflineModeIsEnabled, httpx.TransportError):
            return isinstance(hub.try_to_load_from_cache(self.name, file, None, self.revision), str)
        except hub.errors.HfHubHTTPError as error:
            if error.response.status_code == HTTPStatus.NOT_FOUND:
                return False
            if not (cached := hub.try_to_load_from_cache(self.name, file, None, self.revision)):
                raise
            return isinstance(cached, str)  # or a record of its absence
        return True

    def path(self, file: str) -> Path:
        """Download the file if need be."""
        return Path(str(cached_file(self.name, file, revision=self.revision)))

    def read_json(self, file: str) -> Any:
        try:
            return json.loads(self.path(file).read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.name} is damaged: its {file} is not JSON ({error})") from error

    def tensors(self, safe_name: str, torch_name: str) -> dict[str, LazyTensor]:
        """Return the tensors of the first of these files that there is, whole or in shards."""
        for name, read in (safe_name, _safe_tensors), (torch_name, _torch_tensors):
            if self.has(name):
                return read(self.path(name))
            if self.has(index := f"{name}.index.json"):
                shards = sorted(set(self.read_json(index)["weight_map"].values()))
                if lost := [file for file in shards if not self.has(file)]:
                    raise ValueError(f"{self.name} is damaged: it lacks {', '.join(lost)}")
                return {key: each for file in shards for key, each in read(self.path(file)).items()}
        raise ValueError(f"{self.name} has no weights: there is no {safe_name} or {torch_name}")


def _safe_tensors(path: Path) -> dict[str, LazyTensor]:
    def read(name: str, dtype: np.dtype[Any]) -> Array:
        # An open file would keep every page that has been read in the process's memory.
        with safe_open(path, "np") as file:
            tensor: Array = file.get_tensor(name)
        return (
            tensor.view(BFLOAT16)
            if tensor.dtype == ml_dtypes.bfloat16
            else tensor.astype(dtype, copy=False)
        )

    def lazy(name: str, entry: Any) -> LazyTensor:
        code = entry.get_dtype().replace("F64", "F32")
        dtype = DTYPES[code] if code in ("F32", "F16", "BF16") else _NOT_A_WEIGHT
        return LazyTensor(tuple(entry.get_shape()), dtype, partial(read, name, dtype))

    try:
        with safe_open(path, "np") as file:
            return {name: lazy(name, file.get_slice(name)) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _torch_tensors(path: Path) -> dict[str, LazyTensor]:
    import pickle
    import zipfile

    try:
        import torch
    except ModuleNotFoundError as error:
        message = f"{path} can be read only with torch, and the checkpoint has no safetensors"
        raise ModuleNotFoundError(message, name="torch") from error

    def lazy(tensor: Any) -> LazyTensor:
        tensor = tensor.float() if tensor.dtype == torch.float64 else tensor
        codes = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
        dtype = DTYPES[codes[tensor.dtype]] if tensor.dtype in codes else _NOT_A_WEIGHT
        return LazyTensor(tuple(tensor.shape), dtype, lambda: as_numpy("a weight", tensor).copy())

    try:
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (EOFError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path} is damaged, or holds more than tensors") from error
    return {name: lazy(tensor) for name, tensor in state.items()}
