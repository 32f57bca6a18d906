"""Exports a transformers checkpoint to a folder that `models.load` opens with NumPy alone."""

from ._export import Report, export

__all__ = ["Report", "export"]
