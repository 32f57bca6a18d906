"""The rounds of a sampler, and the handing out of what they find."""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import _checks, _core
from ._beams import StepFunction
from ._native import NativeStep
from ._options import Options
from ._results import Samples
from ._search import Search
from ._stochastic import Sampling

Output = TypeVar("Output")

_FIRST_ROUND, _USUAL_ROUND = 8, 256
_LATER_DRAW = (
    "a later draw leaves out the earlier ones, so its own weights would be wrong; "
    "use sampler.samples, which holds them all"
)
_PASSED_OVER = (
    "iteration has passed over a dead end, so the number of draws depends on what was drawn and "
    "the weights would be biased; take a fixed number with draw"
)


class Rounds:
    """Counts the draws that the caller has been given; rounds may have found more.

    Whatever is raised, at any moment, leaves that count as it was.
    """

    def __init__(
        self,
        step: StepFunction | NativeStep,
        options: Options,
        sampling: Sampling,
        max_rows: int | None = None,
        on_all_given: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_all_given` is called before a round if no earlier draw is waiting to be given."""
        self._step = step
        self._options = options
        self._sampling = sampling
        self._on_all_given = on_all_given
        self._largest_round = _checks.MOST_DRAWS
        if max_rows is not None:
            inputs = max(options.inputs, 1)
            self._largest_round = _checks.integer("max_rows", max_rows, inputs, 2**63) // inputs
        self._given = 0
        self._has_passed_over = False
        self._drawing = threading.Lock()

    def draw(self, n: int, convert: Callable[[Any], Output]) -> Output:
        """Hand out the next n draws, as `convert` makes them from `Samples`."""
        n = _checks.integer("n", n, 0, _checks.MOST_DRAWS)

        def take() -> Output:
            begin, end = self._given, self._given + n
            self._find(end)
            self._given = end
            results = self._sampling.core.results(begin, end)
            return convert(self._sampling.wrap(results, _LATER_DRAW if begin else None))

        return self._all_or_nothing(take)

    def iterate(self, convert: Callable[["_core._Leaves"], Output]) -> Iterator[Output]:
        """Hand out one input's sequences singly, as `convert` makes them from their columns."""

        def take() -> Output | None:
            core = self._sampling.core
            while self._given < core.found or not self.exhausted:
                if self._given >= core.found:  # small rounds waste little in a short loop
                    size = min(_FIRST_ROUND + self._given, _USUAL_ROUND, self._largest_round)
                    self._find(self._given + size)
                [(leaves, _, _)] = core.results(self._given, self._given + 1)
                _, _, lengths, log_probs, _, _ = leaves
                if len(log_probs) == 0:
                    break
                self._given += 1
                if len(lengths):
                    return convert(leaves)
                self._has_passed_over = True
            return None

        return _Draws(lambda: self._all_or_nothing(take))

    @property
    def samples(self) -> Samples | list[Samples]:
        is_biased = self._has_passed_over and not self.exhausted
        results = self._sampling.core.results(0, self._given)
        return self._sampling.wrap(results, _PASSED_OVER if is_biased else None)

    @property
    def exhausted(self) -> bool:
        return not self._has_more_than(self._given)

    @property
    def remaining_masses(self) -> list[float]:
        return self._sampling.core.masses(self._given)

    def _has_more_than(self, count: int) -> bool:
        return max(self._sampling.core.thresholds(count), default=-math.inf) > -math.inf

    def _find(self, total: int) -> None:
        core = self._sampling.core
        while core.found < total and self._has_more_than(core.found):
            if core.found <= self._given:
                self._on_all_given()
            size = min(total - core.found, self._largest_round)
            search = core.resume(core.found + size)
            Search(search, self._options, self._options.copy_state(), size)._run(self._step)
            search.absorb()

    def _all_or_nothing(self, take: Callable[[], Output]) -> Output:
        # Only `with` is sure to release a lock after Ctrl-C, and it cannot decline to wait.
        if self._drawing.locked():
            raise RuntimeError("this sampler is already drawing, in another thread or a callback")
        before = None
        try:
            with self._drawing:
                before = self._given, self._has_passed_over
                return take()
        except BaseException:
            if before is not None:
                self._given, self._has_passed_over = before
            raise


class _Draws(Iterator[Output]):
    """Unlike a generator, it goes on after an exception."""

    def __init__(self, take: Callable[[], Output | None]) -> None:
        self._take = take

    def __next__(self) -> Output:
        try:
            drawn = self._take()
        except StopIteration as error:  # which would pass for the end of the tree
            raise RuntimeError("the step raised StopIteration") from error
        if drawn is None:
            raise StopIteration
        return drawn
