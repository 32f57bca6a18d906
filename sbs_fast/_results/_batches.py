"""A batch's results: a list that also has each field with the inputs along a new first axis."""

from itertools import repeat
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base._arrays import Bools, Floats, Ints
from .._base._lazy_property import lazy_property
from .._base._seeds import Seeds
from ._columns import Columns, sizes_from
from ._replacement import independent_draws
from ._single import Hypotheses, Samples, columns_of

Result = TypeVar("Result", Samples, Hypotheses)


class _Batch(list[Result]):
    """An array has room for the most sequences that any input has.

    A missing sequence has tokens and ids of -1, length 0, weight 0, `finished` false, and -inf
    for every score and logarithm.
    """

    _kind: type[Result]
    _built: dict[str, Any] | None = None
    _made_from: tuple[Columns, list[Result]] | None = None  # which spares joining the results

    @classmethod
    def _of(cls, columns: Columns) -> Self:
        results = list(map(cls._kind, repeat(columns), range(len(columns.thresholds))))
        batch = cls(results)
        batch._made_from = columns, results
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    @lazy_property
    def counts(self) -> Ints:
        """Each input's number of sequences."""
        return self._columns.counts

    @lazy_property
    def tokens(self) -> Ints:
        """The (batch, most sequences, longest) tokens, padded with -1."""
        return self._stack(_core.pad_tokens(self._columns.tokens, self._columns.token_starts), -1)

    @lazy_property
    def lengths(self) -> Ints:
        """Each sequence's length, end token included."""
        return self._stack(sizes_from(self._columns.token_starts), 0)

    @lazy_property
    def log_probs(self) -> Floats:
        """Each sequence's log-probability."""
        return self._stack(self._columns.log_probs.copy(), -np.inf)

    @lazy_property
    def token_log_probs(self) -> Floats:
        """The terms of `log_probs`, in the shape of `tokens`; 0 after a sequence's end."""
        columns = self._columns
        padded = _core.pad_log_probs(columns.token_log_probs, columns.token_starts)
        return self._stack(padded, -np.inf)

    @lazy_property
    def finished(self) -> Bools:
        """False where a sequence was cut off at `max_length`."""
        return self._stack(self._columns.finished.copy(), False)

    @lazy_property
    def ids(self) -> Ints:
        """Each sequence's identity."""
        return self._stack(_core.sequence_ids(self._columns.tokens, self._columns.token_starts), -1)

    @lazy_property
    def prefix_ids(self) -> Ints:
        """For each of `tokens`, the identity of the prefix that it follows."""
        return self._stack(_core.prefix_ids(self._columns.tokens, self._columns.token_starts), -1)

    @lazy_property
    def _columns(self) -> Columns:
        if self._made_from and self._made_from[1] == self:
            return self._made_from[0]
        for result in self:
            if not isinstance(result, self._kind):
                raise TypeError(f"a {type(self).__name__} cannot hold {type(result).__name__}")
        return columns_of(self)

    def _stack(self, by_sequence: NDArray[Any], missing: float) -> NDArray[Any]:
        return self._columns.stack(by_sequence, missing)


class SampleBatch(_Batch[Samples]):
    """A list of each input's `Samples`, with their fields stacked."""

    _kind = Samples

    @lazy_property
    def gumbels(self) -> Floats:
        """Each sequence's perturbed log-probability."""
        return self._stack(self._columns.scores.copy(), -np.inf)

    @lazy_property
    def threshold(self) -> Floats:
        """Each input's best Gumbel left out."""
        return self._columns.thresholds.copy()

    @lazy_property
    def seed(self) -> NDArray[np.uint64]:
        """The seed of each input."""
        return self._columns.seeds.copy()

    @lazy_property
    def dead_ends(self) -> Ints:
        """How many of each input's draws led nowhere."""
        return sizes_from(self._columns.dead_end_starts)

    @lazy_property
    def log_weights(self) -> Floats:
        """The logarithms of `weights`."""
        return self._log_weights()

    @lazy_property
    def weights(self) -> Floats:
        """Importance weights, for a vote or a sum. For a mean, `estimate` has less variance."""
        return np.exp(self._log_weights())

    def with_replacement(self, n: int, seed: Seeds = None) -> Ints:
        """Return the (batch, n) indices of independent draws, as `Samples.with_replacement` does.

        `seed` is spread over the inputs by position, or is one int for each input.
        """
        columns = self._columns
        return independent_draws(columns, n, seed, len(columns.thresholds))

    def _log_weights(self) -> Floats:
        return self._stack(self._columns.log_weights(), -np.inf)


class HypothesisBatch(_Batch[Hypotheses]):
    """A list of each input's `Hypotheses`, with their fields stacked."""

    _kind = Hypotheses

    @lazy_property
    def scores(self) -> Floats:
        """What each input's sequences are ranked by."""
        return self._stack(self._columns.scores.copy(), -np.inf)


def stacked_columns(batch: SampleBatch) -> Columns:
    return batch._columns


def samples_of(columns: Columns, batch: int | None) -> Samples | SampleBatch:
    if batch is None:
        return Samples(columns, 0)
    return SampleBatch._of(columns)


def hypotheses_of(columns: Columns, batch: int | None) -> Hypotheses | HypothesisBatch:
    if batch is None:
        return Hypotheses(columns, 0)
    return HypothesisBatch._of(columns)
