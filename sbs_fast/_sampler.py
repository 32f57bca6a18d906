"""Drawing again and again without repeating."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import numpy as np

from . import _checks
from ._arrays import Ints
from ._beams import StepFunction
from ._native import NativeStep
from ._options import Common, Options, PerInput
from ._search import Search, check_step
from ._seeds import Seeds
from ._stochastic import Sampling

_FIRST_ROUND, _USUAL_ROUND = 8, 256


class Sampler:
    """Draws sequences in rounds, never the same one twice.

    `draw(a)` then `draw(b)` gives the sequences of one `stochastic_beam_search` with k = a + b and
    the same seed. Each round replays the model from the root, so `step` is called at depth 0
    again. The options are those of `stochastic_beam_search`, less `record_tree`. With `batch`,
    `draw`, `samples` and `remaining_mass` have one entry for each input.
    """

    def __init__(
        self,
        step: StepFunction | NativeStep,
        *,
        max_length: PerInput,
        seed: Seeds = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        batch: int | None = None,
        **common: Unpack[Common],
    ) -> None:
        check_step(step)
        if common.get("record_tree"):
            raise ValueError("record_tree is for a single search, not for a Sampler")
        self._step = step
        self._options = Options(max_length, batch, **common)
        self._sampling = Sampling(self._options, seed, top_k, top_p, min_p)
        self._given = 0  # draws handed to the caller
        self._found = 0  # draws made; iteration runs ahead
        self._drawing = threading.Lock()

    def draw(self, n: int) -> Any:
        """Return the next n draws as `Samples`, or those that are left.

        If the callback raises, the sampler is as it was. Only the first draw has weights of its
        own; `samples` has them for all the draws together.
        """
        n = _checks.integer("n", n, 0, _checks.MOST_DRAWS)
        with self._alone():
            begin, end = self._given, self._given + n
            self._find(end)
            drawn = self._sampling.wrap(self._sampling.core.results(begin, end), later=begin > 0)
            self._given = end
        return drawn

    def __iter__(self) -> Iterator[Ints]:
        """Yield sequences one at a time until the tree is exhausted.

        Leaving the loop loses nothing: the rest of its round comes next, by any route.
        """
        if self._options.batch is not None:
            raise TypeError("a Sampler with batch cannot be iterated; call draw")
        return self._iterate()

    @property
    def samples(self) -> Any:
        """Everything drawn so far as `Samples`, with valid weights."""
        return self._sampling.wrap(self._sampling.core.results(0, self._given))

    @property
    def exhausted(self) -> bool:
        """Whether nothing is left to draw, for any input."""
        return all(value == -math.inf for value in self._sampling.core.thresholds(self._given))

    @property
    def remaining_mass(self) -> Any:
        """The probability of all that has not been drawn, accurate even when it is tiny."""
        masses = self._sampling.core.masses(self._given)
        return masses[0] if self._options.batch is None else np.array(masses)

    def _iterate(self) -> Iterator[Ints]:
        while not self.exhausted:
            with self._alone():
                if self._given >= self._found:
                    # Small rounds waste little in a short loop. Later ones must keep growing,
                    # as each passes over all the earlier children of the prefixes it visits.
                    size = max(min(_FIRST_ROUND + self._given, _USUAL_ROUND), self._given // 8)
                    self._find(self._given + size)
                [((tokens, _, lengths, *_), _, _)] = self._sampling.core.results(
                    self._given, self._given + 1
                )
                self._given += 1
            if len(lengths):  # else it was a dead end
                yield tokens

    def _find(self, total: int) -> None:
        if total > self._found:
            core = self._sampling.core.resume(total)
            Search(core, self._options, self._options.copy_state())._run(self._step)
            core.absorb()
            self._found = total

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._drawing.acquire(blocking=False):
            raise RuntimeError("this sampler is already drawing, in another thread or a callback")
        try:
            yield
        finally:
            self._drawing.release()
