"""The `stop` option: token sequences that the core matches, or a function that it asks."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .._base import _sequences
from .._base._arrays import Bools, Ints, as_numpy

StopFunction: TypeAlias = Callable[[Ints, Ints], Any]
Stop: TypeAlias = Iterable[Iterable[int]] | StopFunction

MAX_STOP_TOKENS = 10**6


def reversed_trie(stop: Any) -> _core.Trie | None:
    """Index the sequences backwards, less those that end with a shorter one."""
    try:
        flat = _sequences.flatten("stop", stop)
    except TypeError as error:
        raise TypeError(
            "stop must be a list of token lists, such as [[13], [198, 198]], or a function; "
            "to stop at text, pass a function that decodes the tokens"
        ) from error
    if flat.tokens.size > MAX_STOP_TOKENS:
        raise ValueError(f"stop must hold at most {MAX_STOP_TOKENS:,} tokens; pass a function")
    flat = _sequences.checked("stop", flat)
    _sequences.check_none_empty("the sequences of stop", flat)
    tokens = flat.tokens.tolist()
    kept: list[list[int]] = []
    for backwards in sorted(tokens[a:b][::-1] for a, b in pairwise(flat.starts.tolist())):
        if not kept or backwards[: len(kept[-1])] != kept[-1]:
            kept.append(backwards)
    return _core.Trie(*_sequences.flatten("stop", kept)) if kept else None


def checked_function(function: StopFunction) -> Callable[[Ints, Ints], Bools]:
    def ask(tokens: Ints, input_indices: Ints) -> Bools:
        count = len(tokens)
        stops = as_numpy("what stop returns", function(tokens, input_indices))
        if stops.dtype != np.bool_:
            raise TypeError(f"stop must return booleans, not {stops.dtype}")
        if stops.shape != (count,):
            raise ValueError(
                f"stop must return shape ({count},), one for each candidate, not {stops.shape}"
            )
        return stops

    return ask


def to_arrays(trie: _core.Trie | None) -> dict[str, Any]:
    """Return the sequences of `reversed_trie` end to end, for a file."""
    if trie is None:
        return {}
    tokens, starts = trie.list(np.empty(0, np.int64), trie.sequence_count)
    return {"tokens": tokens[::-1], "starts": starts[-1] - starts[::-1]}


def from_arrays(arrays: dict[str, Any]) -> list[Ints]:
    return np.split(arrays["tokens"], arrays["starts"][1:-1])
