"""Sampling from trees of opaque Python states, in the calling convention of unique-randomizer.

`child_log_probability_fn` maps a list of states to a list of 1-D arrays of log-probabilities, in
which -inf is impossible. `child_state_fn` maps a list of (state, child index) pairs to a list of
(child, is_leaf) pairs, and is called only for children that enter the beam.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from . import _checks, _core, _stochastic
from ._arrays import Floats, as_doubles
from ._beams import Beams, Step
from ._options import Options
from ._randomizer import AllSequencesSampledError, Randomizer
from ._results import Samples
from ._rounds import Rounds
from ._seeds import Seed

__all__ = [
    "AllSequencesSampledError",
    "BeamNode",
    "Randomizer",
    "Sampler",
    "stochastic_beam_search",
]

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
    """Draws leaves in rounds, never the same one twice.

    It keeps every inner state that has been in a beam, and asks for no state or child twice.
    """

    def __init__(
        self,
        child_log_probability_fn: ChildLogProbabilityFn,
        child_state_fn: ChildStateFn,
        root_state: Any,
        *,
        seed: Seed = None,
    ) -> None:
        self._walk = _RememberingWalk(child_log_probability_fn, child_state_fn, root_state)
        self._rounds = Rounds(
            self._walk.step, Options(1, seed=seed, **_OPTIONS), on_all_given=self._walk.forget
        )

    def draw(self, n: int) -> list[BeamNode]:
        """Return the next n leaves, or those that are left."""
        return self._rounds.draw(n, self._walk.leaves)

    def __iter__(self) -> Iterator[BeamNode]:
        """Yield leaves until none is left, drawing them in rounds."""
        return self._rounds.iterate(self._walk.leaf)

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


class _Walk:
    """Turns the two callbacks into a step callback, and remembers the leaves' outputs."""

    def __init__(
        self, log_probabilities: ChildLogProbabilityFn, children: ChildStateFn, root: Any
    ) -> None:
        self._log_probabilities = log_probabilities
        self._children = children
        self._root = root
        self._states: list[Any] = []
        self._outputs: dict[int, Any] = {}  # of the leaves, by their ids

    def step(self, beams: Beams) -> Step:
        ids = beams.ids.tolist()
        if beams.depth == 0:
            self._states, done = [self._root], [False]
        else:
            done = self._descend(beams, ids)
        is_inner = [not is_leaf for is_leaf in done]
        rows = iter(self._rows_of(list(compress(self._states, is_inner)), compress(ids, is_inner)))
        logits = [_NO_CHILDREN if is_leaf else next(rows) for is_leaf in done]
        return Step(logits, done=np.array(done))

    def leaves(self, samples: Samples) -> list[BeamNode]:
        outputs = map(self._outputs.__getitem__, samples.ids.tolist())
        return list(map(BeamNode, outputs, samples.log_probs.tolist(), samples.gumbels.tolist()))

    def _rows_of(self, states: list[Any], ids: Iterable[int]) -> list[Floats]:
        rows = _call("child_log_probability_fn", self._log_probabilities, states)
        return [as_doubles("log-probabilities", row) for row in rows]

    def _children_of(self, pairs: list[tuple[Any, int]], ids: list[int]) -> list[tuple[Any, bool]]:
        return _call("child_state_fn", self._children, pairs)

    def _descend(self, beams: Beams, ids: list[int]) -> list[bool]:
        parents = map(self._states.__getitem__, beams.parents.tolist())
        pairs = list(zip(parents, beams.last.tolist(), strict=True))
        children = self._children_of(pairs, ids)
        self._states = [child for child, _ in children]
        done = [bool(is_leaf) for _, is_leaf in children]
        self._outputs.update(compress(zip(ids, self._states, strict=True), done))
        return done


class _RememberingWalk(_Walk):
    """Keeps the callbacks' answers for later rounds, by the prefixes' ids."""

    def __init__(
        self, log_probabilities: ChildLogProbabilityFn, children: ChildStateFn, root: Any
    ) -> None:
        super().__init__(log_probabilities, children, root)
        self._known_rows: dict[int, Floats] = {}
        self._known_children: dict[int, tuple[Any, bool]] = {}
        self._handed_out: list[int] = []

    def leaves(self, samples: Samples) -> list[BeamNode]:
        self._handed_out += samples.ids.tolist()
        return super().leaves(samples)

    def leaf(self, rounds: _core.Rounds, draw: int) -> BeamNode | None:
        if (leaf := rounds.leaf(draw)) is None:
            return None
        self._handed_out.append(leaf["id"])
        return BeamNode(self._outputs[leaf["id"]], leaf["log_prob"], leaf["gumbel"])

    def forget(self) -> None:
        """Drop the leaves that the caller has."""
        for leaf in self._handed_out:
            self._known_children.pop(leaf, None)
        self._outputs, self._handed_out = {}, []

    def _rows_of(self, states: list[Any], ids: Iterable[int]) -> list[Floats]:
        def ask(new: list[Any]) -> Iterable[Floats]:
            return map(np.array, _Walk._rows_of(self, new, ()))  # the callback may reuse its own

        return _remembered(self._known_rows, list(ids), states, ask)

    def _children_of(self, pairs: list[tuple[Any, int]], ids: list[int]) -> list[tuple[Any, bool]]:
        def ask(new: list[Any]) -> Iterable[tuple[Any, bool]]:
            return [(child, is_leaf) for child, is_leaf in _Walk._children_of(self, new, [])]

        return _remembered(self._known_children, ids, pairs, ask)


def _remembered(
    known: dict[int, Any],
    ids: list[int],
    items: list[Any],
    ask: Callable[[list[Any]], Iterable[Any]],
) -> list[Any]:
    is_new = [each not in known for each in ids]
    known.update(zip(compress(ids, is_new), ask(list(compress(items, is_new))), strict=True))
    return list(map(known.__getitem__, ids))


def _call(name: str, function: Callable[[list[Any]], Iterable[Any]], items: list[Any]) -> list[Any]:
    count = len(items)
    results = list(function(items)) if items else []
    if len(results) != count:
        raise ValueError(f"{name} returned {len(results)} results for {count} arguments")
    return results
