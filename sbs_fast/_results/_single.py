"""What searches return. Pickles of these are for passing between processes of one version."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _core
from .._base._arrays import Bools, Floats, Ints
from .._base._lazy_property import lazy_property
from .._base._seeds import Seed
from ._columns import Columns, log_weights, sizes_from
from ._replacement import independent_draws

_SHOWN_SEQUENCES = 8


@dataclass(frozen=True, eq=False)
class SearchTree:
    """Every prefix that held a place in the beam. Node 0 is the root; parents precede children.

    Attributes:
        parents: Each node's parent; -1 for the root.
        tokens: The token that leads to each node; -1 for the root.
        log_probs: The log-probability of each node's whole prefix.
        gumbels: Each node's Gumbel, or None for a search that has none.
        survived: Whether a returned sequence passes through the node.
    """

    parents: Ints
    tokens: Ints
    log_probs: Floats
    gumbels: Floats | None
    survived: Bools

    def __len__(self) -> int:
        return len(self.parents)


class _Sequences:
    """One input of the columns. Each field is a copy, so that no array can change another."""

    __slots__ = ("__weakref__", "_built", "_columns", "_index")

    def __init__(self, columns: Columns, index: int, built: dict[str, Any] | None = None) -> None:
        self._columns = columns
        self._index = index
        self._built = built

    def __len__(self) -> int:
        return len(self._columns.token_starts_of(self._index)) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._columns.only(self._index), 0, dict(self._built or {}))

    @lazy_property
    def sequences(self) -> list[Ints]:
        """Each sequence's tokens, end token included."""
        starts = self._columns.token_starts_of(self._index).tolist()
        first = starts[0]
        tokens = self._columns.tokens[first : starts[-1]].astype(np.int64)
        return [tokens[start - first : end - first] for start, end in pairwise(starts)]

    @lazy_property
    def tokens(self) -> Ints:
        """The (n, longest) tokens, padded with -1."""
        return _core.pad_tokens(self._columns.tokens, self._columns.token_starts_of(self._index))

    @lazy_property
    def lengths(self) -> Ints:
        """Each sequence's length, end token included."""
        return sizes_from(self._columns.token_starts_of(self._index))

    @lazy_property
    def log_probs(self) -> Floats:
        """Each sequence's log-probability."""
        return self._columns.log_probs[self._own].copy()

    @lazy_property
    def token_log_probs(self) -> Floats:
        """The (n, longest) terms of `log_probs`, padded with 0."""
        starts = self._columns.token_starts_of(self._index)
        return _core.pad_log_probs(self._columns.token_log_probs, starts)

    @lazy_property
    def finished(self) -> Bools:
        """False where a sequence was cut off at `max_length`."""
        return self._columns.finished[self._own].copy()

    @lazy_property
    def ids(self) -> Ints:
        """Each sequence's identity, as `Beams.ids` would give it."""
        return _core.sequence_ids(self._columns.tokens, self._columns.token_starts_of(self._index))

    @lazy_property
    def prefix_ids(self) -> Ints:
        """For each of `tokens`, the identity of the prefix that it follows; padded with -1."""
        return _core.prefix_ids(self._columns.tokens, self._columns.token_starts_of(self._index))

    @lazy_property
    def tree(self) -> SearchTree | None:
        """What the search explored, with `record_tree=True`."""
        if self._columns.trees is None:
            return None
        tree = self._columns.trees[self._index]
        gumbels = tree["gumbels"] if isinstance(self, Samples) else None
        return SearchTree(
            tree["parents"], tree["tokens"], tree["log_probs"], gumbels, tree["survived"]
        )

    @property
    def _own(self) -> slice:
        return self._columns.sequences_of(self._index)

    def _describe(self, details: str) -> str:
        columns = self._columns
        lines = [f"{type(self).__name__}({len(self)} sequences{details})"]
        bounds = pairwise(columns.token_starts_of(self._index)[: _SHOWN_SEQUENCES + 1])
        for (start, end), log_prob in zip(bounds, columns.log_probs[self._own], strict=False):
            sequence = columns.tokens[start:end]
            tokens = np.array2string(sequence, max_line_width=200, threshold=16, edgeitems=6)
            lines.append(f"  log_prob {log_prob:9.3f}  {tokens}")
        if len(self) > _SHOWN_SEQUENCES:
            lines.append("  ...")
        return "\n".join(lines)


class Samples(_Sequences):
    """Distinct sequences in the order drawn: a sample without replacement.

    `log_probs` are under the distribution sampled, after masks, temperature and truncation.
    """

    __slots__ = ()

    @lazy_property
    def gumbels(self) -> Floats:
        """Each sequence's perturbed log-probability, in descending order."""
        return self._columns.scores[self._own].copy()

    @property
    def threshold(self) -> float:
        """The best Gumbel left out; -inf exactly when the tree is exhausted."""
        return self._columns.thresholds.item(self._index)

    @property
    def seed(self) -> int:
        """Reproduces this result in a call of its own."""
        return self._columns.seeds.item(self._index)

    @property
    def dead_ends(self) -> int:
        """How many of the draws were prefixes with nothing possible after them."""
        return len(self._columns.dead_ends_of(self._index))

    @property
    def drawn_log_probs(self) -> Floats:
        """What weights are made from: the sequences' log-probabilities, then the dead ends'."""
        columns = self._columns
        return np.concatenate([self._weighable_log_probs(), columns.dead_ends_of(self._index)])

    @property
    def log_weights(self) -> Floats:
        """The logarithms of `weights`."""
        return log_weights(self._weighable_log_probs(), self.threshold)

    @property
    def weights(self) -> Floats:
        """Importance weights, for a vote or a sum. For a mean, `estimate` has less variance."""
        return np.exp(self.log_weights)

    def with_replacement(self, n: int, seed: Seed = None) -> Ints:
        """Return the indices of n independent draws from the model, without calling it.

        Each draw repeats a sequence already used with that sequence's probability, and otherwise
        takes the next one in order. So `tokens[indices]` is what plain sampling would give.

        Args:
            n: At most `len(samples)`, unless the tree is exhausted.
            seed: Decides which draws are repeats.

        Raises:
            ValueError: The sample is too small, or has dead ends or no weights.
        """
        indices: Ints = independent_draws(own_columns(self), n, seed, None)[0]
        return indices

    def _weighable_log_probs(self) -> Floats:
        columns = self._columns
        if columns.why_no_weights and (reason := columns.why_no_weights[self._index]):
            raise ValueError(reason)
        return columns.log_probs[self._own]

    def __repr__(self) -> str:
        dead_ends = f", dead_ends={self.dead_ends}" if self.dead_ends else ""
        return self._describe(f"{dead_ends}, threshold={self.threshold:.3f}, seed={self.seed}")


class Hypotheses(_Sequences):
    """The sequences that beam or greedy search found, best first.

    The fields that it shares with `Samples` mean the same, except that `log_probs` are the
    model's own: `min_length` and `constraint` do not renormalise them.
    """

    __slots__ = ()

    @lazy_property
    def scores(self) -> Floats:
        """`log_probs / lengths ** length_penalty`."""
        return self._columns.scores[self._own].copy()

    def __repr__(self) -> str:
        return self._describe("")


def own_columns(result: _Sequences) -> Columns:
    columns = result._columns
    return columns if len(columns.thresholds) == 1 else columns.only(result._index)


def columns_of(results: Sequence[_Sequences]) -> Columns:
    return Columns.joined(list(map(own_columns, results)))
