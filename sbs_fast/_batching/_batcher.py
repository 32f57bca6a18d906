"""Continuous batching: requests come and go while the model runs."""

import math
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from types import TracebackType
from typing import Any, Self, overload

from .._base import _checks
from .._results._single import Hypotheses, Samples
from .._search._beam import BeamSearch, GreedySearch
from .._search._stochastic import StochasticBeamSearch
from ._engine import Engine, PrefillingEngine
from ._futures import in_order, progress_bar
from ._job import AnySearch
from ._scheduler import MAX_REQUESTS, Scheduler


class Batcher:
    """Runs many searches at once, joining their live rows into one call of the model.

    Leaving a `with` block waits for the open requests, or cancels them if an exception leaves it.

    Args:
        engine: A model from `models.load`, or an `Engine` of your own.
        max_rows: The most rows in a call. A request with a larger k runs alone.
        max_prefill_tokens: The most tokens of new prompts and sources that a call reads. A lower
            number holds up the running requests less, and a higher one reads long inputs sooner.
            The default is 256, or 1,024 for an engine that reads each input whole.
    """

    def __init__(
        self, engine: Engine, *, max_rows: int = 128, max_prefill_tokens: int | None = None
    ) -> None:
        if not isinstance(engine, Engine):
            raise TypeError(
                "engine must have prepare, step and release, as a model from "
                f"models.load does; {type(engine).__name__} does not"
            )
        self._engine = engine
        self._max_rows = _checks.draw_count("max_rows", max_rows)
        if max_prefill_tokens is None:
            max_prefill_tokens = 256 if isinstance(engine, PrefillingEngine) else 1024
        budget = _checks.draw_count("max_prefill_tokens", max_prefill_tokens)
        self._scheduler = Scheduler(engine, self._max_rows, budget)

    @overload
    def submit(
        self, inputs: Any, search: BeamSearch | GreedySearch, timeout: float | None = None
    ) -> Future[Hypotheses]: ...
    @overload
    def submit(
        self, inputs: Any, search: StochasticBeamSearch, timeout: float | None = None
    ) -> Future[Samples]: ...
    def submit(self, inputs: Any, search: AnySearch, timeout: float | None = None) -> Future[Any]:
        """Queue one input with a new search of its own, from any thread.

        An input that the engine refuses, such as one too long for the model, raises here. The
        future can be cancelled until it is done. `timeout` seconds from now, the search is cut off
        and gives what it has. The future raises `TimeoutError` if it has no token by then, or if
        the request has waited in line so long that it could not finish.
        """
        if not isinstance(search, AnySearch):
            raise TypeError(
                "search must be a BeamSearch, a GreedySearch or a StochasticBeamSearch, "
                f"not {type(search).__name__}"
            )
        if search.batch is not None:
            raise ValueError("a request is one input, so its search must not have batch")
        timeout = math.inf if timeout is None else timeout
        timeout = _checks.real("timeout", timeout, -math.inf, math.inf, "a number of seconds")
        request = self._engine.prepare(inputs, search.max_length)
        try:
            return self._scheduler.add(request, search, timeout)
        except Exception:
            self._engine.release(request)
            raise

    def map(
        self,
        pairs: Iterable[tuple[Any, AnySearch]],
        *,
        progress: bool = False,
        return_exceptions: bool = False,
    ) -> Generator[Any, None, None]:
        """Yield the result of each (inputs, search) pair, in order.

        It reads at most `2 * max_rows` pairs ahead, and closing it cancels those.

        Args:
            pairs: Any iterable, read as it is needed.
            progress: Whether to show a tqdm bar.
            return_exceptions: Whether to yield a failed request's exception in its place. By
                default it is raised after every earlier result, with a note that names the pair.
        """
        ahead = min(2 * self._max_rows, MAX_REQUESTS // 2)
        tasks = in_order(enumerate(self._submit_each(iter(pairs))), ahead)
        with progress_bar(progress, pairs) as count, closing(tasks):
            for position, future in tasks:
                failure = future.exception()
                if failure is not None and not return_exceptions:
                    failure.add_note(f"while decoding pair {position}")
                    raise failure
                count(1)
                yield future.result() if failure is None else failure

    def close(self, *, cancel: bool = False) -> None:
        """Take no more requests, and wait for the open ones. `cancel`, or Ctrl-C, cancels them."""
        try:
            self._scheduler.close(cancel)
        except BaseException:
            self._scheduler.close(cancel=True)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close(cancel=kind is not None)

    def _submit_each(self, pairs: Iterator[tuple[Any, Any]]) -> Iterator[Future[Any]]:
        for pair in pairs:
            try:
                if not isinstance(pair, tuple | list) or len(pair) != 2:
                    raise TypeError("each item of pairs must be (inputs, search)")
                future = self.submit(*pair)
            except Exception as error:
                if self._scheduler.is_closed:
                    raise
                future = Future()
                future.set_exception(error)
            yield future
