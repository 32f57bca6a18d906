"""One request of a batcher, from its submission until its future is settled."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._samplers._distinct import DistinctSearch
from .._search import _search
from .._search._beam import BeamSearch, GreedySearch
from .._search._step import Beams
from .._search._stochastic import StochasticBeamSearch
from ._scoring import Scoring

AnySearch: TypeAlias = BeamSearch | GreedySearch | StochasticBeamSearch | DistinctSearch
StepHook: TypeAlias = Callable[[Any], object]
LogitsHook: TypeAlias = Callable[[Beams, Any], Any]


@dataclass(eq=False)
class Job:
    """A search, with the engine's request for its input.

    Attributes:
        future: It is pending until it is settled, so that it can be cancelled at any time.
        number: Its place in the order of submission.
        start_time: When it left the waiting line.
        is_prefilled: Whether the engine's `step` has had it.
        steps: How many times its search has advanced.
    """

    search: AnySearch | Scoring
    request: Any
    deadline: float
    future: Future[Any]
    on_step: StepHook | None = None
    process_logits: LogitsHook | None = None
    number: int = 0
    start_time: float = math.nan
    is_prefilled: bool = False
    steps: int = 0

    def beams(self) -> Beams | None:
        """None once the search is done, which its owner can bring about at any moment."""
        try:
            return None if isinstance(self.search, Scoring) else self.search.beams
        except RuntimeError:
            return None

    def advance(self, beams: Beams, output: Any) -> None:
        assert not isinstance(self.search, Scoring)
        self.search.advance(self.process_logits(beams, output) if self.process_logits else output)
        self.steps += 1

    def due_time(self) -> float:
        return -math.inf if self.future.cancelled() else self.deadline

    def claim(self) -> None:
        if not isinstance(self.search, Scoring):
            _search.claim(self.search)

    def stop_reading(self) -> None:
        if isinstance(self.search, Scoring):
            self.search.close()

    def result(self) -> Any:
        """Cut the search off if it is still going."""
        if not self.steps and not self.search.done:
            what = "its last score" if isinstance(self.search, Scoring) else "its first token"
            raise TimeoutError(f"the request's time ran out before {what}")
        if not isinstance(self.search, Scoring):
            self.search.cut_off()
        return self.search.result()

    def release(self) -> None:
        if not isinstance(self.search, Scoring):
            _search.release(self.search)
