"""One request of a batcher, from its submission until its future is settled."""

import math
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._search._beam import BeamSearch, GreedySearch
from .._search._step import Beams
from .._search._stochastic import StochasticBeamSearch

AnySearch: TypeAlias = BeamSearch | GreedySearch | StochasticBeamSearch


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

    search: AnySearch
    request: Any
    deadline: float
    future: Future[Any]
    number: int = 0
    start_time: float = math.nan
    is_prefilled: bool = False
    steps: int = 0

    def beams(self) -> Beams | None:
        """None once the search is done, which its owner can bring about at any moment."""
        try:
            return self.search.beams
        except RuntimeError:
            return None

    def due_time(self) -> float:
        return -math.inf if self.future.cancelled() else self.deadline
