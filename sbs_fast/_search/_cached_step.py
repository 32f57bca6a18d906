"""Keeps a step callback's cache in step with one search, whatever interrupts either."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._base._arrays import Ints
from .._base._locks import NonBlockingLock
from ._step import Beams

Logits = TypeVar("Logits")
Moves: TypeAlias = tuple[Ints, Ints]


def parents_of(moves: Moves, rows: int) -> Ints:
    parents = np.arange(rows)
    parents[moves[1]] = moves[0]
    return parents


class Extension(NamedTuple):
    """How the rows at `depth` follow from those before. The fields are those of `Beams`."""

    input_indices: Ints
    moves: Moves
    depth: int
    last: Ints


class CachedStep(ABC, Generic[Logits]):
    """A step callback whose cache follows one search at a time. Depth 0 starts the next."""

    def __init__(self, inputs: int) -> None:
        self._input_count = inputs
        self._search_id: int | None = None
        self._extensions: list[Extension] = []
        self._is_intact = False  # whether the cache holds exactly these extensions
        self._running = NonBlockingLock(
            "this model_step is already running; make one for each thread"
        )

    def __call__(self, beams: Beams) -> Logits:
        with self._running.hold():
            return self._continue(beams) if beams.depth else self._begin(beams)

    def _begin(self, beams: Beams) -> Logits:
        if len(beams) != self._input_count:
            raise ValueError(
                f"model_step was given {self._input_count} input(s) but the search has "
                f"{len(beams)}; pass batch={self._input_count} to the search"
            )
        self._is_intact, self._extensions, self._search_id = False, [], beams.search_id
        logits = self._start()
        self._is_intact = True
        return logits

    def _continue(self, beams: Beams) -> Logits:
        depth, extensions = beams.depth, self._extensions
        if beams.search_id != self._search_id or depth - len(extensions) not in (0, 1):
            raise RuntimeError(
                f"model_step cannot serve depth {depth}: its cache follows one search at a "
                "time, with a call for each depth from 0"
            )
        latest = Extension(beams.input_indices.copy(), beams.moves, depth, beams.last.copy())
        can_go_on = self._is_intact and depth > len(extensions)
        self._is_intact = False
        extensions[depth - 1 :] = [latest]
        if not can_go_on:  # rows and recurrent states are overwritten, so a step has no undoing
            self._start()
            for extension in extensions[:-1]:
                self._extend(extension)
        logits = self._extend(latest)
        self._is_intact = True
        return logits

    @abstractmethod
    def _start(self) -> Logits:
        """Return the logits after each prompt, and forget the previous search."""

    @abstractmethod
    def _extend(self, extension: Extension) -> Logits:
        """Bring the cache's rows up to date, and run the model on their last tokens."""
