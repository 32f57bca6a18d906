"""Text in, text out; docs/text.md is the manual."""

try:
    from ._model import TextModel
    from ._results import Choice, Generation
    from ._stream import Stream
except ModuleNotFoundError as error:
    message = f"TextModel needs {error.name}; install sbs_fast with its text extra"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["Choice", "Generation", "Stream", "TextModel"]
