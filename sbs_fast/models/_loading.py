"""Reaches the checkpoint readers, which an exported folder must be able to do without."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._checkpoints import Checkpoint


def open_checkpoint(name: str | os.PathLike[str], threads: int, progress: bool) -> "Checkpoint":
    path = Path(name)
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file; give the folder that holds it")
    may_be_on_hub = isinstance(name, str) and name[:1] not in "./~" and name.count("/") < 2
    if not path.is_dir() and not may_be_on_hub:
        raise FileNotFoundError(f"there is no folder {path}")
    if path.is_dir() and not any(path.glob("*config.json")):
        raise ValueError(
            f"{path} is no model: it has neither a checkpoint's config.json nor the model.json "
            "that `python -m sbs_fast export` writes"
        )
    try:
        from ._checkpoints import Checkpoint
    except ModuleNotFoundError as error:
        if not path.is_dir():
            error.add_note(f"There is no folder {name}, so it was taken for a name on the hub.")
        raise
    return Checkpoint(os.fspath(name), threads, progress)
