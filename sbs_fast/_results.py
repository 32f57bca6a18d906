"""What searches return. Pickles of these are for passing between processes of one version."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from . import _core, gumbel
from ._arrays import Bools, Floats, Ints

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


@dataclass(frozen=True, eq=False, repr=False)
class _Sequences:
    """Whatever another field is computed from is private, so that no array can change another."""

    _tokens: Ints  # end to end, as are their log-probabilities
    _token_log_probs: Floats
    _lengths: Ints
    _log_probs: Floats  # of the sequences, then of any dead ends
    finished: Bools

    def __len__(self) -> int:
        return len(self._lengths)

    @cached_property
    def sequences(self) -> list[Ints]:
        """Each sequence's tokens, end token included."""
        tokens, bounds = self._tokens.copy(), accumulate(self._lengths.tolist(), initial=0)
        return [tokens[start:end] for start, end in pairwise(bounds)]

    @cached_property
    def tokens(self) -> Ints:
        """The (n, longest) tokens, padded with -1."""
        return _core.pad_tokens(self._tokens, self._lengths)

    @cached_property
    def lengths(self) -> Ints:
        """Each sequence's length, end token included."""
        return self._lengths.copy()

    @cached_property
    def log_probs(self) -> Floats:
        """Each sequence's log-probability."""
        return self._log_probs[: len(self)].copy()

    @cached_property
    def token_log_probs(self) -> Floats:
        """The (n, longest) terms of `log_probs`, padded with 0."""
        return _core.pad_log_probs(self._token_log_probs, self._lengths)

    def _describe(self, details: str) -> str:
        lines = [f"{type(self).__name__}({len(self)} sequences{details})"]
        shown = np.split(self._tokens, self._lengths[:_SHOWN_SEQUENCES].cumsum())[:-1]
        for sequence, log_prob in zip(shown, self._log_probs, strict=False):
            tokens = np.array2string(sequence, max_line_width=200, threshold=16, edgeitems=6)
            lines.append(f"  log_prob {log_prob:9.3f}  {tokens}")
        if len(self) > _SHOWN_SEQUENCES:
            lines.append("  ...")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class Samples(_Sequences):
    """Distinct sequences in the order drawn: a sample without replacement.

    Attributes:
        log_probs: Under the distribution sampled, after masks, temperature and truncation.
        finished: False where a sequence was cut off at `max_length`.
        gumbels: Each sequence's perturbed log-probability, in descending order.
        threshold: The best Gumbel left out; -inf exactly when the tree is exhausted.
        seed: Reproduces this result in a call of its own.
        tree: What the search explored, with `record_tree=True`.
    """

    gumbels: Floats
    threshold: float
    seed: int
    tree: SearchTree | None = None
    _why_no_weights: str | None = field(default=None, kw_only=True)

    @property
    def dead_ends(self) -> int:
        """How many of the draws were prefixes with nothing possible after them."""
        return len(self._log_probs) - len(self)

    @property
    def log_weights(self) -> Floats:
        """The logarithms of `weights`."""
        return log_weights(self._drawn_log_probs()[: len(self)], self.threshold)

    @property
    def weights(self) -> Floats:
        """Importance weights: `weights @ f(sequences)` is an unbiased estimate of E[f]."""
        return np.exp(self.log_weights)

    def _drawn_log_probs(self) -> Floats:
        """The log-probabilities of the whole sample: the sequences, then the dead ends."""
        if self._why_no_weights:
            raise ValueError(self._why_no_weights)
        return self._log_probs

    def __repr__(self) -> str:
        dead_ends = f", dead_ends={self.dead_ends}" if self.dead_ends else ""
        return self._describe(f"{dead_ends}, threshold={self.threshold:.3f}, seed={self.seed}")


@dataclass(frozen=True, eq=False, repr=False)
class Hypotheses(_Sequences):
    """The sequences that beam or greedy search found, best first.

    The fields that it shares with `Samples` mean the same, except that `log_probs` are the
    model's own: `min_length` and `constraint` do not renormalise them.

    Attributes:
        scores: `log_probs / lengths ** length_penalty`.
    """

    scores: Floats
    tree: SearchTree | None = None

    def __repr__(self) -> str:
        return self._describe("")


def log_weights(log_probs: Floats, threshold: float | Floats) -> Floats:
    """Each probability over the chance that its Gumbel exceeds the threshold, in logarithms."""
    return log_probs - gumbel.log_survival(threshold, log_probs)
