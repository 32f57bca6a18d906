"""Sampling without replacement inside a running program."""

from typing import Any

import numpy as np

from .. import _core
from .._base import _checks, _seeds
from .._base._arrays import as_doubles
from .._base._seeds import Seed


class AllSequencesSampledError(Exception):
    """Every sequence of choices has been sampled."""


class Randomizer:
    """Makes a program's random choices so that no two of its runs make the same ones.

    The runs are a sample without replacement (arXiv:2002.09067). The methods are those of
    unique-randomizer's `UniqueRandomizer`. It pickles, for processes of one version.

    Args:
        seed: An int, or a NumPy or torch `Generator`.
    """

    def __init__(self, seed: Seed = None) -> None:
        self._core = _core.Randomizer(_seeds.one(seed))

    def sample_distribution(self, probability_distribution: Any) -> int:
        """Return an index. The probabilities are normalised, and ignored at a point seen before."""
        core, given = self._core, probability_distribution
        if core.needs_probabilities():
            given = _checked(given)
        elif core.is_exhausted():
            raise _exhausted()
        return core.choose(given)

    def sample_boolean(self, probability_1: float = 0.5) -> int:
        """Return 1 with `probability_1`, and otherwise 0."""
        if not self._core.needs_probabilities():
            return self.sample_distribution(None)
        chance = _checks.real("probability_1", probability_1, 0, 1, "in [0, 1]")
        return self._core.choose([1 - chance, chance])

    def sample_uniform(self, num_choices: int) -> int:
        """Return one of `range(num_choices)`."""
        if not self._core.needs_probabilities():
            return self.sample_distribution(None)
        count = _checks.integer("num_choices", num_choices, 1, _checks.MAX_CHOICES)
        return self._core.choose([1.0] * count if count < 32 else np.ones(count))

    def mark_sequence_complete(self) -> float:
        """End this run, and return its log-probability. The next choice starts another."""
        if self._core.is_exhausted():
            raise _exhausted()
        return self._core.complete()

    def needs_probabilities(self) -> bool:
        """Whether the next choice is at a new point. At any other you may pass None."""
        return self._core.needs_probabilities()

    def exhausted(self) -> bool:
        """Whether every sequence of choices has been sampled."""
        return self._core.is_exhausted()

    def num_sequences_sampled(self) -> int:
        """How many runs have been marked complete."""
        return self._core.sequences()

    def fraction_sampled(self) -> float:
        """The probability of those runs."""
        return 1.0 if self._core.is_exhausted() else min(self._core.drawn(), 1.0)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._core.state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._core = _core.Randomizer.from_state(*state)


def _checked(probabilities: Any) -> Any:
    if type(probabilities) is list and probabilities and type(probabilities[0]) is float:
        return probabilities
    if probabilities is None:
        raise TypeError("this point is new, so it needs probabilities; see needs_probabilities()")
    return as_doubles("probabilities", probabilities)


def _exhausted() -> AllSequencesSampledError:
    return AllSequencesSampledError("every sequence of choices has been sampled")
