"""What a `Batcher` needs from a model."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from .._base._arrays import Ints
from .._search._step import Beams


@runtime_checkable
class Engine(Protocol):
    """A model that serves requests of any depths in one call.

    A request is whatever `prepare` returns, and holds that input's cache. If it has a `len`, that
    is how many tokens its first step reads, so that not too many long ones start at once.

    An engine that can read a long input in pieces may add the methods `unread` and `prefill`,
    and one that can score given tokens may add `score`.
    """

    def prepare(self, inputs: Any, max_length: int, /) -> Any:
        """Check one input, and return its request or raise.

        It runs on the thread that submits, perhaps during a `step`, so it leaves the model alone.
        """

    def step(self, requests: Sequence[Any], beams: Sequence[Beams], /) -> Sequence[Any]:
        """Return for each request what a step callback would return for its `Beams`.

        Depth 0 comes again for each round of a `DistinctSearch`.

        A request that gets `...` comes again with the same `Beams`, so that a long input can be
        read over several calls. If it raises, it must leave the requests as they were: each is then
        tried alone.
        """

    def release(self, request: Any, /) -> None:
        """Free what a request holds. It is called once, however the request ends."""


@runtime_checkable
class PrefillingEngine(Protocol):
    """The optional methods of an `Engine`. They are called only before a request's first step."""

    def unread(self, request: Any, /) -> int:
        """Return how many tokens of its input the request's first step would have to read."""

    def prefill(self, request: Any, tokens: int, /) -> None:
        """Read about so many of those tokens, and at least one. There are more than that left."""


@runtime_checkable
class ScoringEngine(Protocol):
    """The optional method of an `Engine` that `Batcher.score` needs."""

    def score(self, request: Any, continuations: list[Ints], rows: int, /) -> Iterator[Any]:
        """Check the tokens, and return an iterator over the logits from which each would be drawn.

        Those come in order, as matrices of at most so many rows. This runs on the thread that
        submits, so the model may work only once the iterator is read.
        """
