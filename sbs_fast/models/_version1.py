"""Version 1 of the folder, whose weights lie in an ONNX graph.

Only our exporter wrote those graphs, so they need no interpreter. The norms, matmuls and
activations come in the order of the blocks, and every other node is the arithmetic of int8.
"""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ._blueprint import (
    Array,
    Attention,
    Blueprint,
    Convolution,
    FeedForward,
    Linear,
    Manifest,
    Norm,
    Stack,
)
from ._onnx_graph import Node, stages_of
from ._precision import narrow

GRAPH, WEIGHTS, TABLES = "model.onnx", "model.onnx.data", "tables.npz"

# In int8 a ReLU is a saturation, but a Relu node still guards its scale.
_ACTIVATIONS = {"Relu": "relu", "QuickGelu": "silu", "Gelu": "gelu", "FastGelu": "gelu_tanh"}


class _StageEnd:
    """An attention follows, or the stack has ended."""


def read(manifest: Manifest, files: dict[str, Array]) -> Blueprint:
    parts = _Parts(stages_of(files[GRAPH], files[WEIGHTS]))
    with np.load(io.BytesIO(files[TABLES].data)) as archive:
        tables = dict(archive)
    has_encoder = "encoder" in manifest.attentions
    if not manifest.features:
        tables.setdefault("encoder_tokens", tables["decoder_tokens"])
    stacks = [
        _stack(name, parts, manifest, tables) for name in ["decoder", "encoder"][: 1 + has_encoder]
    ]
    if parts.left:
        raise ValueError("the graph has more layers than the manifest")
    narrow(blueprint := Blueprint(manifest, *stacks))
    return blueprint


class _Parts:
    def __init__(self, stages: Iterable[list[Node]]) -> None:
        self.left = deque(part for nodes in stages for part in _parts_of(nodes))

    def take(self, kind: type) -> Any:
        if (part := self.take_if(kind)) is None:
            raise ValueError(f"the graph lacks a {kind.__name__}")
        return part

    def take_if(self, kind: type) -> Any:
        return self.left.popleft() if isinstance(self.left[0], kind) else None


def _parts_of(nodes: list[Node]) -> Iterator[Any]:
    linears: dict[str, Linear] = {}  # by their output
    input_scale = None
    for node in nodes:
        kind = node.kind
        constants: list[Any] = [*node.inputs[1:], None]
        has_constant = isinstance(constants[0], np.ndarray)
        if kind.endswith("LayerNormalization"):
            yield Norm(constants[0], node.real("epsilon"), constants[1])
        elif kind in ("MatMul", "MatMulIntegerToFloat"):
            scales = None if kind == "MatMul" else constants[2]
            linears[node.output] = Linear(constants[0].T, scales=scales, input_scale=input_scale)
            input_scale = None
            yield linears[node.output]
        elif kind in _ACTIVATIONS:
            yield _ACTIVATIONS[kind]
        elif kind == "Conv":
            yield Convolution.of(constants[0], constants[1], *node.integers("strides"))
        elif kind == "Mul" and has_constant and constants[0].ndim == 1:
            input_scale = constants[0]
        elif kind == "Add" and has_constant and constants[0].ndim == 1:
            linears[node.inputs[0]].bias = constants[0]
        elif kind == "Add" and has_constant:
            yield constants[0]  # the positions that follow convolutions
    yield _StageEnd()


def _stack(name: str, parts: _Parts, manifest: Manifest, tables: dict[str, Array]) -> Stack:
    norms_follow = manifest.architecture in ("bart", "marian")
    convolutions = []
    while convolution := parts.take_if(Convolution):
        convolutions.append(convolution)
        parts.take(str)
    positions = parts.take(np.ndarray) if convolutions else tables.get(f"{name}_positions")
    first_norm = parts.take_if(Norm) if norms_follow else None

    def attention(reads_source: bool) -> Attention:
        before = None if norms_follow else parts.take(Norm)
        first, query_norm, key_norm = parts.take(Linear), parts.take_if(Norm), parts.take_if(Norm)
        parts.take(_StageEnd)
        last, frequencies = (
            parts.take(Linear),
            None if reads_source else tables.get(f"{name}_frequencies"),
        )
        return Attention(
            before or parts.take(Norm), first, last, reads_source, query_norm, key_norm, frequencies
        )

    def feed_forward() -> FeedForward:
        before = None if norms_follow else parts.take(Norm)
        first, up = parts.take(Linear), parts.take_if(Linear)
        activation, last = parts.take(str), parts.take(Linear)
        return FeedForward(before or parts.take(Norm), first, last, activation, up)

    blocks: list[Attention | FeedForward] = []
    for _ in manifest.attentions[name].scales:
        blocks.append(attention(reads_source=False))
        if name == "decoder" and "cross" in manifest.attentions:
            blocks.append(attention(reads_source=True))
        blocks.append(feed_forward())
    last_norm, output = parts.take_if(Norm), parts.take(Linear)
    parts.take(_StageEnd)
    return Stack(
        blocks,
        output,
        first_norm,
        last_norm,
        norms_follow,
        tokens=tables.get(f"{name}_tokens"),
        convolutions=convolutions,
        positions=positions,
        position_bias=tables.get(f"{name}_bias"),
    )
