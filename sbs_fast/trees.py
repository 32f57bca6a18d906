"""Sampling from trees of opaque Python states, in the calling convention of unique-randomizer.

`child_log_probability_fn` maps a list of states to a list of 1-D arrays of log-probabilities, in
which -inf is impossible. `child_state_fn` maps a list of (state, child index) pairs to a list of
(child, is_leaf) pairs, and is called only for children that enter the beam.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from . import _checks, _stochastic
from ._arrays import Ints, as_doubles
from ._beams import Beams, Step
from ._options import Options
from ._results import Samples
from ._rounds import Rounds
from ._seeds import Seed

__all__ = ["BeamNode", "Sampler", "stochastic_beam_search"]

ChildLogProbabilityFn: TypeAlias = Callable[[list[Any]], Iterable[Any]]
ChildStateFn: TypeAlias = Callable[[list[tuple[Any, int]]], Iterable[tuple[Any, bool]]]

_OPTIONS: dict[str, Any] = {"max_length": _checks.MOST_LENGTH, "mask_below": -math.inf}
_NO_CHILDREN = np.empty(0)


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
    """Draw up to k distinct leaves, in the order drawn. The root must not be a leaf."""
    if _checks.integer("k", k, 0, _checks.MOST_DRAWS) == 0:
        return []
    walk = _Walk(child_log_probability_fn, child_state_fn, root_state)
    return walk.leaves(_stochastic.stochastic_beam_search(walk.step, k, seed=seed, **_OPTIONS))


class Sampler:
    """Draws leaves in rounds, never the same one twice. Each round starts again at the root."""

    def __init__(
        self,
        child_log_probability_fn: ChildLogProbabilityFn,
        child_state_fn: ChildStateFn,
        root_state: Any,
        *,
        seed: Seed = None,
    ) -> None:
        self._walk = _Walk(child_log_probability_fn, child_state_fn, root_state)
        self._rounds = Rounds(
            self._walk.step, Options(1, seed=seed, **_OPTIONS), on_all_given=self._walk.forget
        )

    def draw(self, n: int) -> list[BeamNode]:
        """Return the next n leaves, or those that are left."""
        return self._rounds.draw(n, self._walk.leaves)

    def __iter__(self) -> Iterator[BeamNode]:
        """Yield leaves until none is left, drawing them in rounds."""
        return self._rounds.iterate(self._leaf)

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

    def _leaf(self, tokens: Ints, number: int) -> BeamNode:
        leaf = self._rounds.leaf(number)
        return BeamNode(self._walk.output(tokens), leaf["log_prob"], leaf["gumbel"])


class _Walk:
    """Turns the two callbacks into a step callback, and remembers the leaves' outputs."""

    def __init__(
        self, log_probabilities: ChildLogProbabilityFn, children: ChildStateFn, root: Any
    ) -> None:
        self._log_probabilities = log_probabilities
        self._children = children
        self._root = root
        self._states: list[Any] = []
        # Nested by child index, with a leaf's output under None. Each row has its own branch.
        self._outputs: dict[Any, Any] = {}
        self._branches: list[dict[Any, Any]] = []

    def step(self, beams: Beams) -> Step:
        if beams.depth == 0:
            self._states, self._branches, done = [self._root], [self._outputs], [False]
        else:
            done = self._descend(beams.parents.tolist(), beams.last.tolist())
        inner = [state for state, is_leaf in zip(self._states, done, strict=True) if not is_leaf]
        rows = iter(_call("child_log_probability_fn", self._log_probabilities, inner))
        logits = [
            _NO_CHILDREN if is_leaf else as_doubles("log-probabilities", next(rows))
            for is_leaf in done
        ]
        return Step(logits, done=np.array(done))

    def leaves(self, samples: Samples) -> list[BeamNode]:
        outputs = map(self.output, samples.sequences)
        return list(map(BeamNode, outputs, samples.log_probs.tolist(), samples.gumbels.tolist()))

    def forget(self) -> None:
        self._outputs = {}

    def output(self, sequence: Ints) -> Any:
        branch = self._outputs
        for index in sequence.tolist():
            branch = branch[index]
        return branch[None]

    def _descend(self, parents: list[int], indices: list[int]) -> list[bool]:
        pairs = [(self._states[row], index) for row, index in zip(parents, indices, strict=True)]
        children = _call("child_state_fn", self._children, pairs)
        branches = [
            self._branches[row].setdefault(index, {})
            for row, index in zip(parents, indices, strict=True)
        ]
        for branch, (child, is_leaf) in zip(branches, children, strict=True):
            if is_leaf:
                branch[None] = child
        self._states = [child for child, _ in children]
        self._branches = branches
        return [bool(is_leaf) for _, is_leaf in children]


def _call(name: str, function: Callable[[list[Any]], Iterable[Any]], items: list[Any]) -> list[Any]:
    count = len(items)
    results = list(function(items)) if items else []
    if len(results) != count:
        raise ValueError(f"{name} returned {len(results)} results for {count} arguments")
    return results
