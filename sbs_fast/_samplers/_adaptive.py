"""Drawing in rounds, under a distribution that changes between them."""

from typing import Any, Generic, Unpack, cast, overload

import numpy as np

from .. import _core
from .._base import _sequences
from .._base._locks import NonBlockingLock
from .._base._sequences import Flat
from .._results._batches import SampleBatch, samples_of
from .._results._kinds import Sampled
from .._results._single import Samples
from .._results._values import by_sequence, columns_of_samples
from .._search._driver import Driver, check_step
from .._search._keywords import SAMPLING, PerInput, SamplingKeywords
from .._search._native_step import NativeStep
from .._search._options import Options
from .._search._step import StepFunction
from ._rounds import ALREADY_DRAWING

_LARGEST_ADVANTAGE = 1e30


class AdaptiveSampler(Generic[Sampled]):
    """Never draws a sequence twice, though the distribution and the model may change each round.

    A round is a stochastic beam search with fresh noise. A child's logit there is its
    log-probability, plus the logarithm of its undrawn share, plus the advantages of the sequences
    through it (Pirnay and Grimm, arXiv:2403.15180). Truncation applies last, and exhausts nothing.

    Example:
        >>> sampler = AdaptiveSampler(lambda beams: np.zeros((len(beams), 2)), max_length=3)
        >>> first = sampler.draw(5)
        >>> sampler.reinforce(first, first.tokens.sum(axis=1) - 1.5)
        >>> len(sampler.draw(5))
        3
    """

    @overload
    def __init__(
        self: "AdaptiveSampler[Samples]",
        step: StepFunction | NativeStep,
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[SamplingKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "AdaptiveSampler[SampleBatch]",
        step: StepFunction | NativeStep,
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[SamplingKeywords],
    ) -> None: ...
    @SAMPLING.shown_in_help
    def __init__(
        self,
        step: StepFunction | NativeStep,
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        **keywords: Unpack[SamplingKeywords],
    ) -> None:
        """Make a sampler, without calling the model.

        Args:
            step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        """
        check_step(step)
        self._step = step
        self._options = Options(SAMPLING, 1, max_length, batch, keywords)
        self._options.keep_own_state()
        self._core = _core.AdaptiveRounds(self._options.count)
        # A round counts as drawn only once the caller has it, so the next call absorbs it.
        self._is_round_given = False
        self._lock = NonBlockingLock(ALREADY_DRAWING)

    def draw(
        self, n: PerInput[int], *, prefix: Any = None, top_p: PerInput[float | None] = None
    ) -> Sampled:
        """Return n new draws, or fewer if the tree, the prefix or truncation has no more.

        Its `log_probs` and weights are under this round's distribution. If the step raises, the
        sampler is as it was.

        Args:
            n: How many to draw. It may differ by input.
            prefix: Tokens that every sequence starts with; with `batch`, a sequence for each input.
                They have log-probability 0, and are fed to the step like any others.
            top_p: For this round, in place of the sampler's.
        """
        options = self._options
        inputs, prefixes = options.inputs_for_round(n, top_p), self._checked_prefixes(prefix)
        is_given = False
        try:
            with self._lock.hold():
                self._catch_up()
                driver = Driver(self._core.start_round(inputs, *prefixes), options)
                driver.run(self._step)
                samples = cast(Sampled, samples_of(driver.columns(), options.batch))
                self._is_round_given = is_given = True
                return samples
        except BaseException:
            if is_given:  # Ctrl-C as the lock was released
                self._is_round_given = False
            raise

    def reinforce(self, samples: Sampled, advantages: Any) -> None:
        """Add each sequence's advantage to the logit of every token on its way, for later rounds.

        Args:
            samples: From any of this sampler's rounds.
            advantages: A number for each sequence, in the shape of `samples.log_probs`.
        """
        columns = columns_of_samples(samples)
        if (count := len(columns.thresholds)) != self._options.count:
            raise ValueError(
                f"samples has {count} inputs, but the sampler has {self._options.count}"
            )
        amounts = by_sequence("advantages", advantages, samples)
        if not (np.abs(amounts) <= _LARGEST_ADVANTAGE).all():
            raise ValueError("advantages must be finite, and at most 1e30 in size")
        with self._lock.hold():
            self._catch_up()
            self._core.reinforce(columns.starts, columns.token_starts, columns.tokens, amounts)

    @property
    def exhausted(self) -> bool:
        """Whether nothing is left to draw, for any input."""
        with self._lock.hold():
            self._catch_up()
            return self._core.is_exhausted()

    def _catch_up(self) -> None:
        if self._is_round_given:
            self._core.absorb_round()
            self._is_round_given = False

    def _checked_prefixes(self, prefix: Any) -> Flat:
        count, batch = self._options.count, self._options.batch
        if prefix is None:
            return Flat(np.empty(0, np.uint32), np.zeros(count + 1, np.int64))
        try:
            flat = _sequences.flatten("prefix", [prefix] if batch is None else prefix)
        except TypeError as error:
            each = "" if batch is None else " for each input"
            raise TypeError(f"prefix must be a sequence of tokens{each}") from error
        if len(flat.lengths) != count:
            raise ValueError(f"prefix has {len(flat.lengths)} entries, but batch is {batch}")
        return _sequences.checked("prefix", flat)
