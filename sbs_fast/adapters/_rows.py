"""Keeps keys and values in the rows that a search puts its prefixes in, for any array library."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from .._base._arrays import Ints
from .._search._cached_step import Moves

NO_MOVES: Moves = (np.empty(0, np.int64), np.empty(0, np.int64))

_FIRST_ROOM = 16  # generated positions


def grouped(kinds: Iterable[Hashable]) -> list[list[int]]:
    """Return the positions of each distinct kind."""
    groups: dict[Hashable, list[int]] = {}
    for position, kind in enumerate(kinds):
        groups.setdefault(kind, []).append(position)
    return list(groups.values())


class RowBuffer:
    """Cache tensors of one shape, stacked so that one copy moves a row in every layer.

    Attributes:
        array: Shape (tensors, rows, heads, positions, head size), with rows and positions to
            spare. A row holds its input's prompt and then what it has generated.
    """

    def __init__(self, prompts: list[Any], allocate: Callable[[tuple[int, ...]], Any]) -> None:
        """Take each input's prompt, of shape (tensors, heads, its length, head size)."""
        self._prompts = prompts
        self._allocate = allocate
        self._starts = [prompt.shape[2] for prompt in prompts]
        self._longest = max(self._starts)
        self._held = np.empty(0, np.int64)  # whose prompt each row holds
        self._room = 0
        self.array = self._new_array(0, 0)

    def follow(self, input_indices: Ints, moves: Moves, generated: int, room: int) -> None:
        """Move the `generated` positions that rows have so far, and make `room` for as many."""
        self._reserve(len(input_indices), room, generated)
        array, held = self.array, self._held[: len(input_indices)]
        if self._longest:
            for row in np.flatnonzero(held != input_indices).tolist():
                owner = input_indices[row]
                held[row] = -1  # in case the copy is interrupted
                array[:, row, :, : self._starts[owner]] = self._prompts[owner]
                held[row] = owner
        if generated:
            for source, target in zip(moves[0].tolist(), moves[1].tolist(), strict=True):
                start = self._starts[input_indices[target]]
                span = slice(start, start + generated)
                array[:, target, :, span] = array[:, source, :, span]

    def _reserve(self, rows: int, room: int, generated: int) -> None:
        had_rows = len(self._held)
        if rows <= had_rows and room <= self._room:
            return
        rows = had_rows if rows <= had_rows else max(rows, 2 * had_rows)
        room = self._room if room <= self._room else max(room, 2 * self._room, _FIRST_ROOM)
        array, used = self._new_array(rows, room), self._longest + generated
        if had_rows:
            array[:, :had_rows, :, :used] = self.array[:, :, :, :used]
        held = np.concatenate([self._held, np.full(rows - had_rows, -1)])
        self.array, self._held, self._room = array, held, room

    def _new_array(self, rows: int, room: int) -> Any:
        tensors, heads, _, head_size = self._prompts[0].shape
        return self._allocate((tensors, rows, heads, self._longest + room, head_size))
