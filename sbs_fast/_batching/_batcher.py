"""Continuous batching: requests come and go while the model runs."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from types import TracebackType
from typing import Any, Self, overload

import numpy as np

from .._base import _checks, _sequences
from .._results._single import Hypotheses, Samples
from .._samplers._distinct import DistinctSearch
from .._search._beam import BeamSearch, GreedySearch
from .._search._stochastic import StochasticBeamSearch
from ._engine import Engine, PrefillingEngine, ScoringEngine
from ._futures import in_order, progress_bar
from ._job import AnySearch, LogitsHook, StepHook
from ._scheduler import MAX_REQUESTS, Scheduler
from ._scoring import Scores, Scoring

# Enough for a matmul's full speed, and few enough to leave room for other requests.
_SCORED_ROWS = 64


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
        self,
        inputs: Any,
        search: BeamSearch | GreedySearch,
        timeout: float | None = None,
        *,
        on_step: StepHook | None = None,
        process_logits: LogitsHook | None = None,
    ) -> Future[Hypotheses]: ...
    @overload
    def submit(
        self,
        inputs: Any,
        search: StochasticBeamSearch | DistinctSearch,
        timeout: float | None = None,
        *,
        on_step: StepHook | None = None,
        process_logits: LogitsHook | None = None,
    ) -> Future[Samples]: ...
    def submit(
        self,
        inputs: Any,
        search: AnySearch,
        timeout: float | None = None,
        *,
        on_step: StepHook | None = None,
        process_logits: LogitsHook | None = None,
    ) -> Future[Any]:
        """Queue one input with a new search of its own, from any thread.

        An input that the engine refuses, such as one too long for the model, raises here. The
        future can be cancelled until it is done. `timeout` seconds from now, the search is cut off
        and gives what it has. The future raises `TimeoutError` if it has no token by then, or if
        the request has waited in line so long that it could not finish.

        `process_logits(beams, logits)` returns what the search gets in place of the engine's
        output, which it may change. `on_step(search)` is called after each step. Both run on the
        batcher's thread, and an exception from either fails this request alone.
        """
        if not isinstance(search, AnySearch):
            raise TypeError(
                "search must be a BeamSearch, a GreedySearch, a StochasticBeamSearch or a "
                f"DistinctSearch, not {type(search).__name__}"
            )
        if search.batch is not None:
            raise ValueError("a request is one input, so its search must not have batch")
        hooks = {"on_step": on_step, "process_logits": process_logits}
        for name, hook in hooks.items():
            if hook is not None and not callable(hook):
                raise TypeError(f"{name} must be a function, not {type(hook).__name__}")
        return self._queue(inputs, search.max_length, lambda _: search, timeout, **hooks)

    def score(
        self, inputs: Any, continuations: Any, timeout: float | None = None, *, top: int = 0
    ) -> Future[list[Scores]]:
        """Queue one input, for the log-probabilities of each of some lists of tokens after it.

        The tokens are read in chunks, between the steps of other requests. With `top`, each place
        also gets that many of its likeliest tokens. After `timeout` seconds the future raises
        `TimeoutError`.
        """
        if not isinstance(engine := self._engine, ScoringEngine):
            raise TypeError(f"{type(engine).__name__} has no method score")
        flat = _sequences.checked(
            "continuations", _sequences.flatten("continuations", continuations)
        )
        tokens = np.split(flat.tokens.astype(np.int64), flat.starts[1:])[:-1]
        top = _checks.integer("top", top, 0, _checks.HIGHEST_TOKEN)
        rows = min(self._max_rows, _SCORED_ROWS)

        def start(request: Any) -> Scoring:
            return Scoring(engine.score(request, tokens, rows), tokens, top, rows)

        return self._queue(inputs, max(map(len, tokens), default=0), start, timeout)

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

    def _queue(
        self, inputs: Any, length: int, start: Callable[[Any], Any], timeout: Any, **hooks: Any
    ) -> Future[Any]:
        timeout = math.inf if timeout is None else timeout
        timeout = _checks.real("timeout", timeout, -math.inf, math.inf, "a number of seconds")
        request = self._engine.prepare(inputs, length)
        try:
            return self._scheduler.add(request, start(request), timeout, **hooks)
        except Exception:
            self._engine.release(request)
            raise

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
