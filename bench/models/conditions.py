"""Ours under other conditions: threads, a busy machine, a busy interpreter, and a cold start."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from .checkpoints import SMOLLM2, SMOLLM2_360M, Setup
from .language import decode
from .race import Decode, race

PROMPT = list(range(1000, 1012))

_MEMORY = "print(*[line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line])"
_OUR_START = """
import sbs_fast as sbs
model = sbs.models.load({folder!r}, threads={threads})
sbs.greedy_search(sbs.models.model_step(model, {prompt}), max_length=16)
"""
_THEIR_START = """
import sys
sys.modules.update(torch=None, transformers=None)  # which it would import if it found them
import ctranslate2
model = ctranslate2.Generator({folder!r}, compute_type="int8", intra_threads={threads})
model.generate_batch([["a"] * 12], min_length=16, max_length=16, include_prompt_in_result=False)
"""
_OUR_EXPORT = """
import sys
sys.modules.update(torch=None)  # as where only the export extra is installed
from sbs_fast.export import export
export({source!r}, {folder!r}, int8=True)
"""
_THEIR_EXPORT = """
from ctranslate2.converters import TransformersConverter
TransformersConverter({source!r}).convert({folder!r}, quantization="int8", force=True)
"""


def _job(setup: Setup, k: int, requests: int = 1, int8: bool = True) -> Decode:
    prompts = [[*PROMPT[1:], first] for first in range(requests)]
    return partial(decode, setup.ours(SMOLLM2, int8=int8), setup.threads, prompts, k, 16, 16)


def _median_seconds(job: Decode, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return sorted(times)[rounds // 2]


@contextmanager
def _busy_processes() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(2):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(process.kill)
        yield


@contextmanager
def _busy_thread() -> Iterator[None]:
    def spin() -> None:
        while not is_over.is_set():
            pass

    is_over = threading.Event()
    threading.Thread(target=spin).start()
    try:
        yield
    finally:
        is_over.set()


def threads(setup: Setup) -> None:
    one, two = replace(setup, threads=1), replace(setup, threads=2)
    for k in 1, 4, 16, 64:
        race(f"two threads, k={k}", setup.rounds, _job(two, k), one_thread=_job(one, k))
    for label, job, crowd in [
        ("two threads, k=16, two busy processes", _job(two, 16), _busy_processes),
        ("1 request, a busy Python thread", _job(one, 1), _busy_thread),
        ("16 requests, a busy Python thread", _job(one, 1, 16), _busy_thread),
    ]:
        idle = _median_seconds(job, setup.rounds)
        with crowd():
            print(f"  {label:<44}{_median_seconds(job, setup.rounds) / idle:7.2f} times the idle")


def without_int8(setup: Setup) -> None:
    for k in 1, 4, 16:
        race(f"float, k={k}", setup.rounds, _job(setup, k, int8=False), int8=_job(setup, k))


def _peak_megabytes(code: str, **names: object) -> int:
    """Run the code in a new Python."""
    command = [sys.executable, "-c", code.format(**names) + _MEMORY]
    return int(subprocess.check_output(command, stderr=subprocess.DEVNULL)) * 1024 // 10**6


def start(setup: Setup) -> None:
    """A new Python decodes 16 tokens of SmolLM2-360M, whose files are in the page cache."""
    run = partial(_peak_megabytes, threads=setup.threads, prompt=PROMPT)
    ours = partial(run, _OUR_START, folder=str(setup.our_folder(SMOLLM2_360M)))
    theirs = partial(run, _THEIR_START, folder=str(setup.ctranslate2_folder(SMOLLM2_360M)))
    race("start to first result (peak MB)", setup.rounds, ours, CTranslate2=theirs)


def exporting(setup: Setup) -> None:
    """Each has its default threads. CTranslate2 does not calibrate."""

    def run(code: str) -> int:
        with tempfile.TemporaryDirectory() as folder:
            return _peak_megabytes(code, source=SMOLLM2_360M, folder=folder)

    ours, theirs = (partial(run, code) for code in (_OUR_EXPORT, _THEIR_EXPORT))
    race("export 360M to int8 (peak MB)", setup.rounds, ours, CTranslate2=theirs)
