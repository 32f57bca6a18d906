"""A model's forward pass, which is one call of the core."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core, _model
from .._base import _checks
from .._base._arrays import Ints
from ._blueprint import Array, Blueprint, Linear
from ._fork_locks import lock_for

Matrix: TypeAlias = NDArray[np.float32]
Peaks: TypeAlias = dict[Linear, Array]

NO_ROWS = np.empty(0, np.int64)
# Of prompts or sources in one pass. More would push the activations out of the cache.
PASS_ROWS = _model.CHUNK_ROWS


def thread_count(given: int | None) -> int:
    return min(_checks.thread_limit(given) or _core.usable_cpus(), _core.MAX_THREADS)


class Rows(NamedTuple):
    """Tokens for the decoder to read into their slots, with the encoded source that they read.

    Attributes:
        is_prefill: Whether they are a prompt's tokens before its last, which flash attention reads.
    """

    slots: _model.KvSlots
    tokens: Ints
    source: _model.EncodedSource | None
    is_prefill: bool = False

    def part(self, begin: int, end: int) -> "Rows":
        return self._replace(slots=self.slots.slice(begin, end), tokens=self.tokens[begin:end])


class Network:
    """For the thread that holds its `lock`.

    Given `peaks`, it keeps there the largest size of each input of each matmul, under the matmul's
    first linear layer.
    """

    def __init__(self, blueprint: Blueprint, threads: int, peaks: Peaks | None = None) -> None:
        self.core = _model.Transformer(blueprint, threads, peaks)
        if self.core.vocab_size != blueprint.manifest.vocab_size:
            raise ValueError("the last layer does not fit the vocabulary")
        self.manifest = blueprint.manifest
        self.lock = lock_for(self)

    def start_encoding(self, sources: list[NDArray[Any]]) -> _model.Encoding:
        """Take one source, or short ones of at most `PASS_ROWS` tokens in all."""
        if sources[0].ndim == 2:
            return self.core.start_on_features(*sources)
        return self.core.start_on_tokens(np.concatenate(sources), list(map(len, sources)))

    def decode(self, parts: list[Rows], wanted: Ints) -> Matrix:
        """Fill the rows' slots, and return the logits of the `wanted` among them."""
        return self.core.decode(tuple(parts), wanted)
