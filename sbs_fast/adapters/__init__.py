"""Steps for model engines, and grammars. Each loads on first use, and needs its extra."""

from .. import _lazy

__getattr__ = _lazy.submodules(__name__, "llguidance", "onnxruntime", "transformers", "xgrammar")
