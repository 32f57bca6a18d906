"""The constraint that allows only listed sequences."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _core
from ._arrays import Ints, as_numpy

_PADDING = -1


class Trie:
    """A compact index of allowed sequences, to pass as `constraint=`.

    It pickles, for passing between processes of one version.

    Args:
        sequences: A 2-D integer array, or an iterable of token sequences of any lengths. Repeats
            count once. When the search has `eos`, each sequence includes its end token. Trailing
            -1s are padding, as in a result's `tokens`.
    """

    def __init__(self, sequences: Any) -> None:
        is_matrix = getattr(sequences, "ndim", None) == 2
        tokens, lengths = _flatten_matrix(sequences) if is_matrix else _flatten_ragged(sequences)
        if len(lengths) == 0:
            raise ValueError("sequences must hold at least one sequence")
        _check_not_empty(lengths)
        if tokens.dtype.kind not in "iu":
            raise TypeError(f"sequences must hold integer tokens, not {tokens.dtype}")
        if tokens.min() == _PADDING:
            tokens, lengths = _without_padding(tokens.ravel(), lengths)
        for extreme in (tokens.min(), tokens.max()):
            _checks.integer("each token of sequences", extreme, 0, _checks.HIGHEST_TOKEN)
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=starts[1:])
        self._index = _core.Trie(tokens.astype(np.uint32, order="C"), starts)

    def __len__(self) -> int:
        """The number of distinct sequences."""
        return self._index.sequence_count

    def __contains__(self, sequence: Iterable[int]) -> bool:
        tokens = _checks.integers("sequence", sequence, -(2**63), 2**64)
        while tokens and tokens[-1] == _PADDING:
            tokens.pop()
        in_range = all(0 <= token <= _checks.HIGHEST_TOKEN for token in tokens)
        return in_range and self._index.contains(tokens)

    def __repr__(self) -> str:
        return f"Trie({len(self):,} sequences, depth {self.depth}, {self.nbytes:,} bytes)"

    def __getstate__(self) -> "_core._TrieState":
        return self._index.state()

    def __setstate__(self, state: "_core._TrieState") -> None:
        self._index = _core.Trie.from_state(state)

    @property
    def depth(self) -> int:
        """The length of the longest sequence."""
        return self._index.depth

    @property
    def nbytes(self) -> int:
        """The size of the index."""
        return self._index.nbytes


def indices_of(constraint: Any, batch: int | None) -> _core.Trie | list[_core.Trie | None] | None:
    """Check a search's `constraint`, and return what the core takes for it."""

    def index_of(name: str, trie: object) -> _core.Trie | None:
        if trie is not None and not isinstance(trie, Trie):
            raise TypeError(f"{name} must be a Trie, not {type(trie).__name__}")
        return None if trie is None else trie._index

    if isinstance(constraint, Trie) or not _checks.is_several(constraint):
        return index_of("constraint", constraint)
    each = [index_of("constraint, or each entry of it,", trie) for trie in constraint]
    return _checks.one_for_each("constraint", each, batch)


def _check_not_empty(lengths: Ints) -> None:
    if lengths.min() == 0:
        raise ValueError(f"sequences must not be empty, but number {lengths.argmin()} is")


def _without_padding(tokens: NDArray[Any], lengths: Ints) -> tuple[NDArray[Any], Ints]:
    is_token, starts = tokens != _PADDING, lengths.cumsum() - lengths
    follows_padding = np.append(False, is_token[1:] & ~is_token[:-1])
    follows_padding[starts] = False
    if follows_padding.any():
        number = np.searchsorted(starts, follows_padding.argmax()) - 1
        raise ValueError(f"-1 may only pad the end of a sequence, but number {number} goes on")
    lengths = np.add.reduceat(is_token, starts, dtype=np.int64)
    _check_not_empty(lengths)
    return tokens[is_token], lengths


def _flatten_matrix(sequences: Any) -> tuple[NDArray[Any], Ints]:
    matrix = as_numpy("sequences", sequences)
    return matrix, np.broadcast_to(np.int64(matrix.shape[1]), len(matrix))


def _flatten_ragged(sequences: Any) -> tuple[NDArray[Any], Ints]:
    try:
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in sequences]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        tokens = np.array(list(chain.from_iterable(rows)))
    except (TypeError, ValueError):
        tokens = None
    if tokens is None or tokens.ndim != 1:
        raise TypeError("sequences must be a 2-D array or an iterable of token sequences")
    return tokens, lengths
