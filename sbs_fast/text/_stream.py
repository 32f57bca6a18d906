"""Text as it is generated."""

import queue
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Any, Self

from .. import Beams
from ._request import Request
from ._results import Generation


class Stream:
    """An iterator over pieces of the first choice's text. It never takes anything back.

    Closing it, dropping it or leaving its `with` block cancels a request that is still running.
    """

    def __init__(self, future: Future[Generation], progress: "Progress") -> None:
        self._future, self._progress, self._sent = future, progress, 0
        self._is_over = False
        future.add_done_callback(lambda _: progress.news.put(None))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while not self._is_over:
            has_ended = self._progress.news.get() is None
            self._is_over = has_ended
            text = "".join(self.result().texts[:1]) if has_ended else self._progress.text()
            if piece := text[self._sent :]:
                self._sent = len(text)
                return piece
        raise StopIteration

    def result(self, timeout: float | None = None) -> Generation:
        """Wait for all the choices, for at most `timeout` seconds."""
        return self._future.result(timeout)

    def close(self) -> None:
        """End the iteration, and cancel the request if it is still running."""
        self._is_over = True
        self._future.cancel()

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self.close()


class Progress:
    """Follows a request's first choice on the batcher's thread. Its reader spells the text.

    Among several draws, the first is that of a search for one with the same seed. So such a search
    runs beside the request's own, on the logits of whichever row has its prefix.
    """

    def __init__(self) -> None:
        self.news: queue.SimpleQueue[bool | None] = queue.SimpleQueue()  # None at the end
        self._tokens: list[int] = []
        self._whole: str | None = None

    def hooks(self, request: Request) -> dict[str, Callable[..., Any] | None]:
        self._request = request
        if request.settings.kind == "beams":  # whose best is unsure until the end
            return {"process_logits": request.rules or None}
        if request.search.k == 1:
            return {"process_logits": request.rules or None, "on_step": self._note}
        self._first = request.first_draw()
        return {"process_logits": self._follow}

    def text(self) -> str:
        whole = self._whole
        return self._request.speller.settled_text(self._tokens[:]) if whole is None else whole

    def _follow(self, beams: Beams, logits: Any) -> Any:
        logits = self._request.rules(beams, logits)
        if not self._first.done:
            self._first.advance(logits[beams.ids == self._first.beams.ids[0]])
            self._note(self._first)
        return logits

    def _note(self, search: Any) -> None:
        if not search.done:
            self._tokens.append(int(search.beams.last[0]))
        elif sequences := search.result().sequences:
            self._whole = self._request.speller.text_of(sequences[0].tolist())[0]
        else:
            raise ValueError("the streamed text has met a dead end, where no token is allowed")
        self.news.put(True)
