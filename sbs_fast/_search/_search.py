"""What the searches share for callers who own the loop."""

import threading
from typing import Any

from ._driver import Driver
from ._step import Beams


class Search:
    """A search in progress, for one thread at a time."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._claim = threading.Lock()  # held while a batcher has the search
        driver.current_beams()  # so that no two threads race for the first

    @property
    def k(self) -> int:
        """The most rows that any input can have."""
        k = self._driver.options.k
        return k if isinstance(k, int) else int(k.max(initial=0))

    @property
    def max_length(self) -> int:
        """The most tokens that any sequence can have, under its limit and its constraint."""
        return self._driver.options.inputs.longest

    @property
    def batch(self) -> int | None:
        """The number of inputs, if `batch` was given."""
        return self._driver.options.batch

    @property
    def done(self) -> bool:
        """Whether no prefix is live."""
        return self._driver.current_beams() is None

    @property
    def beams(self) -> Beams:
        """The rows that the next call of `advance` needs logits for."""
        return self._driver.read_beams()

    def advance(self, output: Any) -> None:
        """Take one step with the logits, or the `Step`, that the model gave for `beams`.

        If it refuses them, the search is as it was and the step can be tried again. After Ctrl-C or
        a `MemoryError` the step has been taken whole or not at all, so read `beams` again.
        """
        self._driver.advance(output)

    def cut_off(self) -> None:
        """End the search now, with what `max_length` at this depth would give.

        Inputs that have ended keep their results.
        """
        self._driver.cut_off()


def claim(search: Search) -> None:
    """Reserve a new search for one request, until `release`."""
    if search._claim.acquire(blocking=False):
        if search.max_length == 0 or not (search.done or search.beams.depth):
            return
        release(search)
    raise ValueError("this search has been used; make a new one for each request")


def release(search: Search) -> None:
    search._claim.release()
