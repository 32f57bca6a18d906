"""How time and memory grow."""

import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np

import sbs_fast as sbs

from .baselines import free_step, normal_logits
from .timing import Row, Work, added_peak_megabytes, compare, in_new_process, resident_megabytes


def _search(k: int = 100, length: int = 100, size: int = 1000, batch: int = 1) -> Work:
    # One row stands for all, so that the larger run does not also fall out of cache.
    step = free_step(np.broadcast_to(normal_logits(size), (k * batch, size)))
    return partial(
        sbs.stochastic_beam_search, step, k, max_length=length, batch=batch, seed=0, threads=1
    )


def _stream(inputs: int) -> None:
    step = free_step(normal_logits(800, 50))

    def decode(chunk: list[int], seeds: list[int]) -> list[sbs.Samples]:
        options = {"max_length": 10, "batch": len(chunk), "seed": seeds, "threads": 1}
        return sbs.stochastic_beam_search(step, 8, **options)

    deque(sbs.map_batches(decode, iter(range(inputs)), batch_size=100, workers=2), maxlen=0)


def _queue(requests: int) -> None:
    """All are submitted at once, and the last is cancelled whenever the first is done."""
    step = free_step(normal_logits(4, 50))
    engine = SimpleNamespace(
        prepare=lambda *_: None,
        step=lambda _, beams: list(map(step, beams)),
        release=lambda _: None,
    )
    with sbs.Batcher(engine) as batcher:
        searches = (sbs.BeamSearch(4, max_length=40) for _ in range(requests))
        futures = deque(batcher.submit(None, search, timeout=600) for search in searches)
        while futures:
            futures.popleft().result()
            futures.pop().cancel()


def tenfold() -> Iterator[Row]:
    for name, base, others in [
        ("k", 100, {}),
        ("k", 10_000, {"length": 10, "size": 100}),
        ("length", 1000, {"k": 10}),
        ("size", 50_000, {"k": 10}),
        ("batch", 1000, {"k": 4, "length": 10, "size": 100}),
    ]:
        small, large = (_search(**{name: value}, **others) for value in (base, 10 * base))
        label = f"{'V' if name == 'size' else name} from {base} to {10 * base}"
        yield compare(label, large, {}, times_as_long=small)
    small, large = partial(_queue, 3000), partial(_queue, 30_000)
    yield compare("open requests from 3000 to 30000", large, {}, times_as_long=small)
    row = compare(
        "map_batches from 10000 to 100000 inputs",
        partial(_stream, 100_000),
        {},
        times_as_long=partial(_stream, 10_000),
    )
    small, large = (in_new_process(_stream_megabytes, count) for count in (10_000, 100_000))
    row.notes.append(f"peak {large:.1f} MB against {small:.1f} MB")
    yield row


def _stream_megabytes(inputs: int) -> float:
    return added_peak_megabytes(partial(_stream, inputs))


def memory() -> Iterator[Row]:
    for dtype in ("float32", "float16"):
        yield in_new_process(_search_memory, dtype)


def _search_memory(dtype: str) -> Row:
    logits = normal_logits(256, 128256).astype(dtype)
    search = partial(sbs.stochastic_beam_search, free_step(logits), 256, max_length=20, threads=1)
    start = time.perf_counter()
    added = added_peak_megabytes(search)
    notes = [f"{added:.1f} MB", f"{added * 2**20 / logits.nbytes:.3f} of the logits' size"]
    return Row(f"search, 256 x 128256 {dtype}, length 20", time.perf_counter() - start, notes=notes)


def soak() -> Iterator[Row]:
    yield in_new_process(_million_steps)


def _million_steps() -> Row:
    table = normal_logits(300, 300, spread=1)

    def step(beams: sbs.Beams) -> sbs.Step:
        return sbs.Step(table[beams.tokens[:, -1] if beams.depth else beams.last], beams.state + 1)

    options = {"max_length": 100, "bos": 0, "state": np.zeros((1, 4))}
    searches = [  # 100 steps each
        partial(sbs.stochastic_beam_search, step, 8, **options),
        partial(sbs.stochastic_beam_search, step, 8, top_p=0.9, record_tree=True, **options),
        partial(sbs.beam_search, step, 8, **options),
        lambda: sbs.Sampler(step, **options).draw(8),
    ]
    start, resident = time.perf_counter(), []
    for _ in range(10):
        for search in searches * 250:
            search()
        resident.append(resident_megabytes())
    notes = [f"resident {resident[0]:.1f} MB after a tenth, {resident[-1]:.1f} MB at the end"]
    return Row("1,000,000 steps of mixed searches", time.perf_counter() - start, notes=notes)
