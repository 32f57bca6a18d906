"""One step over a large vocabulary, deep in a search, where every row must be read."""

from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np

import sbs_fast as sbs
from sbs_fast import reference

from .baselines import (
    Array,
    fast_numpy_step,
    free_step,
    normal_logits,
    one_thread_torch,
    torch_dense_step,
)
from .timing import Row, Work, best_times, compare, in_new_process

SHAPES = [(4, 32000), (16, 50257), (64, 50257), (8, 151936), (256, 8192), (256, 128256)]


def deep_step(logits: Array, threads: int = 1, **options: object) -> Work:
    """One more step of a search that is already deep."""
    search = sbs.StochasticBeamSearch(
        len(logits), max_length=10**9, seed=0, threads=threads, **options
    )
    warm_up = normal_logits(len(logits), 1000, spread=1)
    while search.beams.depth < 100:
        search.advance(free_step(warm_up)(search.beams))
    return partial(search.advance, logits)


def against_numpy() -> Iterator[Row]:
    torch, rng = one_thread_torch(), np.random.default_rng(0)
    for k, size in SHAPES:
        logits, log_probs, gumbels = normal_logits(k, size), np.full(k, -50.0), rng.gumbel(size=k)
        ones = np.ones((1, k), np.float32)
        tensors = [torch.from_numpy(a.astype(np.float32)) for a in (logits, log_probs, gumbels)]
        fast = partial(fast_numpy_step, logits[None], ones, ones, k, rng)
        peers = {
            "fast NumPy": fast,
            "dense NumPy": partial(_dense_numpy, logits, log_probs, gumbels, rng),
            "torch": partial(torch_dense_step, *tensors, k),
        }
        yield compare(f"search step, {k} x {size}", deep_step(logits), peers, reads=logits.max)
        flat = partial(sbs.stochastic_step, logits, log_probs, gumbels, k, rng=rng, threads=1)
        yield compare("  stochastic_step", flat, {"fast NumPy ": fast}, reads=logits.max)


def _dense_numpy(logits: Array, log_probs: Array, gumbels: Array, rng: np.random.Generator) -> None:
    reference.dense_step(reference.log_softmax(logits), log_probs, gumbels, len(logits), rng)


def variants() -> Iterator[Row]:
    """Other dtypes, rows and options, as multiples of the plain float32 step."""
    logits = normal_logits(16, 50257)
    masked = np.where(np.random.default_rng(0).random(logits.shape) < 0.01, logits, -np.inf)
    plain = deep_step(logits)
    for label, work in {
        "float16": deep_step(logits.astype(np.float16)),
        "bfloat16": deep_step(logits.astype(ml_dtypes.bfloat16)),
        "float64": deep_step(logits.astype(np.float64)),
        "torch tensor": deep_step(one_thread_torch().from_numpy(logits)),
        "list of rows": deep_step(list(logits)),
        "99% masked": deep_step(masked),
        "temperature 0.01": deep_step(logits, temperature=0.01),
    }.items():
        yield compare(label, work, {}, plain_steps=plain)

    for name, rows in {
        "spread 3": logits,
        "spread 1": normal_logits(16, 50257, spread=1),
        "distilgpt2": _recorded_logits(),
    }.items():
        for option in ({"top_k": 50}, {"top_p": 0.9}, {"min_p": 0.05}, {"top_k": 50, "top_p": 0.9}):
            label = ", ".join(f"{key}={value}" for key, value in option.items())
            work = deep_step(rows, **option)
            yield compare(f"{label}, {name}", work, {}, plain_steps=deep_step(rows))

    best = sbs.instruction_set()
    times = dict.fromkeys(sbs.instruction_sets(), np.inf)
    for _ in range(3):
        for name in times:
            times[name] = min(times[name], in_new_process(_step_seconds, SBS_FAST_SIMD=name))
    for name, seconds in times.items():
        yield Row(f"{name} forced", seconds, notes=[f"{seconds / times[best]:.2f} {best} steps"])


def _step_seconds() -> float:
    return best_times({"step": deep_step(normal_logits(16, 50257))}, rounds=20)["step"]


def _recorded_logits() -> Array:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "distilbert/distilgpt2"
    text = "A sample without replacement never holds the same sequence twice, however likely it is."
    inputs = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    return AutoModelForCausalLM.from_pretrained(name)(**inputs).logits[0, :16].detach().numpy()


def beam_against_torch() -> Iterator[Row]:
    torch = one_thread_torch()
    for k, size in [*SHAPES[:4], (1000, 64), (8, 32)]:
        logits, log_probs = normal_logits(k, size), np.zeros(k)
        tensor, parents = torch.from_numpy(logits), torch.zeros(k, 1)
        yield compare(
            f"beam_step, {k} x {size}",
            partial(sbs.beam_step, logits, log_probs, k, threads=1),
            {"torch": lambda t=tensor, p=parents: (p + t.log_softmax(1)).flatten().topk(len(t))},
            reads=logits.max,
        )
    logits = normal_logits(32, 50257)
    tensor = torch.from_numpy(logits)
    yield compare(
        "greedy_search, 32 x 50257, length 20",
        partial(sbs.greedy_search, free_step(logits), max_length=20, batch=32, threads=1),
        {"torch": lambda: [tensor.log_softmax(1).max(1) for _ in range(20)]},
    )
