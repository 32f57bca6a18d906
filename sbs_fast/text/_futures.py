"""Futures that follow other futures."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")


def then(first: Future[Any], step: Callable[[Any], Any]) -> Future[Any]:
    """Return a future of what `step` makes of the result, which may be a future in turn.

    Cancelling it cancels whichever of them is under way.
    """
    last: Future[Any] = Future()

    def follow(future: Future[Any], convert: Callable[[Any], Any]) -> None:
        last.add_done_callback(lambda _: future.cancel())
        future.add_done_callback(lambda _: settle(future, convert))

    def settle(future: Future[Any], convert: Callable[[Any], Any]) -> None:
        result = failure = None
        try:
            if future.cancelled():
                last.cancel()
            elif isinstance(result := convert(future.result()), Future):
                return follow(result, lambda value: value)
        except BaseException as error:
            failure = error
        if last.set_running_or_notify_cancel():
            last.set_result(result) if failure is None else last.set_exception(failure)

    follow(first, step)
    return last


def submitted_ahead(
    submit: Callable[[Item], Future[Any]], items: Iterable[Item], ahead: int
) -> Generator[Future[Any], None, None]:
    """Yield a future for each item, with so many more under way. Closing it cancels those."""

    def attempt(item: Item) -> Future[Any]:
        try:
            return submit(item)
        except (TypeError, ValueError) as error:  # a bad item fails in its own place
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return failed

    futures, pending = map(attempt, items), deque[Future[Any]]()
    try:
        while True:
            pending.extend(islice(futures, ahead - len(pending)))
            if not pending:
                return
            yield pending[0]
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()
