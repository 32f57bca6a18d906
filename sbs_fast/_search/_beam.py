"""Beam search and greedy search."""

from typing import Any, Generic, Literal, TypeAlias, Unpack, cast, overload

from .. import _core
from .._base import _checks
from .._results._batches import HypothesisBatch, hypotheses_of
from .._results._kinds import Found
from .._results._single import Hypotheses
from ._driver import Driver
from ._native_step import NativeStep
from ._options import Common, Options, PerInput, refuse_keywords
from ._search import Search
from ._step import StepFunction

EarlyStopping: TypeAlias = bool | Literal["never"]

_FOR_SAMPLING = frozenset(["seed", "top_k", "top_p", "min_p"])


class _Keywords(Common, total=False):
    length_penalty: float
    early_stopping: EarlyStopping
    normalize: bool


def _options(k: Any, common: dict[str, Any]) -> Options:
    if not _FOR_SAMPLING.isdisjoint(common):
        refuse_keywords(sorted(_FOR_SAMPLING.intersection(common)))
    return Options(k, seed=0, **common)


def _start_beam(
    k: Any,
    /,
    *,
    length_penalty: Any = 1.0,
    early_stopping: Any = False,
    normalize: Any = True,
    **common: Any,
) -> Driver:
    options = _options(k, common)
    core = _core.Search.likeliest(
        options.inputs,
        _checks.real("length_penalty", length_penalty, -30, 30, "from -30 to 30"),
        _checks.flag("normalize", normalize),
        False,
        _stopping(early_stopping),
    )
    return Driver(core, options)


def _start_greedy(**common: Any) -> Driver:
    options = _options(1, common)
    return Driver(
        _core.Search.likeliest(options.inputs, 1.0, True, True, _core.Stopping.at_once), options
    )


class BeamSearch(Search, Generic[Found]):
    """`beam_search` for callers who own the loop, used as `StochasticBeamSearch` is."""

    @overload
    def __init__(
        self: "BeamSearch[Hypotheses]",
        k: int,
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[_Keywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "BeamSearch[HypothesisBatch]",
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[_Keywords],
    ) -> None: ...
    def __init__(
        self,
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        length_penalty: float = 1.0,
        early_stopping: EarlyStopping = False,
        normalize: bool = True,
        batch: int | None = None,
        **common: Unpack[Common],
    ) -> None:
        driver = _start_beam(
            k,
            max_length=max_length,
            length_penalty=length_penalty,
            early_stopping=early_stopping,
            normalize=normalize,
            batch=batch,
            **common,
        )
        super().__init__(driver)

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
        **common: Unpack[Common],
    ) -> None: ...
    @overload
    def __init__(
        self: "GreedySearch[HypothesisBatch]",
        *,
        max_length: PerInput[int],
        batch: int,
        **common: Unpack[Common],
    ) -> None: ...
    def __init__(
        self, *, max_length: PerInput[int], batch: int | None = None, **common: Unpack[Common]
    ) -> None:
        super().__init__(_start_greedy(max_length=max_length, batch=batch, **common))

    def result(self) -> Found:
        """Return the sequence of a search that is done; with `batch`, one for each input."""
        return cast(Found, hypotheses_of(self._driver.columns(), self.batch))


def _stopping(early_stopping: object) -> _core.Stopping:
    if isinstance(early_stopping, str):
        if early_stopping != "never":
            raise ValueError(
                f"early_stopping must be True, False or 'never', not {early_stopping!r}"
            )
        return _core.Stopping.when_hopeless
    at_once = _checks.flag("early_stopping", early_stopping)
    return _core.Stopping.at_once if at_once else _core.Stopping.when_behind


@overload
def beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: int,
    batch: None = None,
    **keywords: Unpack[_Keywords],
) -> Hypotheses: ...
@overload
def beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int,
    **keywords: Unpack[_Keywords],
) -> HypothesisBatch: ...
def beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int | None = None,
    **keywords: Unpack[_Keywords],
) -> Hypotheses | HypothesisBatch:
    """Find up to k likely sequences, best first by `log_prob / length ** length_penalty`.

    An end token among a step's best k extensions makes a candidate, and the best k other
    extensions go on. With k candidates, the search stops once no live prefix would beat the worst
    of them at its present length; with `early_stopping=True` at once; and with "never" only once
    none can at any length, unless a value is above 0. These are the rules of transformers.

    Args:
        step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        k: The width of the beam.
        max_length: The most tokens generated, end token included.
        batch: A number of inputs to decode in lockstep, as in `stochastic_beam_search`.
        **keywords: `length_penalty` (1.0); `early_stopping` (False); `normalize` (True; False
            takes the values for log-probabilities as they stand); and the common keywords of
            `stochastic_beam_search`.
    """
    driver = _start_beam(k, max_length=max_length, batch=batch, **keywords)
    driver.run(step)
    return hypotheses_of(driver.columns(), batch)


@overload
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: int,
    batch: None = None,
    **common: Unpack[Common],
) -> Hypotheses: ...
@overload
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: PerInput[int],
    batch: int,
    **common: Unpack[Common],
) -> HypothesisBatch: ...
def greedy_search(
    step: StepFunction | NativeStep,
    *,
    max_length: PerInput[int],
    batch: int | None = None,
    **common: Unpack[Common],
) -> Hypotheses | HypothesisBatch:
    """Take the best token at each step until the first end token.

    It takes the common keywords of `beam_search`. The score is the log-probability per token.
    """
    driver = _start_greedy(max_length=max_length, batch=batch, **common)
    driver.run(step)
    return hypotheses_of(driver.columns(), batch)
