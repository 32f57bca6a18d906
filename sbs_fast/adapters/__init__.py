"""Steps for model engines, and grammars. Each loads on first use, and needs its extra."""

from .._base import _submodules

__getattr__ = _submodules.submodules(
    __name__, "llguidance", "onnxruntime", "transformers", "xgrammar"
)
