"""Stochastic beam search."""

import math
from typing import Unpack, overload

from . import _checks, _core, _seeds
from ._beams import StepFunction
from ._native import NativeStep
from ._options import Common, Options, PerInput
from ._results import Samples, SearchTree
from ._search import Search
from ._seeds import Seeds


class _Keywords(Common, total=False):
    seed: Seeds
    top_k: int | None
    top_p: float | None
    min_p: float | None


class Sampling:
    """The checked options that stochastic search adds to the common ones."""

    def __init__(
        self,
        options: Options,
        seed: Seeds,
        top_k: int | None,
        top_p: float | None,
        min_p: float | None,
    ) -> None:
        top_k = 0 if top_k is None else _checks.integer("top_k", top_k, 0, 2**63)
        top_p = 1.0 if top_p is None else _checks.real("top_p", top_p, math.ulp(0), 1, "in (0, 1]")
        min_p = 0.0 if min_p is None else _checks.real("min_p", min_p, 0, 1, "in [0, 1]")
        self._options = options
        self._seeds = _seeds.per_input(seed, options.batch)
        self.core = _core.Sampling(options.setup, self._seeds, top_k, top_p, min_p)

    def wrap(
        self, results: list["_core._Result"], why_no_weights: str | None = None
    ) -> Samples | list[Samples]:
        return self._options.one_or_all(
            [
                Samples(
                    *leaves,
                    threshold,
                    seed,
                    None if tree is None else SearchTree(*tree),
                    _why_no_weights=why_no_weights,
                )
                for (leaves, threshold, tree), seed in zip(results, self._seeds, strict=True)
            ]
        )


class StochasticBeamSearch(Search):
    """`stochastic_beam_search` for callers who own the loop. It takes the same options.

    Example:
        search = StochasticBeamSearch(8, max_length=20, bos=0, eos=0, seed=1)
        while not search.done:
            search.advance(step(search.beams))
        samples = search.result()
    """

    def __init__(
        self,
        k: int,
        *,
        max_length: PerInput,
        seed: Seeds = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        batch: int | None = None,
        **common: Unpack[Common],
    ) -> None:
        k = _checks.draw_count(k)
        options = Options(max_length, batch, **common)
        self._sampling = Sampling(options, seed, top_k, top_p, min_p)
        super().__init__(self._sampling.core.search(k), options, options.state, k)

    def result(self) -> Samples | list[Samples]:
        """Return the sample of a search that is done; with `batch`, one for each input."""
        return self._sampling.wrap(self._raw_results())


@overload
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: int,
    batch: None = None,
    **keywords: Unpack[_Keywords],
) -> Samples: ...
@overload
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: PerInput,
    batch: int,
    **keywords: Unpack[_Keywords],
) -> list[Samples]: ...
def stochastic_beam_search(
    step: StepFunction | NativeStep,
    k: int,
    *,
    max_length: PerInput,
    batch: int | None = None,
    **keywords: Unpack[_Keywords],
) -> Samples | list[Samples]:
    """Draw k distinct sequences: an exact sample without replacement (arXiv:1903.06059).

    Args:
        step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        k: How many to draw. A tree with fewer leaves gives them all.
        max_length: The most tokens generated, end token included; an int, or one per input.
        batch: A number of inputs to decode in lockstep. The result is then a list.
        **keywords: `seed` (None, an int, a `numpy.random.Generator`, or one int per input);
            `top_k`, `top_p` and `min_p`, applied in that order; and the common keywords `eos`,
            `bos`, `min_length`, `temperature`, `mask_below`, `state`, `state_axis`,
            `constraint`, `threads` and `record_tree`.
    """
    search = StochasticBeamSearch(k, max_length=max_length, batch=batch, **keywords)
    search._run(step)
    return search.result()
