"""The loop between the core and a step callback."""

import threading
from typing import Any

from . import _core, _state
from ._arrays import Ints
from ._beams import PRIVATE_PARENTS, Beams, StepFunction, checked_done, checked_logits
from ._native import NativeStep
from ._options import Options


def check_step(step: Any) -> None:
    if not (callable(step) or isinstance(step, NativeStep)):
        raise TypeError(f"step must be a callable or a NativeStep, not {type(step).__name__}")


def _live(beams: Beams | None) -> Beams:
    if beams is None:
        raise RuntimeError("the search is done; call result()")
    return beams


class Search:
    """A search in progress, for one thread at a time."""

    def __init__(self, core: _core.Search, options: Options, state: Any, k: int) -> None:
        self._k = k
        self._core = core
        self._options = options
        rows = core.rows()
        self._beams = None if rows is None else Beams(core, rows, 0, state, options.has_bos)
        self._advancing = threading.Lock()
        self._depth_seen: dict[int, int] = {}  # by thread, from reading `beams` until advancing
        # Holds the next state while the core may be ahead of `_beams`, where Ctrl-C can leave it.
        self._unfollowed: tuple[Any] | None = None

    @property
    def k(self) -> int:
        """The most rows that an input can have."""
        return self._k

    @property
    def max_length(self) -> int:
        """The most tokens that any sequence can have, under its limit and its constraint."""
        return self._options.longest

    @property
    def batch(self) -> int | None:
        """The number of inputs, if `batch` was given."""
        return self._options.batch

    @property
    def done(self) -> bool:
        """Whether no prefix is live."""
        return self._current_beams() is None

    @property
    def beams(self) -> Beams:
        """The rows that the next call of `advance` needs logits for."""
        beams = _live(self._current_beams())
        self._depth_seen[threading.get_ident()] = beams.depth
        return beams

    def advance(self, output: Any) -> None:
        """Take one step with the logits, or the `Step`, that the model gave for `beams`.

        If it refuses them, the search is as it was and the step can be tried again. After Ctrl-C
        the step has been taken whole or not at all, so read `beams` again.
        """
        thread, beams = threading.get_ident(), _live(self._current_beams())
        seen = self._depth_seen.get(thread, beams.depth)
        try:
            with self._lock():
                if self._depth_seen.pop(thread, None) is None:
                    self._depth_seen.clear()  # whoever read them has handed the step over
                if seen != beams.depth or beams is not self._beams:
                    raise RuntimeError(
                        "another thread advanced this search since beams was read, or a call that "
                        "was interrupted did; read beams again"
                    )
                self._advance(beams, output)
        except BaseException:
            self._depth_seen[thread] = seen
            raise

    def cut_off(self) -> None:
        """End the search now, with what `max_length` at this depth would give.

        Inputs that have ended keep their results.
        """
        self._current_beams()
        with self._lock():
            self._unfollowed = (None,)
            self._core.cut_off()
            self._beams = self._unfollowed = None

    def _lock(self) -> threading.Lock:
        # Only `with` is sure to release a lock after Ctrl-C, and it cannot decline to wait.
        if self._advancing.locked():
            raise RuntimeError("another thread is advancing this search")
        return self._advancing

    def _current_beams(self) -> Beams | None:
        if self._unfollowed and not self._advancing.locked():
            with self._advancing:
                if self._unfollowed and self._beams is not None:
                    rows, depth = self._core.rows(), self._core.depth()
                    if rows is None or depth > self._beams.depth:
                        self._follow(rows, depth, *self._unfollowed)
                self._unfollowed = None
        return self._beams

    def _advance(self, beams: Beams, output: Any) -> None:
        count, state, done = beams._rows.shape[1], beams.state, None
        if isinstance(output, tuple):
            if not 1 <= len(output) <= 3:
                raise TypeError(
                    f"a tuple from the step must be (logits, state, done), not {len(output)} "
                    "items; give ragged logits as a list"
                )
            output, new_state, done = (*output, None, None)[:3]
            state = state if new_state is None else new_state
            done = None if done is None else checked_done(done, count)
        logits = checked_logits(output, count)
        if state is not None:
            _state.check_rows(state, count, self._options.state_axis)

        self._unfollowed = (state,)
        self._follow(self._core.advance(beams.depth, logits, done), beams.depth + 1, state)
        self._unfollowed = None

    def _follow(self, rows: Ints | None, depth: int, state: Any) -> None:
        if rows is None:
            self._beams = None
            return
        if state is not None:
            state = _state.gather(state, rows[PRIVATE_PARENTS], self._options.state_axis)
        self._beams = Beams(self._core, rows, depth, state)

    def _run(self, step: StepFunction | NativeStep) -> None:
        check_step(step)
        if isinstance(step, NativeStep):
            step._decode(self._core, self._options)
            self._beams = None
            return
        try:
            while (beams := self._beams) is not None:
                self._advance(beams, step(beams))
        except BaseException:
            self._core.dismiss_threads()
            raise

    def _raw_results(self) -> list["_core._Result"]:
        if not self.done:
            raise RuntimeError("the search is not done; advance it until search.done")
        return self._core.results()
