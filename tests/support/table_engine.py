"""An engine for the batcher's tests, and the requests that they make."""

import threading
from dataclasses import dataclass

import numpy as np
import pytest

import sbs_fast as sbs
from support import hash_step, random_table

TABLE = random_table(12)
RAISES, GIVES_NAN = 1001, 1002
PATIENCE = 30


@dataclass(eq=False)
class Request:
    prompt: int
    hashes: np.ndarray


class TableEngine:
    def __init__(self):
        self.open = set()
        self.most_rows = self.most_requests = 0
        self.gate = threading.Event()
        self.gate.set()
        self.at_gate = threading.Event()

    def prepare(self, prompt, max_length):
        if prompt < 0:
            raise LookupError("a negative prompt")
        self.open.add(request := Request(prompt, np.array([prompt])))
        return request

    def step(self, requests, beams):
        self.at_gate.set()
        assert self.gate.wait(PATIENCE)
        rows = sum(map(len, beams))
        self.most_requests = max(self.most_requests, len(requests))
        if len(requests) > 1:
            self.most_rows = max(self.most_rows, rows)
        pairs = list(zip(requests, beams, strict=True))
        if any(request.prompt == RAISES and each.depth == 2 for request, each in pairs):
            raise KeyError("from the engine")
        for request, each in pairs:
            if each.depth:
                request.hashes = hash_step(request.hashes[each.parents], each.last)
        return [TABLE[r.hashes] * (np.nan if r.prompt == GIVES_NAN else 1) for r in requests]

    def release(self, request):
        self.open.remove(request)


def mixed(number, max_length=None):
    k, options = 1 + number % 7, {"max_length": max_length or number % 9, "eos": 0}
    if number % 2:
        return sbs.BeamSearch(k, **options)
    return sbs.StochasticBeamSearch(k, seed=number, temperature=0.5 + number % 3, **options)


def endless():
    return sbs.BeamSearch(2, max_length=10**9)


def alone(prompt, search):
    engine = TableEngine()
    request = engine.prepare(prompt, search.max_length)
    while not search.done:
        search.advance(*engine.step([request], [search.beams]))
    return search.result()


@pytest.fixture(name="engine")
def engine_left_clean():
    engine = TableEngine()
    yield engine
    assert not engine.open
    for thread in threading.enumerate():
        if thread.name == "sbs_fast.Batcher":
            thread.join(PATIENCE)
            assert not thread.is_alive()
