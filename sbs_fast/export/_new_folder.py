"""Makes a folder that appears whole or not at all."""

import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_folder(out: Path, last: str) -> Iterator[Path]:
    """Give a draft to fill, which then becomes `out`. Nothing stays after an error or SIGTERM.

    An empty folder that is there already may be a mount point, which cannot be replaced. It gets
    the draft's files, and the one named `last` marks it as whole.
    """
    exists = out.exists()
    if exists and (not out.is_dir() or (first := next(out.iterdir(), None))):
        holding = f" and holds {first.name}" if out.is_dir() and first else ""
        raise FileExistsError(f"{out} exists{holding}; remove it, or export to another folder")
    home = next(filter(Path.exists, [out, *out.parents]))
    with (
        _unwinding_at_sigterm(),
        tempfile.TemporaryDirectory(prefix=".draft-", dir=home) as scratch,
    ):
        draft = Path(scratch, "model")
        draft.mkdir()
        yield draft
        paths = sorted(draft.iterdir(), key=lambda path: path.name == last)
        for path in filter(Path.is_file, paths):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        if exists:
            _move_all(paths, out)
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(out)


def _move_all(paths: list[Path], folder: Path) -> None:
    try:
        for path in paths:
            path.rename(folder / path.name)
    except BaseException:
        for path in paths:
            if not path.exists():
                (folder / path.name).rename(path)
        raise


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_at_sigterm() -> Iterator[None]:
    """Let cleanups run before SIGTERM ends the process, unless the program handles it itself."""

    def unwind(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        # A library may have swallowed the exception, but the ignored signal still shows it.
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN:
            signal.raise_signal(signal.SIGTERM)
