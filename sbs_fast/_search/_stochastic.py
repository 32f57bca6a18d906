"""Stochastic beam search."""

from typing import Generic, Unpack, cast, overload

from .. import _core
from .._base._seeds import Seeds
from .._results._batches import SampleBatch, samples_of
from .._results._kinds import Sampled
from .._results._single import Samples
from ._driver import Driver
from ._native_step import NativeStep
from ._options import Common, Options, PerInput, SamplingKeywords
from ._search import Search
from ._step import StepFunction


def _start(options: Options) -> Driver:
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
    def __init__(
        self,
        k: PerInput[int],
        *,
        max_length: PerInput[int],
        seed: Seeds = None,
        top_k: PerInput[int | None] = None,
        top_p: PerInput[float | None] = None,
        min_p: PerInput[float | None] = None,
        batch: int | None = None,
        **common: Unpack[Common],
    ) -> None:
        options = Options(
            k,
            max_length=max_length,
            seed=seed,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            batch=batch,
            **common,
        )
        super().__init__(_start(options))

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
        k: How many to draw. A tree with fewer leaves gives them all.
        max_length: The most tokens generated, end token included.
        batch: A number of inputs to decode in lockstep. The result is then a list, and an option
            that describes an input may be a list too.
        **keywords: `seed` (None, an int, a `numpy.random.Generator`, or one int for each input);
            `top_k`, `top_p` and `min_p`, applied in that order; and the common keywords `eos`,
            `bos`, `min_length`, `temperature`, `mask_below`, `state`, `state_axis`,
            `constraint`, `stop`, `penalties`, `threads` and `record_tree`.
    """
    driver = _start(Options(k, max_length=max_length, batch=batch, **keywords))
    driver.run(step)
    return samples_of(driver.columns(), batch)
