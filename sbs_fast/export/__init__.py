"""Exports a transformers checkpoint to a folder that `models.load` opens."""

from .._base._versions import require

try:
    require("torch", "transformers")
    from ._export import Report, export
except ModuleNotFoundError as error:
    message = f"exporting needs {error.name}; install sbs_fast with its export extra"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["Report", "export"]
