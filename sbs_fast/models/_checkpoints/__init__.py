"""Reads a transformers checkpoint into a blueprint, without torch, and runs none of its code."""

import logging

from ..._base._versions import require

# Its advice that no model can be used without torch does not hold here.
logging.getLogger("transformers").addFilter(lambda record: "PyTorch was not" not in str(record.msg))

try:
    require("transformers")
    from ._checkpoint import Checkpoint
    from ._companions import generation_settings
except ModuleNotFoundError as error:
    message = f"reading a checkpoint needs {error.name}; install sbs_fast with its export extra"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["Checkpoint", "generation_settings"]
