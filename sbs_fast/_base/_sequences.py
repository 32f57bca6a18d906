"""Reads token sequences, given as a padded array or as an iterable, into flat arrays."""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _checks
from ._arrays import Ints, as_numpy

PADDING = -1


class Flat(NamedTuple):
    """Sequence i is `tokens[starts[i] : starts[i + 1]]`."""

    tokens: NDArray[Any]
    starts: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    def as_int64(self) -> "Flat":
        return Flat(self.tokens.astype(np.int64, copy=False), self.starts)


def flatten(name: str, sequences: Any) -> Flat:
    """Check that the tokens are integers, and no more."""
    if getattr(sequences, "ndim", None) == 2:
        matrix = as_numpy(name, sequences)
        tokens, starts = matrix.reshape(-1), np.arange(len(matrix) + 1) * matrix.shape[1]
    else:
        tokens, starts = _flatten_ragged(name, sequences)
    if tokens.size == 0:
        return Flat(np.empty(0, np.int64), starts)
    if tokens.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integer tokens, not {tokens.dtype}")
    return Flat(tokens, starts)


def flatten_any_shape(name: str, sequences: Any) -> Flat:
    """The same for an array with sequences along its last axis, such as a batch's tokens."""
    if getattr(sequences, "ndim", 0) > 2:
        sequences = sequences.reshape(math.prod(sequences.shape[:-1]), sequences.shape[-1])
    return flatten(name, sequences)


def checked(name: str, flat: Flat, *, may_pad_start: bool = False) -> Flat:
    """Drop the padding, and check that the rest are tokens."""
    if flat.tokens.min(initial=0) == PADDING:
        flat = _without_padding(flat, may_pad_start)
    for extreme in (flat.tokens.min(initial=0), flat.tokens.max(initial=0)):
        _checks.integer(f"each token of {name}", extreme, 0, _checks.HIGHEST_TOKEN)
    return Flat(flat.tokens.astype(np.uint32), flat.starts)


def check_none_empty(name: str, flat: Flat) -> None:
    if (lengths := flat.lengths).min(initial=1) == 0:
        raise ValueError(f"{name} must not be empty, but number {lengths.argmin()} is")


def _without_padding(flat: Flat, may_pad_start: bool) -> Flat:
    is_token = flat.tokens != PADDING
    follows_padding = np.concatenate([[False], is_token[1:] & ~is_token[:-1], [False]])
    follows_padding[flat.starts] = False
    if follows_padding.any() and not may_pad_start:
        number = np.searchsorted(flat.starts, follows_padding.argmax()) - 1
        raise ValueError(f"-1 may only pad the end of a sequence, but number {number} goes on")
    return Flat(flat.tokens[is_token], np.append(0, is_token.cumsum())[flat.starts])


def _flatten_ragged(name: str, sequences: Any) -> Flat:
    try:
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in sequences]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        tokens = np.array(list(chain.from_iterable(rows)))
    except (TypeError, ValueError):
        tokens = None
    if tokens is None or tokens.ndim != 1:
        raise TypeError(f"{name} must be a 2-D array or an iterable of token sequences")
    return Flat(tokens, np.append(0, lengths.cumsum()))
