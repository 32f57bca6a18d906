"""Turning a stream of futures into a stream of results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

Label = TypeVar("Label")
Output = TypeVar("Output")


def in_order(
    tasks: Iterator[tuple[Label, Future[Output]]], ahead: int
) -> Generator[tuple[Label, Future[Output]], None, None]:
    """Yield the tasks while keeping `ahead` of them started. Closing it cancels the rest.

    A failure to start one is raised after those before it.
    """
    pending: deque[tuple[Label, Future[Output]]] = deque()
    failure = None
    try:
        while True:
            try:
                pending.extend(islice(tasks, ahead - len(pending)))
            except Exception as error:
                failure, tasks = error, iter(())
            if not pending:
                break
            yield pending[0]
            pending.popleft()
    finally:
        for _, future in pending:
            future.cancel()
    if failure is not None:
        raise failure


@contextmanager
def progress_bar(is_shown: bool, inputs: Iterable[Any]) -> Iterator[Callable[[int], object]]:
    """Give a function that counts so many more inputs as done."""
    if not is_shown:
        yield lambda count: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=len(inputs) if isinstance(inputs, Sized) else None, unit="input") as bar:
        yield bar.update
