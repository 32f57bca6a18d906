"""Reads the few fields of an ONNX file that a version 1 folder uses, by onnx.proto's numbers."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ._blueprint import Array

_DTYPES = {1: "<f4", 2: "u1", 3: "i1", 7: "<i8"}

Message = defaultdict[int, list[Any]]  # by field number


class Node(NamedTuple):
    """Each of its `inputs` is a constant's values, or else the name of another node's output."""

    kind: str
    inputs: list[Any]
    output: str
    attributes: dict[str, Message]

    def real(self, name: str) -> float:
        return float(struct.unpack("<f", self.attributes[name][2][0])[0])

    def integers(self, name: str) -> list[int]:
        return self.attributes[name][8]


def stages_of(model: Array, external_data: Array) -> Iterator[list[Node]]:
    """Yield the nodes of each graph at the ends of the tree of `If` nodes, in order."""
    return _stages(_message(_message(model.data)[7][0]), external_data)


def _stages(graph: Message, external_data: Array) -> Iterator[list[Node]]:
    constants = dict(_tensor(_message(each), external_data) for each in graph[5])
    nodes = [_node(_message(each), constants) for each in graph[1]]
    if nodes[-1].kind != "If":
        yield nodes
        return
    for branch in "then_branch", "else_branch":
        yield from _stages(_message(nodes[-1].attributes[branch][6][0]), external_data)


def _node(fields: Message, constants: dict[str, Array]) -> Node:
    inputs = [constants.get(name, name) for name in map(_text, fields[1])]
    attributes = {_text(each[1][0]): each for each in map(_message, fields[5])}
    return Node(_text(fields[4][0]), inputs, _text(fields[2][0]), attributes)


def _tensor(fields: Message, external_data: Array) -> tuple[str, Array]:
    shape, dtype = fields[1], np.dtype(_DTYPES[fields[2][0]])
    where = {_text(each[1][0]): _text(each[2][0]) for each in map(_message, fields[13])}
    data = external_data[int(where.get("offset", 0)) :].data if where else fields[9][0]
    return _text(fields[8][0]), np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)


def _text(data: memoryview) -> str:
    return str(data, "utf-8")


def _message(data: memoryview) -> Message:
    """Split a protobuf message into its integers and its runs of bytes."""
    fields: Message = defaultdict(list)
    place = 0
    while place < len(data):
        key, place = _varint(data, place)
        number, wire_type = divmod(key, 8)
        value, place = (4, place) if wire_type == 5 else _varint(data, place)
        if wire_type == 0:
            fields[number].append(value)
        else:
            fields[number].append(data[place : place + value])
            place += value
    return fields


def _varint(data: memoryview, place: int) -> tuple[int, int]:
    value = shift = 0
    while data[place] >= 128:
        value |= (data[place] - 128) << shift
        place, shift = place + 1, shift + 7
    return value | data[place] << shift, place + 1
