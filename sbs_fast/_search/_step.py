"""What a step callback gets and returns."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._base._arrays import Bools, Ints, as_floats, as_numpy
from .._base._lazy_property import lazy_property
from .._base._locks import NonBlockingLock
from .._base._step_rows import INPUTS, LAST, PARENTS, PRIVATE_PARENTS, rows_by_input

_search_ids = itertools.count()


class SearchHandle(NonBlockingLock):
    """A search of the core with the one lock that guards it, for what `Beams` reads later."""

    __slots__ = ("_core", "has_bos", "id", "inputs")

    def __init__(self, core: _core.Search, has_bos: bool, inputs: int) -> None:
        NonBlockingLock.__init__(self, "another thread is using this search")
        self._core = core
        self.has_bos = has_bos
        self.inputs = inputs
        self.id = next(_search_ids)

    def read(self, field: Literal["tokens", "ids"], version: int) -> Ints:
        with self.hold():
            if self._core.version() != version:
                raise RuntimeError(f"beams.{field} must first be read before the search moves on")
            return self._core.tokens() if field == "tokens" else self._core.ids()


class Beams:
    """The live prefixes of one step, one to a row. The callback may keep or change the arrays.

    Attributes:
        depth: Tokens generated so far. Depth 0 has one row for each input.
        state: The model's state, already gathered by `parents`.
    """

    __slots__ = ("_built", "_count", "_handle", "_rows", "_version", "depth", "state")

    def __init__(
        self, handle: SearchHandle, version: int, rows: Ints, count: int, depth: int, state: Any
    ) -> None:
        self._handle = handle
        self._version = version
        self._rows = rows
        self._count = count
        self._built = None
        self.depth = depth
        self.state = state

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"Beams(rows={len(self)}, depth={self.depth})"

    @property
    def last(self) -> Ints:
        """Each row's newest token; `bos` at depth 0."""
        if self._version == 0 and not self._handle.has_bos:
            raise ValueError("beams.last has no token at depth 0; pass bos= to the search")
        last: Ints = self._rows[LAST]
        return last

    @property
    def input_indices(self) -> Ints:
        """Which input each row belongs to. Rows are not grouped by input."""
        inputs: Ints = self._rows[INPUTS]
        return inputs

    @property
    def parents(self) -> Ints:
        """The row of the previous call that each row continues; `arange` at depth 0."""
        parents: Ints = self._rows[PARENTS]
        return parents

    @property
    def moves(self) -> tuple[Ints, Ints]:
        """`(source, target)` rows: `cache[target] = cache[source]` brings a cache up to date."""
        parents = self._rows[PRIVATE_PARENTS]
        targets = (parents != np.arange(len(parents))).nonzero()[0]
        return parents[targets], targets

    def grid(self) -> tuple[Ints, Ints]:
        """Lay the rows out by input, for a model that shares an encoder's output among them.

        Returns:
            `(rows, cells)`. `rows` has shape (inputs, width), and lists each input's live rows,
            padded with valid row numbers. `cells` has each live row's place in `rows.ravel()`.

        Example:
            rows, cells = beams.grid()
            logits = decoder(encoded, beams.last[rows])  # shape (inputs, width, V)
            return logits.reshape(rows.size, -1)[cells]
        """
        inputs = self._rows[INPUTS]
        rows, columns = rows_by_input(inputs, self._handle.inputs)
        return np.maximum(rows, 0), inputs * rows.shape[1] + columns

    @lazy_property
    def tokens(self) -> Ints:
        """The (rows, depth) prefixes, built on first read."""
        return self._handle.read("tokens", self._version)

    @lazy_property
    def ids(self) -> Ints:
        """A 64-bit hash of each row's prefix, the same in every search; built on first read."""
        return self._handle.read("ids", self._version)

    @property
    def search_id(self) -> int:
        """Tells this search, or this round of a sampler, from every other in the process."""
        return self._handle.id


class Step(NamedTuple):
    """What a step callback returns when it has more to say than logits.

    Attributes:
        logits: Shape (rows, V), or a list of 1-D arrays for rows of different sizes.
        state: The new state, one row for each row of logits. None keeps `beams.state`.
        done: A boolean for each row. A true one is a finished leaf, and its logits are ignored.
    """

    logits: Any
    state: Any = None
    done: Any = None


StepFunction: TypeAlias = Callable[[Beams], Any]


def checked_output(output: Any, state: Any, rows: int) -> tuple[Any, Any, Bools | None]:
    """Return a step's logits and `done` as the core takes them, and the state that follows."""
    done = None
    if isinstance(output, tuple):
        if not 1 <= len(output) <= 3:
            raise TypeError(
                f"a tuple from the step must be (logits, state, done), not {len(output)} "
                "items; give ragged logits as a list"
            )
        output, new_state, done = (*output, None, None)[:3]
        state = state if new_state is None else new_state
        done = None if done is None else _checked_done(done, rows)
    return _checked_logits(output, rows), state, done


def _checked_logits(logits: Any, rows: int) -> Any:
    if not isinstance(logits, list):
        matrix = as_floats("logits", logits)
        if matrix.ndim != 2 or len(matrix) != rows:
            raise ValueError(
                f"logits must have shape ({rows}, V), one row for each beam, not {matrix.shape}"
            )
        return matrix
    if len(logits) != rows:
        raise ValueError(f"logits must have {rows} rows, one for each beam, not {len(logits)}")
    ragged = [as_floats("logits", row) for row in logits]
    for row in ragged:
        if row.ndim != 1:
            raise ValueError(f"each entry of a list of logits must be 1-D, not shape {row.shape}")
    return ragged


def _checked_done(done: Any, rows: int) -> Bools:
    flags = as_numpy("done", done)
    if flags.dtype != np.bool_:
        raise TypeError(f"done must be booleans, not {flags.dtype}")
    if flags.shape != (rows,):
        raise ValueError(f"done must have shape ({rows},), one for each beam, not {flags.shape}")
    return flags
