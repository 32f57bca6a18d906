"""Adds the operators of a transformer to an ONNX graph, with products in float32 or int8."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ._blueprint import Activation, Linear, Norm

Operand: TypeAlias = ir.Value | NDArray[Any] | None

_MICROSOFT = "com.microsoft"


class _Quantized(NamedTuple):
    """Stands for `(levels - zero) * scales`."""

    levels: ir.Value
    scales: ir.Value
    zero: NDArray[np.uint8]


class Operators:
    """The nodes of one graph. Values are matrices with a row for each token."""

    def __init__(self, names: Iterator[str], int8: bool) -> None:
        self._names = names
        self._int8 = int8
        self._nodes: list[ir.Node] = []
        self._constants: list[ir.Value] = []
        self._zero_points: ir.Value | None = None

    def __call__(self, kind: str, *inputs: Operand, domain: str = "", **options: Any) -> ir.Value:
        return self.several(1, kind, *inputs, domain=domain, **options)[0]

    def several(
        self, count: int, kind: str, *inputs: Operand, domain: str = "", **options: Any
    ) -> Sequence[ir.Value]:
        outputs = [ir.val(next(self._names)) for _ in range(count)]
        values = [self._constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        name = next(self._names)
        self._nodes.append(
            ir.node(kind, values, options, domain=domain, outputs=outputs, name=name)
        )
        return outputs

    def graph(self, *outputs: ir.Value) -> ir.Graph:
        for output in outputs:
            output.dtype, output.shape = ir.DataType.FLOAT, ir.Shape([None, None])
        name = next(self._names)
        return ir.Graph([], outputs, nodes=self._nodes, initializers=self._constants, name=name)

    def branch(self, test: ir.Value, then: ir.Graph, otherwise: ir.Graph) -> Sequence[ir.Value]:
        return self.several(len(then.outputs), "If", test, then_branch=then, else_branch=otherwise)

    def own(self, x: ir.Value) -> ir.Value:
        """A graph can return only what one of its nodes makes."""
        return x if x.producer() else self("Identity", x)

    def add(self, x: ir.Value, other: Operand) -> ir.Value:
        return x if other is None else self("Add", x, other)

    def norm(self, x: ir.Value, norm: Norm | None) -> ir.Value:
        if norm is None:
            return x
        if norm.bias is None:
            return self("SimplifiedLayerNormalization", x, norm.gain, epsilon=norm.epsilon, axis=-1)
        return self("LayerNormalization", x, norm.gain, norm.bias, epsilon=norm.epsilon)

    def activate(self, x: ir.Value, kind: Activation) -> ir.Value:
        if kind == "relu":
            return self("Relu", x)
        if kind == "silu":
            return self("QuickGelu", x, alpha=1.0, domain=_MICROSOFT)
        return self("Gelu" if kind == "gelu" else "FastGelu", x, domain=_MICROSOFT)

    def products(
        self, x: ir.Value, *linears: Linear, of_positive_part: bool = False
    ) -> list[ir.Value]:
        """Apply linear layers that have one input scale to x, or to its ReLU."""
        if linears[0].input_scale is not None:
            x = self("Mul", x, linears[0].input_scale)
        if self._int8:
            quantized = self._quantize(x, of_positive_part)
            outputs = [self._int8_product(quantized, linear) for linear in linears]
        else:
            x = self.activate(x, "relu") if of_positive_part else x
            outputs = [self("MatMul", x, linear.weight.T) for linear in linears]
        # MatMulIntegerToFloat's own bias is wrong with a scale for each row.
        return [self.add(y, linear.bias) for y, linear in zip(outputs, linears, strict=True)]

    def _quantize(self, x: ir.Value, of_positive_part: bool) -> _Quantized:
        """Each row has its own scale, so that it cannot change another.

        A row of zeros becomes arbitrary bytes, which its scale of 0 turns into zeros again.
        """
        # Under a zero point of 0 the negative values saturate, which is a ReLU.
        zero, steps = (0, 255) if of_positive_part else (128, 127)
        peaks = self(
            "ReduceMax", x if of_positive_part else self("Abs", x), np.array([1]), keepdims=0
        )
        peaks = self("Relu", peaks) if of_positive_part else peaks
        scales = self("Mul", peaks, np.array(1 / steps, np.float32))
        if zero and self._zero_points is None:
            middle = ir.tensor(np.array([zero], np.uint8))
            self._zero_points = self("ConstantOfShape", self("Shape", scales), value=middle)
        levels = self("QuantizeLinear", x, scales, self._zero_points if zero else None, axis=0)
        return _Quantized(
            levels, self("Unsqueeze", scales, np.array([1])), np.array(zero, np.uint8)
        )

    def _int8_product(self, x: _Quantized, linear: Linear) -> ir.Value:
        scales = np.maximum(np.abs(linear.weight).max(axis=1) / 127, np.float32(1e-30))
        weights = np.rint(linear.weight / scales[:, None]).astype(np.int8).T
        inputs = x.levels, weights, x.scales, scales, x.zero, np.array(0, np.int8)
        return self("MatMulIntegerToFloat", *inputs, domain=_MICROSOFT)

    def _constant(self, values: NDArray[Any]) -> ir.Value:
        name = next(self._names)
        self._constants.append(ir.val(name, const_value=ir.tensor(values, name=name)))
        return self._constants[-1]
