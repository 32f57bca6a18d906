"""Saves and opens the .npz files that docs/formats.md describes."""

import contextlib
import hashlib
import io
import os
import secrets
import stat
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _checks

AnyPath: TypeAlias = str | os.PathLike[str]
Arrays: TypeAlias = dict[str, NDArray[Any]]
Loaded = TypeVar("Loaded")

_LABELS = "kind.npy", "version.npy"


def save(path: AnyPath, kind: str, version: int, arrays: dict[str, Any]) -> None:
    """Replace the file in one step, so that a crash leaves either the old one or the new."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb", opener=partial(_create_like, target)) as file:
            np.savez(file, kind=kind, version=version, sha256=_digest_of(arrays), **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def load(path: AnyPath, kind: str, version: int, build: Callable[[Arrays], Loaded]) -> Loaded:
    """Return what `build` makes of the arrays. It raises if they are missing or do not fit."""
    with Path(path).open("rb") as file:
        with _reading(path, kind):
            archive = zipfile.ZipFile(file)
            found_kind, found_version = (_read(archive, name).item() for name in _LABELS)
            is_newer = found_version > version
        if found_kind != kind:
            raise ValueError(f"{path} holds a {found_kind}, not a {kind}")
        if is_newer:
            raise ValueError(
                f"{path} is from a newer sbs_fast: its format is {found_version}, and this release "
                f"reads up to {version}; upgrade sbs_fast"
            )
        size = sum(member.file_size for member in archive.infolist())
        _checks.check_memory(f"opening {path}", 2 * size)  # the core takes a copy
        with _reading(path, kind):
            names = set(archive.namelist()).difference(_LABELS)
            arrays = {name.removesuffix(".npy"): _read(archive, name) for name in names}
    with blaming(path, kind):
        # Earlier releases wrote no digest, so `build` checks the arrays all the same.
        if "sha256" in arrays and arrays.pop("sha256").item() != _digest_of(arrays):
            raise ValueError("the arrays are not those that were saved")
        return build(arrays)


@contextlib.contextmanager
def blaming(path: AnyPath, kind: str) -> Iterator[None]:
    """Put down to the file what goes wrong while its arrays are used."""
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise _damaged(path, kind) from error


def _create_like(old: Path, path: str, flags: int) -> int:
    """Create a file with the permissions of the one that it is to replace, if there is one."""
    if not old.exists():
        return os.open(path, flags, 0o666)
    descriptor = os.open(path, flags, 0o600)
    _copy_permissions(old, Path(path))
    return descriptor


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the owner, group and mode of `old`, as far as this user may."""
    status = old.stat()
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(new, owner, group)
    lost_rights = 0 if new.stat().st_gid == status.st_gid else stat.S_IRWXG
    with contextlib.suppress(OSError):  # some file systems have no modes
        new.chmod(stat.S_IMODE(status.st_mode) & ~lost_rights)


def _digest_of(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.asarray(arrays[name], order="C")
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _damaged(path: AnyPath, kind: str) -> ValueError:
    return ValueError(f"{path} is damaged, or is not a {kind} that sbs_fast saved")


@contextlib.contextmanager
def _reading(path: AnyPath, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # what zipfile raises depends on which byte was hit
        raise _damaged(path, kind) from error


def _read(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    # np.load alone would trust a member's header before its checksum had been tested.
    array: NDArray[Any] = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    return array
