"""The constraint that allows only listed sequences."""

import operator
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _core
from .._base import _checks, _npz, _sequences
from .._base._arrays import Ints, as_numpy
from .._base._npz import AnyPath
from .._base._sequences import Flat

_FORMAT = "trie", 1
_LISTED_AT_ONCE = 1024


class Trie:
    """A compact index of allowed sequences, to pass as `constraint=`. It never changes.

    Args:
        sequences: A 2-D integer array, or an iterable of token sequences of any lengths. Repeats
            count once. When the search has `eos`, each sequence includes its end token. Trailing
            -1s are padding, as in a result's `tokens`.
    """

    def __init__(self, sequences: Any) -> None:
        flat = _sequences.checked("sequences", _sequences.flatten("sequences", sequences))
        if len(flat.starts) == 1:
            raise ValueError("sequences must hold at least one sequence")
        _sequences.check_none_empty("sequences", flat)
        self._index = _core.Trie(*flat)
        self._base: Trie | None = None  # of a view

    def without(self, sequences: Any) -> "Trie":
        """Return a view that lacks these sequences and shares the index. Absent ones are ignored.

        A search under it gives, seed for seed, what a `Trie` of the other sequences gives.
        """
        return self._without(_sequences.flatten_any_shape("sequences", sequences))

    def index(self, tokens: Any) -> Any:
        """Return each sequence's first position among those the trie was built from, or -1.

        Args:
            tokens: Sequences along the last axis of an array, padded with -1, or a list of them.

        Returns:
            An array with the other axes' shape; for one sequence, an int. A batch's padding and
            a sequence that was cut short get -1, so drop those before indexing with the result.
        """
        if not hasattr(tokens, "ndim"):
            tokens = list(tokens)
            if not tokens or _checks.is_several(tokens[0]):
                return self._index.locate(*_sequences.flatten("tokens", tokens).as_int64())
        array = as_numpy("tokens", tokens)
        if array.ndim == 0:
            raise TypeError("tokens must be a sequence of tokens, or several, not a number")
        rows = _sequences.flatten_any_shape("tokens", np.atleast_2d(array))
        positions = self._index.locate(*rows.as_int64())
        return positions.reshape(array.shape[:-1]) if array.ndim > 1 else positions.item()

    def save(self, path: AnyPath) -> None:
        """Write a file that every later release opens. A view is saved with all of its base."""
        tokens, starts = self._index.list_removed()
        removed = {"removed_tokens": tokens, "removed_starts": starts}
        _npz.save(path, *_FORMAT, self._index.storage() | removed)

    @staticmethod
    def load(path: AnyPath) -> "Trie":
        """Open what `save` wrote. A damaged or newer file raises `ValueError`."""

        def build(arrays: _npz.Arrays) -> Trie:
            if any(array.dtype.kind not in "iu" for array in arrays.values()):
                raise TypeError("a trie is made of integers")
            removed = Flat(arrays.pop("removed_tokens"), arrays.pop("removed_starts"))
            base = _from_storage(arrays)
            return base._without(removed) if len(removed.tokens) else base

        return _npz.load(path, *_FORMAT, build)

    def __len__(self) -> int:
        """The number of distinct sequences."""
        return self._index.sequence_count

    def __iter__(self) -> Iterator[Ints]:
        """Yield each sequence once, in the order of their tokens."""
        last: Ints = np.empty(0, np.int64)
        for _ in range(0, len(self), _LISTED_AT_ONCE):
            tokens, starts = Flat(*self._index.list(last, _LISTED_AT_ONCE)).as_int64()
            last = tokens[starts[-2] :].copy()
            yield from (tokens[start:end] for start, end in pairwise(starts.tolist()))

    def __contains__(self, sequence: Iterable[int]) -> bool:
        return self._index.contains(_checks.integers("sequence", sequence, -(2**63), 2**63 - 1))

    def __repr__(self) -> str:
        return f"Trie({len(self):,} sequences, depth {self.depth}, {self.nbytes:,} bytes)"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._base is None:
            return _from_storage, (self._index.storage(),)
        return Trie._without, (self._base, Flat(*self._index.list_removed()))

    @property
    def depth(self) -> int:
        """The length of the longest sequence."""
        return self._index.depth

    @property
    def nbytes(self) -> int:
        """The size of the index, with what a view shares."""
        return self._index.nbytes

    def _without(self, sequences: Flat) -> "Trie":
        base = self if self._base is None else self._base
        return _around(self._index.without(*sequences.as_int64()), base)


def index_of(trie: Trie) -> _core.Trie:
    return trie._index


def _around(index: _core.Trie, base: Trie | None) -> Trie:
    trie = Trie.__new__(Trie)
    trie._index, trie._base = index, base
    return trie


def _from_storage(storage: dict[str, Any]) -> Trie:
    width = operator.index(storage["width"])
    index = _core.Trie.from_storage(
        storage["first_child"], storage["tokens"], width, storage["positions"]
    )
    return _around(index, None)
