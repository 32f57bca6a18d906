"""Version 2 of the folder: a blueprint's stacks as JSON, in which tensors go by name."""

import dataclasses
from typing import Any

import numpy as np

from ._blueprint import Attention, Convolution, FeedForward, LazyTensor, Linear, Norm, Stack, Tensor

# These names, and those of the classes' fields, are part of the stored format.
_PARTS: dict[str, Any] = {
    "stack": Stack,
    "attention": Attention,
    "feed_forward": FeedForward,
    "convolution": Convolution,
    "linear": Linear,
    "norm": Norm,
}
_KINDS = {part: kind for kind, part in _PARTS.items()}


def describe(part: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """Return a part as JSON, and add its tensors. One that is there already is not added again."""
    if isinstance(part, np.ndarray | LazyTensor):
        name = next((name for name, other in tensors.items() if _are_equal(part, other)), path)
        tensors.setdefault(name, part)
        return {"tensor": name}
    if isinstance(part, list):
        return [describe(each, f"{path}.{index}", tensors) for index, each in enumerate(part)]
    if type(part) not in _KINDS:
        return part
    fields = {name: value for name, value in vars(part).items() if value is not None}
    return {"kind": _KINDS[type(part)]} | {
        name: describe(value, f"{path}.{name}", tensors) for name, value in fields.items()
    }


def rebuild(described: Any, tensors: dict[str, LazyTensor]) -> Any:
    if isinstance(described, list):
        return [rebuild(each, tensors) for each in described]
    if not isinstance(described, dict):
        return described
    if "tensor" in described:
        return tensors[described["tensor"]]
    fields = dict(described)
    part = _PARTS[fields.pop("kind")]
    if unknown := fields.keys() - {each.name for each in dataclasses.fields(part)}:
        raise NotImplementedError(", ".join(sorted(unknown)))
    return part(**{name: rebuild(value, tensors) for name, value in fields.items()})


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if isinstance(first, LazyTensor) or isinstance(second, LazyTensor):
        return first is second
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    return first[:1].tobytes() == second[:1].tobytes() and first.tobytes() == second.tobytes()
