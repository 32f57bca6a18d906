"""`Sampler.collect` for callers who own the loop, such as a batcher."""

from typing import Any, Unpack, cast

from .. import _core
from .._base import _checks
from .._results._batches import samples_of
from .._results._single import Samples
from .._search._driver import Driver
from .._search._keywords import SAMPLER, SamplerKeywords
from .._search._options import Options
from .._search._search import Search
from ._collect import Collection, Key

_MIN_ROUND = 8


class DistinctSearch(Search):
    """Draws until it has n sequences with distinct keys, as `Sampler.collect` does.

    It runs in rounds, and each starts again from the root, so `beams.depth` may return to 0.

    Example:
        >>> search = DistinctSearch(3, key=len, max_length=3, eos=0, seed=1)
        >>> while not search.done:
        ...     search.advance(np.zeros((len(search.beams), 3)))
        >>> sorted(search.result().lengths.tolist())
        [1, 2, 3]
    """

    @SAMPLER.shown_in_help
    def __init__(
        self,
        n: int,
        *,
        key: Key | None = None,
        max_draws: int | None = None,
        max_length: int,
        batch: None = None,
        **keywords: Unpack[SamplerKeywords],
    ) -> None:
        """Start the first round.

        Args:
            n: How many sequences to keep.
            key: Maps a sequence's tokens to what it means, or to None to pass over it.
            max_draws: After this many draws, by default 1,000 n, it ends with what it has.
        """
        if batch is not None:
            raise ValueError("a DistinctSearch has one input, so it takes no batch")
        self._n = _checks.draw_count("n", n)
        self._options = Options(SAMPLER, 1, max_length, None, keywords)
        self._options.keep_own_state()
        self._rounds = _core.Rounds(self._options.inputs)
        self._collection = Collection(self._rounds, self._options, 0, n, key, max_draws)
        # A batcher keeps room for n rows, so a later round should not need many more.
        self._largest_round = self._options.values["max_rows"] or max(2 * self._n, _MIN_ROUND)
        super().__init__(cast(Driver, self._next_round()))
        self._pass_finished_rounds()

    @property
    def k(self) -> int:
        """The most rows of its first round. Later rounds may have more."""
        return min(self._n, self._largest_round)

    def advance(self, output: Any) -> None:
        """Take one step with the logits, or the `Step`, that the model gave for `beams`."""
        super().advance(output)
        self._pass_finished_rounds()

    def cut_off(self) -> None:
        """End now. The round under way gives what `max_length` at its depth would give."""
        if not self.done:
            has_begun = self.beams.depth > 0 or not self._rounds.found()
            super().cut_off()
            if has_begun:
                self._rounds.absorb_round()
                self._collection.read_on()

    def result(self) -> Samples:
        """Return the sequences of a search that is done. They have no weights."""
        if not self.done:
            raise RuntimeError("the search is not done; advance it until search.done")
        return cast(Samples, samples_of(self._collection.columns(may_fall_short=True), None))

    def _next_round(self) -> Driver | None:
        search = self._rounds.start_round(self._collection.read_on(), self._largest_round)
        return None if search is None else Driver(search, self._options)

    def _pass_finished_rounds(self) -> None:
        while self.done:
            self._rounds.absorb_round()
            if (driver := self._next_round()) is None:
                return
            self._driver = driver
