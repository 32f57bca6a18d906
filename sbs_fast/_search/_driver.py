"""The loop between the core and a step callback."""

import threading
from functools import partial
from typing import Any

from numpy import ndarray

from .. import _core
from .._base._arrays import FLOATS, Bools, Ints
from .._base._step_rows import PRIVATE_PARENTS
from .._constraints._grammar import RowGrammars
from .._results._columns import Columns
from . import _native_step, _state
from ._native_step import NativeStep
from ._options import Options
from ._step import Beams, SearchHandle, StepFunction, checked_output


def check_step(step: Any) -> None:
    if not (callable(step) or isinstance(step, NativeStep)):
        raise TypeError(f"step must be a callable or a NativeStep, not {type(step).__name__}")


def _advance_with(
    core: _core.Search, grammars: RowGrammars | None, stop: Any, logits: Any, done: Bools | None
) -> Ints | None:
    return core.advance_with(
        logits, done, None if grammars is None else grammars.bitmasks(core), stop
    )


class Driver:
    """Keeps the `Beams` and the model's state in step with a search of the core."""

    def __init__(self, core: _core.Search, options: Options) -> None:
        self.options = options
        self._core = core
        self._handle = SearchHandle(core, options.values["bos"] is not None, options.count)
        self._take_step = core.advance
        if options.constraints.grammars or options.stop_function:
            self._take_step = partial(
                _advance_with, core, options.constraints.follow_grammars(), options.stop_function
            )
        self._beams: Beams | None = None
        # The core's version and depth when it gave those beams, and their number of rows.
        self._version, self._depth, self._count = -1, 0, 0
        # Holds the next state while the core may be ahead, where Ctrl-C can leave it.
        self._unfollowed: tuple[Any] | None = (options.state,)
        self._version_seen: dict[int, int] = {}  # by thread, from reading beams until advancing

    def current_beams(self) -> Beams | None:
        """None once the search is done."""
        if self._unfollowed and not self._handle.lock.locked():
            with self._handle.hold():
                core = self._core
                if self._unfollowed and (version := core.version()) != self._version:
                    self._follow(core.rows(), version, core.depth(), *self._unfollowed)
                self._unfollowed = None
        return self._beams

    def read_beams(self) -> Beams:
        beams, self._version_seen[threading.get_ident()] = self._live_beams()
        return beams

    def advance(self, output: Any) -> None:
        thread, (beams, version) = threading.get_ident(), self._live_beams()
        seen = self._version_seen.get(thread, version)
        try:
            with self._handle.hold():
                if self._version_seen.pop(thread, None) is None:
                    self._version_seen.clear()  # whoever read them has handed the step over
                if seen != self._version or beams is not self._beams:
                    raise RuntimeError(
                        "another thread advanced this search since beams was read, or a call that "
                        "was interrupted did; read beams again"
                    )
                self._advance(beams, output)
        except BaseException:
            self._version_seen[thread] = seen
            raise

    def cut_off(self) -> None:
        self.current_beams()
        with self._handle.hold():
            self._unfollowed = (None,)
            self._core.cut_off()
            self._beams = self._unfollowed = None

    def run(self, step: StepFunction | NativeStep) -> None:
        """Take a search that nobody else drives from its start to its end."""
        check_step(step)
        if isinstance(step, NativeStep):
            _native_step.decode(step, self._core, self.options)
            self._unfollowed = None
            return
        lock = self._handle.lock  # against readers of old beams; nobody waits for it after Ctrl-C
        self._follow(self._core.rows(), 0, 0, self.options.state)
        self._unfollowed = None
        try:
            while (beams := self._beams) is not None:
                output = step(beams)
                with lock:
                    self._advance(beams, output)
                del output  # so that the model can have its memory for the next logits
        except BaseException:
            self._core.dismiss_threads()
            raise

    def columns(self) -> Columns:
        if self.current_beams() is not None:
            raise RuntimeError("the search is not done; advance it until search.done")
        trees = self._core.explored() if self.options.values.get("record_tree") else None
        return Columns(seeds=self.options.seeds, trees=trees, **self._core.results())

    def _live_beams(self) -> tuple[Beams, int]:
        if self._unfollowed:
            self.current_beams()
        beams, version = self._beams, self._version
        if beams is None:
            raise RuntimeError("the search is done; call result()")
        return beams, version

    def _advance(self, beams: Beams, output: Any) -> None:
        count, state, done = self._count, beams.state, None
        is_matrix = type(output) is ndarray and output.dtype in FLOATS and output.ndim == 2
        if not is_matrix or len(output) != count:  # the usual case needs no call
            output, state, done = checked_output(output, state, count)
        if state is not None:
            _state.check_rows(state, count, self.options.state_axis)

        self._unfollowed = (state,)
        self._follow(self._take_step(output, done), self._version + 1, self._depth + 1, state)
        self._unfollowed = None

    def _follow(self, rows: Ints | None, version: int, depth: int, state: Any) -> None:
        beams = None
        if rows is not None:
            if state is not None:
                state = _state.gather(state, rows[PRIVATE_PARENTS], self.options.state_axis)
            self._count = count = rows.shape[1]
            beams = Beams(self._handle, version, rows, count, depth, state)
        self._beams, self._version, self._depth = beams, version, depth
