"""A checkpoint's tensors by name, with a record of those that a reader has used."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._base._arrays import widen_bfloat16
from .._blueprint import Array, LazyTensor, Linear, Norm, Tensor

FLOAT32 = np.dtype(np.float32)

# Checkpoints differ in whether their names start with these.
_WRAPPERS = re.compile(r"^((model|transformer|language_model)\.)+")
# Masks, tables and counters that transformers also makes afresh or drops, and Gemma's eyes.
_HARMLESS = re.compile(
    r".*(rotary_emb\.inv_freq|\.attn\.(masked_)?bias|embed_positions\.weights|coder\.version)"
    r"|decoder\.block\.0\.layer\.1\.EncDecAttention\.relative_attention_bias\.weight"
    r"|(vision_tower|multi_modal_projector)\..*"
)


def plain_name(name: str) -> str:
    return _WRAPPERS.sub("", name)


def floats(tensor: Tensor) -> Array:
    return widen_bfloat16(np.asarray(tensor)).astype(FLOAT32, copy=False)


def scaled(tensor: Tensor, scale: float) -> LazyTensor:
    return LazyTensor(tensor.shape, FLOAT32, lambda: floats(tensor) * np.float32(scale))


def rows_of(tensor: LazyTensor, begin: int, end: int) -> LazyTensor:
    shape = (min(end, tensor.shape[0]) - begin, *tensor.shape[1:])
    return LazyTensor(shape, tensor.dtype, lambda: tensor.read()[begin:end])


Change = Callable[[LazyTensor], LazyTensor]


class Tensors:
    """The attribute `on_read` hears of each tensor that is read, for a progress bar.

    Attributes:
        replacements: An adapter's tensors, each for one name and for none that is tied to it.
        changes: What an adapter then does to the weights that it names, as outputs by inputs.
    """

    def __init__(self, name: str, stored: dict[str, LazyTensor]) -> None:
        self._name = name
        self._stored: dict[str, LazyTensor] = {}
        self._used: set[str] = set()
        self.replacements: dict[str, LazyTensor] = {}
        self.changes: dict[str, Change] = {}
        self.on_read: Callable[[str, int], object] = lambda name, size: None
        self.update(stored)

    def update(self, stored: dict[str, LazyTensor]) -> None:
        def read(name: str, tensor: LazyTensor) -> Array:
            self.on_read(name, _size_of(tensor))
            return tensor.read()

        for name, tensor in stored.items():
            watched = LazyTensor(tensor.shape, tensor.dtype, partial(read, name, tensor))
            self._stored[plain_name(name)] = watched

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def matrix_bytes(self) -> int:
        used = [self._stored[name] for name in self._used & self._stored.keys()]
        return sum(_size_of(tensor) for tensor in set(used) if len(tensor.shape) > 1)

    def get(self, name: str, *tied_names: str, is_transposed: bool = False) -> LazyTensor:
        """A checkpoint may store tied weights under any of their names, or under several."""
        self._used.update([name, *tied_names])
        tensor = next((self._stored[each] for each in (name, *tied_names) if each in self), None)
        tensor = self.replacements.get(name, tensor)
        if tensor is None:
            raise ValueError(f"{self._name} cannot generate: it has no weights for {name}")
        if tensor.dtype == object:
            raise ValueError(f"sbs_fast cannot read {name} of {self._name}, which is quantised")
        if is_transposed:
            tensor = LazyTensor(tensor.shape[::-1], tensor.dtype, partial(_transposed, tensor))
        return self.changes[name](tensor) if name in self.changes else tensor

    def vector(self, name: str) -> Array:
        return floats(self.get(name))

    def linear(self, *modules: str, bias: bool = False, is_transposed: bool = False) -> Linear:
        """One matmul that gives the outputs of all the modules side by side."""
        parts = [self.get(f"{each}.weight", is_transposed=is_transposed) for each in modules]
        if len({each.dtype for each in parts}) > 1:  # as where an adapter has changed only some
            parts = [scaled(each, 1) for each in parts]
        weight, *others = parts
        if others:
            shape = (sum(each.shape[0] for each in parts), *weight.shape[1:])
            weight = LazyTensor(
                shape, weight.dtype, lambda: np.concatenate([*map(np.asarray, parts)])
            )
        if not bias:
            return Linear(weight)
        biases = [
            # Whisper's keys have none, since the softmax would cancel it.
            np.zeros(part.shape[0], FLOAT32)
            if module.endswith("k_proj") and f"{module}.bias" not in self
            else self.vector(f"{module}.bias")
            for module, part in zip(modules, parts, strict=True)
        ]
        return Linear(weight, np.concatenate(biases))

    def table_and_output(self, table: str, may_be_tied: bool) -> tuple[LazyTensor, Linear]:
        """Return a decoder's embeddings and its last layer."""
        names = [table, "lm_head.weight"]
        first, second = (self.get(name, *names * may_be_tied) for name in names)
        return first, Linear(second)

    def gated(self, gate: str, up: str, bias: bool = False) -> tuple[Linear, Linear]:
        """Two linear layers that one matmul will hold."""
        linears = self.linear(gate, bias=bias), self.linear(up, bias=bias)
        if linears[0].weight.dtype != linears[1].weight.dtype:
            for each in linears:
                each.weight = scaled(each.weight, 1)
        return linears

    def layer_norm(self, module: str, epsilon: float = 1e-5) -> Norm:
        return Norm(self.vector(f"{module}.weight"), epsilon, self.vector(f"{module}.bias"))

    def rms_norm(self, module: str, epsilon: float, added: float = 0) -> Norm:
        return Norm(self.vector(f"{module}.weight") + np.float32(added), epsilon)

    def refuse_the_rest(self) -> None:
        left = {*self._stored, *self.replacements, *self.changes} - self._used
        if unknown := sorted(name for name in left if not _HARMLESS.fullmatch(name)):
            others = f" and {len(unknown) - 3} more" if len(unknown) > 3 else ""
            raise ValueError(
                f"sbs_fast cannot load {self._name}: it has no use for the tensors "
                f"{', '.join(unknown[:3])}{others}"
            )


def embedding(table: LazyTensor, output: Linear, scale: float = 1) -> dict[str, Any]:
    """Return a stack's fields for this table. Only the tensors say whether it is tied."""
    if _are_equal(table, output.weight):
        return {"tied_scales": np.full(table.shape[1], scale, FLOAT32)}
    return {"tokens": table if scale == 1 else scaled(table, scale)}


def _are_equal(first: Tensor, second: Tensor) -> bool:
    if first is second or (first.shape, first.dtype) != (second.shape, second.dtype):
        return first is second
    return np.array_equal(np.asarray(first).view(np.uint8), np.asarray(second).view(np.uint8))


def _transposed(tensor: LazyTensor) -> Array:
    return tensor.read().T


def _size_of(tensor: LazyTensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize
