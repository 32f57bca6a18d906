"""The two kinds of cache that exported graphs need."""

from functools import partial
from itertools import chain

import numpy as np

from ..._base._arrays import Ints
from ..._search._cached_step import Moves, parents_of
from .._rows import RowBuffer, grouped
from ._session_graph import Array, Graph


class InPlaceCache:
    """For graphs that write a row's new position after the ones that its mask counts."""

    def __init__(self, graph: Graph, prompts: list[list[Array]]) -> None:
        """Take the cache of each prompt on its own."""
        self._graph = graph
        self._lengths = _lengths(prompts)
        self._groups = grouped((tensor.shape, tensor.dtype) for tensor in prompts[0])
        self._buffers = [
            RowBuffer(
                [np.concatenate([prompt[member] for member in group]) for prompt in prompts],
                partial(graph.allocate, dtype=prompts[0][group[0]].dtype),
            )
            for group in self._groups
        ]
        self._bound_extents: list[tuple[int, tuple[int, ...]]] = []

    def extend(self, input_indices: Ints, moves: Moves, depth: int, last: Ints) -> Array:
        """Follow the moves, and return the logits after each row's `last` token."""
        for buffer in self._buffers:
            buffer.follow(input_indices, moves, depth - 1, depth)
        views = [buffer.array[:, : len(last)] for buffer in self._buffers]
        extents = [(view.ctypes.data, view.shape) for view in views]
        if extents != self._bound_extents:
            self._bound_extents = []  # in case this is interrupted
            tensors = dict(zip(chain(*self._groups), chain(*views), strict=True))
            self._binding = self._graph.bind([tensors[index] for index in sorted(tensors)])
            self._bound_extents = extents
        lengths = self._lengths[input_indices] + depth
        mask = np.arange(lengths.max()) < lengths[:, None]
        return self._graph.run_in_place(last[:, None], mask, self._binding)


class ConcatenatedCache:
    """For graphs that return a longer copy of the cache. Prompts are padded on the left."""

    def __init__(self, graph: Graph, prompts: list[list[Array]]) -> None:
        self._graph = graph
        lengths = _lengths(prompts)
        self._width = lengths.max()
        self._padding = self._width - lengths
        self._prompts = [
            np.concatenate(
                [
                    np.pad(tensor, [(0, 0), (0, 0), (padding, 0), (0, 0)])
                    for tensor, padding in zip(tensors, self._padding, strict=True)
                ]
            )
            for tensors in zip(*prompts, strict=True)
        ]
        self._cache = self._prompts

    def extend(self, input_indices: Ints, moves: Moves, depth: int, last: Ints) -> Array:
        rows = len(last)
        if depth == 1:
            cache = [tensor[input_indices] for tensor in self._prompts]
        elif rows > len(self._cache[0]):
            parents = parents_of(moves, rows)
            cache = [tensor[parents] for tensor in self._cache]
        else:
            pairs = list(zip(moves[0].tolist(), moves[1].tolist(), strict=True))
            for tensor in self._cache:
                for source, target in pairs:
                    tensor[target] = tensor[source]
            cache = [tensor[:rows] for tensor in self._cache]
        mask = np.arange(self._width + depth) >= self._padding[input_indices, None]
        logits, self._cache = self._graph.run(last[:, None], mask, cache)
        return logits


def _lengths(prompts: list[list[Array]]) -> Ints:
    return np.array([prompt[0].shape[2] for prompt in prompts])
