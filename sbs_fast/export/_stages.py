"""Writes a blueprint as one ONNX graph of stages, each from one attention to the next.

A tree of `If` nodes picks the stage, so that all of them share one session and its threads.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np
import onnx_ir as ir

from ..models._folder import PROBE_WIDTH, AttentionShape
from ._blueprint import Attention, Blueprint, Convolutions, FeedForward, Linear, Stack
from ._operators import Operators

_OPSETS = {"": 20, "com.microsoft": 1}
_IR_VERSION = 9


def build_graph(blueprint: Blueprint) -> ir.Model:
    float32, names = ir.DataType.FLOAT, map("v{}".format, count())
    stage = ir.val("stage", ir.DataType.INT64, [])
    hidden, attended = (ir.val(name, float32, [None, None]) for name in ("hidden", "attended"))
    manifest = blueprint.manifest

    def operators() -> Operators:
        return Operators(names, manifest.int8)

    def stages(stack: Stack, shape: AttentionShape) -> Iterator[ir.Graph]:
        ops = operators()
        x = _convolve(ops, hidden, stack.convolutions) if stack.convolutions else hidden
        x = ops.norm(x, stack.first_norm)
        for block in stack.blocks:
            branch = x if stack.norms_follow else ops.norm(x, block.norm)
            if isinstance(block, Attention):
                yield ops.graph(ops.own(x), _project(ops, branch, block, shape))
                ops, x = operators(), hidden
                [added] = ops.products(attended, block.last)
            else:
                added = _feed_forward(ops, branch, block)
            x = ops.norm(ops.add(x, added), block.norm if stack.norms_follow else None)
        yield ops.graph(x, *ops.products(ops.norm(x, stack.last_norm), stack.output))

    def choose(graphs: list[ir.Graph], first: int) -> ir.Graph:
        if len(graphs) == 1:
            return graphs[0]
        ops, half = operators(), len(graphs) // 2
        branches = choose(graphs[:half], first), choose(graphs[half:], first + half)
        return ops.graph(*ops.branch(ops("Less", stage, np.array(first + half)), *branches))

    graphs = list(stages(blueprint.decoder, manifest.attentions["decoder"]))
    if blueprint.encoder:
        graphs += stages(blueprint.encoder, manifest.attentions["encoder"])
    graph = choose(graphs, 0)
    graph.inputs.extend([stage, hidden, attended])
    graph.outputs[0].name, graph.outputs[1].name = "next_hidden", "projected"
    return _model(graph)


def build_probe() -> ir.Model:
    """The sum of each row, by a product whose pairs of terms overflow 16 bits."""
    rows = ir.val("rows", ir.DataType.FLOAT, [None, PROBE_WIDTH])
    ops = Operators(map("v{}".format, count()), int8=True)
    graph = ops.graph(
        *ops.products(rows, Linear(np.ones((PROBE_WIDTH,) * 2, np.float32), None, None))
    )
    graph.inputs.append(rows)
    return _model(graph)


def _model(graph: ir.Graph) -> ir.Model:
    graph.opset_imports.update(_OPSETS)
    return ir.Model(graph, ir_version=_IR_VERSION, producer_name="sbs_fast")


def _convolve(ops: Operators, features: ir.Value, parts: Convolutions) -> ir.Value:
    x = ops("Unsqueeze", features, np.array([0]))
    for kernel, bias, stride in zip(parts.kernels, parts.biases, parts.strides, strict=True):
        x = ops.activate(ops("Conv", x, kernel, bias, pads=[1, 1], strides=[stride]), "gelu")
    return ops.add(ops("Transpose", ops("Squeeze", x, np.array([0]))), parts.positions)


def _project(ops: Operators, x: ir.Value, block: Attention, shape: AttentionShape) -> ir.Value:
    [projected] = ops.products(x, block.first)
    if block.head_norms is None:
        return projected
    heads = ops("Reshape", projected, np.array([0, -1, shape.head_size]))
    counts = np.array([shape.query_heads, shape.key_heads, shape.key_heads])
    queries, keys, values = ops.several(3, "Split", heads, counts, axis=1)
    normed = map(ops.norm, (queries, keys), block.head_norms)
    return ops("Flatten", ops("Concat", *normed, values, axis=1))


def _feed_forward(ops: Operators, x: ir.Value, block: FeedForward) -> ir.Value:
    if block.up is None:
        [inner] = ops.products(x, block.first)
        if block.activation == "relu":
            return ops.products(inner, block.last, of_positive_part=True)[0]
        inner = ops.activate(inner, block.activation)
    else:
        gate, up = ops.products(x, block.first, block.up)
        inner = ops("Mul", ops.activate(gate, block.activation), up)
    return ops.products(inner, block.last)[0]
