"""Who starts when, on a simulated clock that only the engine's work moves."""

import threading
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support.table_engine import PATIENCE

import sbs_fast as sbs
from sbs_fast._batching import _scheduler

SECONDS_PER_TOKEN = 1e-3


@dataclass(eq=False)
class Request:
    name: object
    unread: int


class Simulation:
    """An engine that submits each request itself, once its clock has reached the request's time."""

    def __init__(self, monkeypatch, **options):
        self.now, self.calls, self.read_ahead = 0.0, [], 0
        self.arrivals, self.futures, self.first_steps, self.ends = [], {}, {}, {}
        self.has_begun = threading.Event()
        monkeypatch.setattr(_scheduler, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.batcher = sbs.Batcher(self, **options)

    def add(self, name, time, k=1, length=10, prompt=1, timeout=None):
        self.arrivals.append((time, name, prompt, sbs.BeamSearch(k, max_length=length), timeout))

    def run(self):
        self.arrivals.sort(key=lambda arrival: arrival[0])
        self._submit_those_due()
        self.has_begun.set()
        while not all(future.done() for future in list(self.futures.values())):
            [future.exception(PATIENCE) for future in list(self.futures.values())]
        self.batcher.close()
        assert not self.arrivals

    def _submit_those_due(self):
        while self.arrivals and self.arrivals[0][0] <= self.now:
            _, name, prompt, search, timeout = self.arrivals.pop(0)
            self.futures[name] = self.batcher.submit(Request(name, prompt), search, timeout)

    def _work(self, tokens):
        assert self.has_begun.wait(PATIENCE)
        self.now += tokens * SECONDS_PER_TOKEN
        self._submit_those_due()

    def prepare(self, request, max_length):
        return request

    def unread(self, request):
        return request.unread

    def prefill(self, request, tokens):
        if request.name == "faulty":
            raise KeyError("while reading")
        assert 0 < tokens < request.unread
        request.unread -= tokens
        self.read_ahead += tokens
        self._work(tokens)

    def step(self, requests, beams):
        new = sum(request.unread for request in requests)
        self.calls.append(self.read_ahead + new)
        self.read_ahead = 0
        for request in requests:
            self.first_steps.setdefault(request.name, self.now)
            request.unread = 0
        self._work(new + sum(map(len, beams)))
        return [np.zeros((len(each), 200)) for each in beams]

    def release(self, request):
        self.ends[request.name] = self.now


@pytest.mark.parametrize("load", [1.1, 2, 5])
def test_under_overload_most_of_the_capacity_finishes_whole(monkeypatch, load):
    simulation, rng = Simulation(monkeypatch, max_rows=16), np.random.default_rng(0)
    lengths = rng.integers(8, 13, size=int(load * 1000))
    seconds_each = (1 + 1 + 9 * 4) * SECONDS_PER_TOKEN
    times = np.cumsum(rng.exponential(seconds_each / load, size=len(lengths)))
    simulation.add("keeps the clock going", 0, length=4000)
    for number, (time, length) in enumerate(zip(times, lengths, strict=True)):
        simulation.add(number, time, k=4, length=length, timeout=0.5)
    simulation.run()
    futures = [simulation.futures[number] for number in range(len(lengths))]
    assert {type(future.exception()) for future in futures} == {type(None), TimeoutError}
    whole = [
        future.exception() is None and future.result().lengths[0] == length
        for future, length in zip(futures, lengths, strict=True)
    ]
    assert sum(whole) > 0.8 * times[-1] / seconds_each


def test_a_request_that_can_start_at_once_is_never_refused(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.add("keeps the clock going", 0, length=400)
    simulation.add("measured", 0, length=100)
    simulation.add("hurried", 0.3, length=100, timeout=0.02)
    simulation.run()
    assert 0 < simulation.futures["hurried"].result().lengths[0] < 100


def test_a_short_request_is_not_shed_by_the_times_of_long_ones(monkeypatch):
    simulation = Simulation(monkeypatch, max_rows=1)
    for number in range(12):
        simulation.add(number, 0, length=50)
    simulation.add("hopeless", 0, length=50, timeout=0.65)
    simulation.add("short", 0, length=5, timeout=0.65)
    simulation.run()
    assert "overloaded" in str(simulation.futures["hopeless"].exception())
    assert simulation.futures["short"].result().lengths[0] == 5


def test_one_slow_request_sheds_no_other(monkeypatch):
    simulation = Simulation(monkeypatch, max_rows=4)
    simulation.add("slow", 0, prompt=2000)
    for number in range(20):
        simulation.add(number, 2.005, k=4, timeout=1)
    simulation.run()
    assert [future.exception() for future in simulation.futures.values()] == [None] * 21


@pytest.mark.parametrize("timeout", [0, -3.5])
def test_a_deadline_that_has_passed_is_a_timeout(monkeypatch, timeout):
    simulation = Simulation(monkeypatch)
    simulation.add("late", 0, timeout=timeout)
    simulation.run()
    assert isinstance(simulation.futures["late"].exception(), TimeoutError)


def test_small_requests_pass_a_wide_one_but_do_not_starve_it(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.add("running", 0, k=8, length=100)
    simulation.add("wide", 0.01, k=128)
    for number in range(300):  # so that one of them is always open
        simulation.add(number, 0.02 + number / 150)
    simulation.run()
    assert simulation.first_steps[0] < 0.04
    assert simulation.first_steps["wide"] < simulation.ends["running"] + 0.2


def test_a_short_prompt_passes_long_ones_within_the_budget(monkeypatch):
    simulation = Simulation(monkeypatch, max_prefill_tokens=100)
    simulation.add("keeps a step in every call", 0, length=100)
    for number in range(8):
        simulation.add(number, 0, prompt=500)
    simulation.add("short", 0.15, prompt=12)
    simulation.run()
    assert simulation.first_steps["short"] < 0.15 + 0.2
    assert max(simulation.calls) == 100
    assert sorted(range(8), key=simulation.first_steps.get) == list(range(8))


def test_short_prompts_do_not_starve_a_long_one(monkeypatch):
    simulation = Simulation(monkeypatch, max_prefill_tokens=100)
    simulation.add("long", 0, prompt=500)
    for number in range(100):
        simulation.add(number, 0, prompt=30, length=1)
    simulation.run()
    assert simulation.first_steps["long"] < 1.1


def test_a_long_input_times_out_or_fails_alone(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.add("endless", 0, prompt=10**9, timeout=0.5)
    simulation.add("faulty", 0, prompt=300)
    simulation.add("short", 0)
    simulation.run()
    errors = [type(future.exception()) for future in simulation.futures.values()]
    assert errors == [TimeoutError, KeyError, type(None)]
    assert simulation.ends["endless"] < 0.8
