"""Sends a model's large float32 products to oneDNN on the CPUs where that is faster."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Below these, converting the input and watching every call cost more than they save.
_MIN_TOKENS = 8
_MIN_WEIGHTS = 2**17
_MIN_MULTIPLICATIONS = 2**22


def fast_linear(model: Any, tokens: int) -> AbstractContextManager[Any]:
    """Return a context for a forward pass over that many tokens. It affects this thread only."""
    is_worthwhile = (
        tokens >= _MIN_TOKENS
        and _onednn_is_faster()
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
        and (model.device.type, model.dtype) == ("cpu", torch.float32)
    )
    return _OneDnnLinear() if is_worthwhile else nullcontext()


@cache
def _onednn_is_faster() -> bool:
    """torch multiplies with MKL, which takes about twice as long on an AMD CPU with AVX-512."""
    return (
        torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    )


class _OneDnnLinear(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and _suits_onednn(*args):
            rows = args[0].reshape(-1, args[0].shape[-1]).to_mkldnn()
            return func(rows, *args[1:]).to_dense().view(*args[0].shape[:-1], -1)
        return func(*args, **(kwargs or {}))


def _suits_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    return (
        all(map(_is_plain, (rows, weight) if bias is None else (rows, weight, bias)))
        and weight.ndim == 2
        and weight.numel() >= _MIN_WEIGHTS
        and rows.numel() * weight.shape[0] >= _MIN_MULTIPLICATIONS
        and weight.is_contiguous()
        and (bias is None or bias.shape == weight.shape[:1])
    )


def _is_plain(tensor: Tensor) -> bool:
    return (
        type(tensor) in (Tensor, torch.nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.layout is torch.strided
        and tensor.is_cpu
    )
