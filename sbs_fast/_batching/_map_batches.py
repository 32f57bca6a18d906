"""Streams many inputs through a decoder, on threads, processes or a cluster."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Set
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from itertools import islice
from typing import Any, TypeVar

from .. import _core
from .._base import _checks, _seeds
from .._base._seeds import Seed
from ._futures import in_order, progress_bar

Input = TypeVar("Input")
Output = TypeVar("Output")


def map_batches(
    decode: Callable[[list[Input], list[int]], Iterable[Output]],
    inputs: Iterable[Input],
    *,
    batch_size: int,
    seed: Seed = None,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Generator[Output, None, None]:
    """Yield one result for each input, in order, holding only a few chunks at a time.

    A failure is raised after every earlier result, with a note that names the chunk's inputs.

    Args:
        decode: Maps a list of inputs and their seeds to one result for each.
        inputs: Any iterable, read as it is needed.
        batch_size: The most inputs in a chunk.
        seed: An input's seed depends on this and its position alone.
        workers: How many threads run `decode`; by default one. With `executor`, how many chunks
            it can run at once; by default a standard pool's size, or else this machine's CPUs.
        executor: Runs the chunks instead. It is left open.
        progress: Whether to show a tqdm bar.
    """
    if not callable(decode):
        raise TypeError(f"decode must be callable, not {type(decode).__name__}")
    if not isinstance(inputs, Iterable) and not hasattr(inputs, "__getitem__"):
        raise TypeError(f"inputs must be iterable, not {type(inputs).__name__}")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    batch_size = _checks.integer("batch_size", batch_size, 1, _checks.MAX_INPUTS)
    if workers is None:
        workers = 1 if executor is None else getattr(executor, "_max_workers", os.cpu_count() or 1)
    workers = _checks.integer("workers", workers, 1, 10**6)
    chunks = _chunks(iter(inputs), batch_size, _seeds.one(seed))
    bar = progress_bar(_checks.flag("progress", progress), inputs)
    return _stream(decode, chunks, workers, executor, bar)


_Chunk = tuple[range, list[Any], list[int]]  # positions, inputs and seeds


def _chunks(inputs: Iterator[Any], size: int, seed: int) -> Iterator[_Chunk]:
    start = 0
    while True:
        chunk: list[Any] = []
        failure = None
        try:
            chunk.extend(islice(inputs, size))
        except Exception as error:  # the inputs read before it are still decoded
            failure = error
        if chunk:
            positions = range(start, start + len(chunk))
            yield positions, chunk, _core.spread_seed(seed, start, len(chunk)).tolist()
            start = positions.stop
        if failure is not None:
            raise failure
        if not chunk:
            return


def _stream(
    decode: Callable[..., Iterable[Output]],
    chunks: Iterator[_Chunk],
    workers: int,
    executor: Executor | None,
    bar: AbstractContextManager[Callable[[int], object]],
) -> Generator[Output, None, None]:
    with ExitStack() as stack:
        count = stack.enter_context(bar)
        if executor is None and workers > 1:
            executor = stack.enter_context(ThreadPoolExecutor(workers))
        decoded = (
            _decode_here(decode, chunks)
            if executor is None
            else _decode_on(executor, decode, chunks, ahead=2 * workers)
        )
        for results in stack.enter_context(closing(decoded)):
            count(len(results))
            yield from results


def _decode_here(
    decode: Callable[..., Iterable[Output]], chunks: Iterator[_Chunk]
) -> Generator[list[Output], None, None]:
    for positions, inputs, seeds in chunks:
        with _naming(positions):
            results = _decode(decode, inputs, seeds)
        yield results


def _decode_on(
    executor: Executor,
    decode: Callable[..., Iterable[Output]],
    chunks: Iterator[_Chunk],
    ahead: int,
) -> Generator[list[Output], None, None]:
    def submitted() -> Iterator[tuple[range, Future[list[Output]]]]:
        for positions, inputs, seeds in chunks:
            with _naming(positions):
                future = executor.submit(_decode, decode, inputs, seeds)
            yield positions, future

    with closing(in_order(submitted(), ahead)) as tasks:
        for positions, future in tasks:
            with _naming(positions):
                results = future.result()
            yield results


def _decode(
    decode: Callable[..., Iterable[Output]], inputs: list[Any], seeds: list[int]
) -> list[Output]:
    count = len(inputs)
    returned = decode(inputs, seeds)
    if not isinstance(returned, Iterable) or isinstance(returned, Mapping | Set | str):
        raise TypeError(
            f"decode must return one result for each input, not a {type(returned).__name__}"
        )
    results = list(returned)
    if len(results) != count:
        raise ValueError(f"decode returned {len(results)} results for {count} inputs")
    return results


@contextmanager
def _naming(positions: range) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"while decoding inputs {positions[0]} to {positions[-1]}")
        raise
