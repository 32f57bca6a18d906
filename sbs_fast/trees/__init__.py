"""Sampling from trees of opaque Python states, in the calling convention of unique-randomizer.

`child_log_probability_fn` maps a list of states to a list of 1-D arrays of log-probabilities, in
which -inf is impossible. `child_state_fn` maps a list of (state, child index) pairs to a list of
(child, is_leaf) pairs, and is called only for children that enter the beam.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, cast

from .. import _core
from .._base import _checks
from .._base._seeds import Seed
from .._results._single import Samples
from .._samplers._rounds import Rounds
from .._search import _stochastic
from .._search._keywords import SAMPLER
from .._search._options import Options
from ._randomizer import AllSequencesSampledError, Randomizer
from ._tree_step import ChildLogProbabilityFn, ChildStateFn, TreeStep

__all__ = [
    "AllSequencesSampledError",
    "BeamNode",
    "Randomizer",
    "Sampler",
    "stochastic_beam_search",
]

_OPTIONS: dict[str, Any] = {"mask_below": -math.inf}


class BeamNode(NamedTuple):
    """A leaf that was drawn."""

    output: Any
    log_probability: float
    gumbel: float


def stochastic_beam_search(
    child_log_probability_fn: ChildLogProbabilityFn,
    child_state_fn: ChildStateFn,
    root_state: Any,
    k: int,
    *,
    seed: Seed = None,
) -> list[BeamNode]:
    """Draw up to k distinct leaves, in the order drawn.

    Args:
        child_log_probability_fn: Maps a list of states to a list of arrays of log-probabilities.
        child_state_fn: Maps a list of (state, child index) pairs to (child, is_leaf) pairs.
        root_state: Where every path starts. It must not be a leaf.
        k: How many leaves to draw.
        seed: An int, or a NumPy or torch `Generator`.
    """
    if _checks.integer("k", k, 0, _checks.MAX_DRAWS) == 0:
        return []
    tree = TreeStep(child_log_probability_fn, child_state_fn, root_state, remembers=False)
    samples = _stochastic.stochastic_beam_search(
        tree.step, k, max_length=_checks.MAX_LENGTH, seed=seed, **_OPTIONS
    )
    return _leaves(tree, samples)


class Sampler:
    """Draws leaves in rounds, never the same one twice.

    It keeps every inner state that has been in a beam, and asks for no state or child twice.

    Args:
        child_log_probability_fn: Maps a list of states to a list of arrays of log-probabilities.
        child_state_fn: Maps a list of (state, child index) pairs to (child, is_leaf) pairs.
        root_state: Where every path starts. It must not be a leaf.
        seed: An int, or a NumPy or torch `Generator`.
    """

    def __init__(
        self,
        child_log_probability_fn: ChildLogProbabilityFn,
        child_state_fn: ChildStateFn,
        root_state: Any,
        *,
        seed: Seed = None,
    ) -> None:
        self._tree = TreeStep(child_log_probability_fn, child_state_fn, root_state, remembers=True)
        options = Options(SAMPLER, 1, _checks.MAX_LENGTH, None, _OPTIONS | {"seed": seed})
        self._rounds = Rounds(self._tree.step, options, on_all_given=self._tree.forget)

    def draw(self, n: int) -> list[BeamNode]:
        """Return the next n leaves, or those that are left."""
        return self._rounds.draw(n, partial(_leaves, self._tree))

    def __iter__(self) -> Iterator[BeamNode]:
        """Yield leaves until none is left, drawing them in rounds."""
        return self._rounds.iterate(partial(_leaf, self._tree))

    @property
    def samples(self) -> Samples:
        """Everything drawn so far, as sequences of child indices with their weights."""
        return cast(Samples, self._rounds.samples)

    @property
    def exhausted(self) -> bool:
        """Whether every leaf has been drawn."""
        return self._rounds.exhausted

    @property
    def remaining_mass(self) -> float:
        """The probability of the leaves that have not been drawn."""
        return self._rounds.remaining_masses.item()


def _leaves(tree: TreeStep, samples: Samples) -> list[BeamNode]:
    outputs = tree.outputs(samples.ids.tolist())
    return list(map(BeamNode, outputs, samples.log_probs.tolist(), samples.gumbels.tolist()))


def _leaf(tree: TreeStep, rounds: _core.Rounds, draw: int) -> BeamNode | None:
    if (leaf := rounds.leaf(draw)) is None:
        return None
    return BeamNode(tree.outputs([leaf["id"]])[0], leaf["log_prob"], leaf["gumbel"])
