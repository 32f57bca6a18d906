"""Drawing again and again without repeating."""

from collections.abc import Iterator
from typing import Any, Generic, Unpack, cast, overload

from .. import _core
from .._base._arrays import Floats, Ints
from .._base._npz import AnyPath
from .._results._batches import SampleBatch
from .._results._kinds import Mass, Sampled
from .._results._single import Samples
from .._search._driver import check_step
from .._search._keywords import SAMPLER, PerInput, SamplerKeywords
from .._search._native_step import NativeStep
from .._search._options import Options
from .._search._step import StepFunction
from . import _checkpoint
from ._collect import Key
from ._rounds import Rounds


class Sampler(Generic[Sampled, Mass]):
    """Draws sequences in rounds, never the same one twice.

    `draw(a)` then `draw(b)` gives the sequences of one `stochastic_beam_search` with k = a + b and
    the same seed. Each round replays the model from the root, so `step` is called at depth 0
    again. With `batch`, `draw`, `samples` and `remaining_mass` have one entry for each input.

    Example:
        >>> sampler = Sampler(lambda beams: np.zeros((len(beams), 2)), max_length=3)
        >>> len(sampler.draw(5)), len(sampler.draw(5)), sampler.exhausted
        (5, 3, True)
    """

    @overload
    def __init__(
        self: "Sampler[Samples, float]",
        step: StepFunction | NativeStep,
        *,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[SamplerKeywords],
    ) -> None: ...
    @overload
    def __init__(
        self: "Sampler[SampleBatch, Floats]",
        step: StepFunction | NativeStep,
        *,
        max_length: PerInput[int],
        batch: int,
        **keywords: Unpack[SamplerKeywords],
    ) -> None: ...
    @SAMPLER.shown_in_help
    def __init__(
        self,
        step: StepFunction | NativeStep,
        *,
        max_length: PerInput[int],
        batch: int | None = None,
        **keywords: Unpack[SamplerKeywords],
    ) -> None:
        """Make a sampler, without calling the model.

        Args:
            step: Maps `Beams` to logits of shape (len(beams), V), or to a `Step`.
        """
        check_step(step)
        self._is_batch = batch is not None
        self._rounds = Rounds(step, Options(SAMPLER, 1, max_length, batch, keywords))

    def draw(self, n: PerInput[int]) -> Sampled:
        """Return the next n draws as `Samples`, or those that are left. n may differ by input.

        If the callback raises, the sampler is as it was. Only the first draw has weights of its
        own; `samples` has them for all the draws together.
        """
        return self._rounds.draw(n, lambda samples: cast(Sampled, samples))

    def collect(
        self, n: PerInput[int], *, key: Key | None = None, max_draws: int | None = None
    ) -> Sampled:
        """Draw until there are n sequences with distinct keys, or the tree is exhausted.

        The keys are an exact sample without replacement. The result has no weights.

        Args:
            n: How many to return. It may differ by input.
            key: Maps a sequence's tokens to what it means, or to None to pass over it. Dead ends
                are always passed over.
            max_draws: After this many new draws for an input, by default 1,000 n, it raises
                `RuntimeError` and hands out nothing. Another call picks up the work.
        """
        return cast(Sampled, self._rounds.collect(n, key, max_draws))

    def __iter__(self) -> Iterator[Ints]:
        """Yield sequences one at a time until the tree is exhausted, passing over dead ends.

        Leaving the loop loses nothing: the rest of its round comes next, by any route.
        """
        if self._is_batch:
            raise TypeError("a Sampler with batch cannot be iterated; call draw")
        return self._rounds.iterate(_core.Rounds.sequence)

    def save(self, path: AnyPath) -> None:
        """Write the run to a file that every later release opens. A crash leaves the old file."""
        self._rounds.save(path)

    @staticmethod
    def load(path: AnyPath, step: StepFunction | NativeStep, **objects: Any) -> "Sampler[Any, Any]":
        """Carry on a saved run, without calling the model. A damaged or newer file raises.

        Args:
            path: What `save` wrote.
            step: The model. Draws stay distinct even if its logits have changed, but reading
                weights raises once a round finds that they differ by more than rounding.
            **objects: Those of `state`, `constraint` and a `stop` function that the run had, since
                a file cannot hold them. `threads` and `max_rows` may be given too.
        """
        saved = _checkpoint.load(path)
        sampler: Sampler[Any, Any] = Sampler(step, **saved.keywords_with(objects))
        sampler._rounds.resume(saved.progress)
        return sampler

    @property
    def samples(self) -> Sampled:
        """Everything drawn so far as `Samples`. Its weights need a number fixed in advance."""
        return cast(Sampled, self._rounds.samples)

    @property
    def exhausted(self) -> bool:
        """Whether nothing is left to draw, for any input."""
        return self._rounds.exhausted

    @property
    def remaining_mass(self) -> Mass:
        """The probability of all that has not been drawn, accurate even when it is tiny."""
        masses = self._rounds.remaining_masses
        return cast(Mass, masses if self._is_batch else masses.item())
