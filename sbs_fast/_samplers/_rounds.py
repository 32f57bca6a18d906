"""The rounds of a sampler, and the handing out of what they find."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from .. import _core
from .._base import _checks
from .._base._arrays import Floats, Ints
from .._base._forks import now_and_after_forks
from .._base._locks import NonBlockingLock, holding
from .._base._npz import AnyPath
from .._results._batches import samples_of
from .._results._columns import Columns
from .._search._driver import Driver
from .._search._keywords import PerInput
from .._search._native_step import NativeStep
from .._search._options import Options
from .._search._step import StepFunction
from . import _checkpoint
from ._checkpoint import Progress
from ._collect import USUAL_ROUND, Collection, Key
from ._restore import restore

Output = TypeVar("Output")

ALREADY_DRAWING = "this sampler is already drawing, in another thread or a callback"

_FIRST_ROUND = 8
_LATER_DRAW = (
    "a later draw leaves out the earlier ones, so its own weights would be wrong; "
    "use sampler.samples, which holds them all"
)
_PASSED_OVER = (
    "iteration or collect has passed over a draw, so the number of draws depends on what was drawn "
    "and the weights would be biased; take a fixed number with draw"
)
_CHANGED_MODEL = (
    "the model or the constraint has changed since this sampler's earlier draws, so the draws "
    "follow no one distribution, and have no weights or remaining mass; start a new Sampler"
)


class Rounds:
    """Counts the draws that the caller has been given; rounds may have found more.

    Whatever is raised, at any moment, leaves that count as it was.
    """

    def __init__(
        self,
        step: StepFunction | NativeStep,
        options: Options,
        on_all_given: Callable[[], None] | None = None,
    ) -> None:
        """`on_all_given` is called before a round if none of one input's draws is waiting."""
        options.keep_own_state()
        self._step = step
        self._options = options
        self._on_all_given = on_all_given
        self._core = _core.Rounds(options.inputs)
        self._largest_round = _checks.MAX_DRAWS
        if (max_rows := options.values["max_rows"]) is not None:
            self._largest_round = min(max_rows // max(options.count, 1), _checks.MAX_DRAWS)
        self._given: Any = 0  # an array once the inputs' counts have differed
        self._has_passed_over = False
        self._lock = NonBlockingLock(ALREADY_DRAWING)
        now_and_after_forks(Rounds._make_lock, self)

    def _make_lock(self) -> None:
        self._growing = (
            threading.RLock()
        )  # keeps readers, who take no other lock, from a moving tree

    def save(self, path: AnyPath) -> None:
        with self._lock.hold():
            progress = Progress(self._core.store(), self._given, self._has_passed_over)
        _checkpoint.save(path, self._options, progress)

    def resume(self, progress: Progress) -> None:
        self._core = restore(self._options, progress)
        self._given, self._has_passed_over = progress.given, progress.has_passed_over

    def draw(self, n: PerInput[int], convert: Callable[[Any], Output]) -> Output:
        """Hand out the next n draws, as `convert` makes them from `Samples`."""
        counts = _checks.per_input("n", n, self._options.batch, _checks.round_size, np.int64)

        def take() -> Output:
            begin, end = self._given, self._given + counts
            self._find(end)
            self._given = end
            earlier = [begin] * self._options.count if isinstance(begin, int) else begin.tolist()
            reasons = [_LATER_DRAW if count else None for count in earlier]
            return convert(self._samples(begin, end, reasons))

        return self._all_or_nothing(take)

    def collect(self, n: PerInput[int], key: Key | None, max_draws: int | None) -> Any:
        """Hand out draws until n of them are sequences with distinct keys, and return those."""

        def take() -> Any:
            collection = Collection(self._core, self._options, self._given, n, key, max_draws)
            while self._find(collection.read_on()):
                pass
            columns = collection.columns()
            self._given = collection.ends
            self._has_passed_over |= collection.has_passed_over
            return samples_of(columns, self._options.batch)

        return self._all_or_nothing(take)

    def iterate(self, read: Callable[[_core.Rounds, int], Output | None]) -> Iterator[Output]:
        """Hand out one input's sequences singly. `read` gives a draw, or None for a dead end."""

        def take() -> Output | None:
            while not self._has_given_all or self._find_more():
                self._given += 1
                if (drawn := read(self._core, self._given - 1)) is not None:
                    return drawn
                self._has_passed_over = True
            return None

        return _Draws(lambda: self._all_or_nothing(take))

    @property
    def _has_given_all(self) -> bool:
        """Whether none of one input's draws is waiting to be given."""
        return bool(self._given >= self._core.found())

    @property
    def samples(self) -> Any:
        is_biased = self._has_passed_over and not self.exhausted
        return self._samples(
            0, self._given, [_PASSED_OVER] * self._options.count if is_biased else None
        )

    @property
    def exhausted(self) -> bool:
        with holding(self._growing):
            return not self._core.has_more_than(self._given)

    @property
    def remaining_masses(self) -> Floats:
        with holding(self._growing):
            masses, changed = self._core.masses_after(self._given), self._core.changed_inputs()
        if changed and masses[changed].any():
            raise ValueError(_CHANGED_MODEL)
        return masses

    def _samples(self, begin: int | Ints, end: int | Ints, reasons: list[str | None] | None) -> Any:
        with holding(self._growing):
            found, changed = self._core.results(begin, end), self._core.changed_inputs()
        for index in changed:
            reasons = reasons or [None] * self._options.count
            reasons[index] = _CHANGED_MODEL
        columns = Columns(**found, seeds=self._options.seeds, why_no_weights=reasons)
        return samples_of(columns, self._options.batch)

    def _find_more(self) -> bool:
        # Small rounds waste little in a short loop.
        self._find(self._given + min(_FIRST_ROUND + self._given, USUAL_ROUND, self._largest_round))
        return not self._has_given_all

    def _find(self, wanted: int | Ints) -> bool:
        """Run rounds until there are this many draws, or no more. Say whether any was needed."""
        has_run = False
        while (search := self._core.start_round(wanted, self._largest_round)) is not None:
            if self._on_all_given and self._has_given_all:
                self._on_all_given()
            Driver(search, self._options).run(self._step)
            with holding(self._growing):
                self._core.absorb_round()
            has_run = True
        return has_run

    def _all_or_nothing(self, take: Callable[[], Output]) -> Output:
        before = None
        try:
            with self._lock.hold():
                before = self._given, self._has_passed_over
                try:
                    return take()
                except BaseException:  # here, since another thread may draw once the lock is free
                    (self._given, self._has_passed_over), before = before, None
                    raise
        except BaseException:  # Ctrl-C as the lock was released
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
