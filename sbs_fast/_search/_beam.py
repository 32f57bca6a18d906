"""Beam search and greedy search."""

from typing import Any, Generic, Unpack, cast, overload

from .. import _core
from .._results._batches import HypothesisBatch, hypotheses_of
from .._results._kinds import Found
from .._results._single import Hypotheses
from ._driver import Driver
from ._keywords import BEAM, GREEDY, BeamKeywords, GreedyKeywords, PerInput
from ._native_step import NativeStep
from ._options import Options
from ._search import Search
from ._step import StepFunction

_STOPPING = {
    True: _core.Stopping.at_once,
    False: _core.Stopping.when_behind,
    "never": _core.Stopping.when_hopeless,
}


def _start_beam(k: Any, max_length: Any, batch: Any, keywords: BeamKeywords) -> Driver:
    options = Options(BEAM, k, max_length, batch, keywords)
    values = options.values
    core = _core.Search.beam_search(
        options.inputs,
        values["length_penalty"],
        values["normalize"],
        False,
        _STOPPING[values["early_stopping"]],
    )
    return Driver(core, options)


def _start_greedy(max_length: Any, batch: Any, keywords: GreedyKeywords) -> Driver:
    options = Options(GREEDY, 1, max_length, batch, keywords)
    core = _core.Search.beam_search(options.inputs, 1.0, True, True, _core.Stopping.at_once)
    return Driver(core, options)


class BeamSearch(Search, Generic[Found]):
    """`beam_search` for callers who own the loop, used as `StochasticBeamSearch` is."""

    @overload
    def __init__(
        self: "BeamSearch[Hypotheses]",
        k: int,
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[BeamKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "BeamSearch[HypothesisBatch]",
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[BeamKeywords],
    ) -> None: ...
    @BEAM.shown_in_help
    def __init__(
        self,
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        **keywords: Unpack[BeamKeywords],
    ) -> None:
        """Start a search.

        Args:
            k: (per input) The width of the beam.
        """
        super().__init__(_start_beam(k, max_length, batch, keywords))

    def result(self) -> Found:
        """Return the best sequences of a search that is done; with `batch`, for each input."""
        return cast(Found, hypotheses_of(self._driver.columns(), self.batch))


class GreedySearch(Search, Generic[Found]):
    """`greedy_search` for callers who own the loop, used as `StochasticBeamSearch` is."""

    @overload
    def __init__(
        self: "GreedySearch[Hypotheses]",
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[GreedyKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "GreedySearch[HypothesisBatch]",
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[GreedyKeywords],
    ) -> None: ...
    @GREEDY.shown_in_help
    def __init__(
        self,
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        **keywords: Unpack[GreedyKeywords],
    ) -> None:
        """Start a search."""
        super().__init__(_start_greedy(max_length, batch, keywords))

    def result(self) -> Found:
        """Return the sequence of a search that is done; with `batch`, one for each input."""
        return cast(Found, hypotheses_of(self._driver.columns(), self.batch))


@overload
def beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: int,
    batch: None = None,
    **keywords: Unpack[BeamKeywords],
) -> Hypotheses: ...
@overload
def beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int,
    **keywords: Unpack[BeamKeywords],
) -> HypothesisBatch: ...
@BEAM.shown_in_help
def beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int | None = None,
    **keywords: Unpack[BeamKeywords],
) -> Hypotheses | HypothesisBatch:
    """Find up to k likely sequences, best first by `log_prob / length ** length_penalty`.

    An end token among a step's best k extensions makes a candidate, and the best k other
    extensions go on. That and the rules for stopping are those of transformers.

    Args:
        step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        k: (per input) The width of the beam.

    Example:
        >>> beam_search(lambda beams: np.log([[0.3, 0.7]] * len(beams)), 2, max_length=1).tokens
        array([[1],
               [0]])
    """
    driver = _start_beam(k, max_length, batch, keywords)
    driver.run(step)
    return hypotheses_of(driver.columns(), batch)


@overload
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: int,
    batch: None = None,
    **keywords: Unpack[GreedyKeywords],
) -> Hypotheses: ...
@overload
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: PerInput[int],
    batch: int,
    **keywords: Unpack[GreedyKeywords],
) -> HypothesisBatch: ...
@GREEDY.shown_in_help
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: PerInput[int],
    batch: int | None = None,
    **keywords: Unpack[GreedyKeywords],
) -> Hypotheses | HypothesisBatch:
    """Take the best token at each step until the first end token.

    The result's score is its log-probability per token.

    Args:
        step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.

    Example:
        >>> greedy_search(lambda beams: np.log([[0.3, 0.7]]), max_length=3).tokens
        array([[1, 1, 1]])
    """
    driver = _start_greedy(max_length, batch, keywords)
    driver.run(step)
    return hypotheses_of(driver.columns(), batch)
