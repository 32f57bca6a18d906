"""Stochastic beam search."""

from typing import Any, Generic, Unpack, cast, overload

from .. import _core
from .._results._batches import SampleBatch, samples_of
from .._results._kinds import Sampled
from .._results._single import Samples
from ._driver import Driver
from ._keywords import SAMPLING, PerInput, SamplingKeywords
from ._native_step import NativeStep
from ._options import Options
from ._search import Search
from ._step import StepFunction


def _start(k: Any, max_length: Any, batch: Any, keywords: SamplingKeywords) -> Driver:
    options = Options(SAMPLING, k, max_length, batch, keywords)
    return Driver(_core.Search.stochastic(options.inputs), options)


class StochasticBeamSearch(Search, Generic[Sampled]):
    """`stochastic_beam_search` for callers who own the loop. It takes the same options.

    Example:
        search = StochasticBeamSearch(8, max_length=20, bos=0, eos=0, seed=1)
        while not search.done:
            search.advance(step(search.beams))
        samples = search.result()
    """

    @overload
    def __init__(
        self: "StochasticBeamSearch[Samples]",
        k: int,
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[SamplingKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "StochasticBeamSearch[SampleBatch]",
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[SamplingKeywords],
    ) -> None: ...
    @SAMPLING.shown_in_help
    def __init__(
        self,
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        **keywords: Unpack[SamplingKeywords],
    ) -> None:
        """Start a search.

        Args:
            k: (per input) How many sequences to draw. A tree with fewer leaves gives them all.
        """
        super().__init__(_start(k, max_length, batch, keywords))

    def result(self) -> Sampled:
        """Return the sample of a search that is done; with `batch`, one for each input."""
        return cast(Sampled, samples_of(self._driver.columns(), self.batch))


@overload
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: int,
    batch: None = None,
    **keywords: Unpack[SamplingKeywords],
) -> Samples: ...
@overload
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int,
    **keywords: Unpack[SamplingKeywords],
) -> SampleBatch: ...
@SAMPLING.shown_in_help
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: PerInput[int],
    *,
    max_length: PerInput[int],
    batch: int | None = None,
    **keywords: Unpack[SamplingKeywords],
) -> Samples | SampleBatch:
    """Draw k distinct sequences: an exact sample without replacement (arXiv:1903.06059).

    Args:
        step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        k: (per input) How many sequences to draw. A tree with fewer leaves gives them all.

    Example:
        >>> table = np.random.default_rng(0).normal(size=(30, 30))
        >>> len(stochastic_beam_search(lambda beams: table[beams.last], 8, max_length=9, bos=0))
        8
    """
    driver = _start(k, max_length, batch, keywords)
    driver.run(step)
    return samples_of(driver.columns(), batch)
