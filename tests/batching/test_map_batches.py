"""Streams of inputs on threads, processes and a cluster."""

import itertools
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path

import pytest
from support import TESTS, assert_identical, random_table

import sbs_fast as sbs

INPUTS = list(range(37))


@cache
def load_model(log):
    if log is not None:
        with log.open("a") as file:
            print(os.getpid(), file=file)
    return random_table(40)


def decode(chunk, seeds, log=None):
    table = load_model(log)
    return sbs.stochastic_beam_search(
        lambda beams: table[beams.last], 3, max_length=5, bos=chunk, batch=len(chunk), seed=seeds
    )


def decode_but_die_once(chunk, seeds, marker):
    if 20 in chunk and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return decode(chunk, seeds)


EXPECTED = decode(INPUTS, 5)


def results_until(error, stream):
    results = []
    with pytest.raises(error) as caught:
        results.extend(stream)
    return results, caught.value


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("batch_size", [1, 8, 100])
def test_batch_size_and_workers_change_nothing(batch_size, workers):
    results = sbs.map_batches(decode, iter(INPUTS), batch_size=batch_size, seed=5, workers=workers)
    assert_identical(list(results), EXPECTED)


@pytest.mark.parametrize("workers", [1, 3])
def test_an_endless_stream_is_read_only_a_little_ahead(workers):
    inputs = itertools.count()
    stream = sbs.map_batches(lambda chunk, _: chunk, inputs, batch_size=10, workers=workers)
    assert list(itertools.islice(stream, 1000)) == list(range(1000))
    stream.close()
    assert next(inputs) <= 1000 + 20 * workers


@pytest.mark.parametrize(("pool", "workers"), [(1, None), (8, 1)])
def test_reading_ahead_follows_the_workers_and_not_the_cpus(pool, workers, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    inputs = itertools.count()
    with ThreadPoolExecutor(pool) as executor:
        options = {"batch_size": 10, "workers": workers, "executor": executor}
        next(sbs.map_batches(lambda chunk, _: chunk, inputs, **options))
    assert next(inputs) == 20


@pytest.mark.parametrize("workers", [1, 3])
def test_a_failure_names_its_inputs_after_the_results_before_it(workers):
    def failing(chunk, _):
        return [1 // (item != 22) for item in chunk]

    stream = sbs.map_batches(failing, INPUTS, batch_size=5, workers=workers)
    results, error = results_until(ZeroDivisionError, stream)
    assert (len(results), error.__notes__) == (20, ["while decoding inputs 20 to 24"])


@pytest.mark.parametrize("workers", [1, 3])
def test_inputs_read_before_the_source_fails_are_delivered(workers):
    inputs = (item // (item != 22) for item in INPUTS)
    stream = sbs.map_batches(lambda chunk, _: chunk, inputs, batch_size=5, workers=workers)
    assert results_until(ZeroDivisionError, stream)[0] == INPUTS[:22]


def test_bad_input():
    with pytest.raises(ValueError, match="returned 1 results for 4 inputs"):
        list(sbs.map_batches(lambda *_: [0], INPUTS, batch_size=4))
    with pytest.raises(TypeError, match="not a dict"):
        list(sbs.map_batches(lambda chunk, _: dict.fromkeys(chunk), INPUTS, batch_size=4))
    for name, value in {"batch_size": 0, "workers": 0, "executor": "dask", "inputs": 3}.items():
        with pytest.raises((TypeError, ValueError), match=name):
            sbs.map_batches(decode, **{"inputs": INPUTS, "batch_size": 4, name: value})


def test_progress(capsys):
    list(sbs.map_batches(decode, INPUTS, batch_size=4, progress=True))
    assert "37/37" in capsys.readouterr().err


def test_a_process_pool_loads_the_model_once_in_each_worker(tmp_path):
    log = tmp_path / "loads"
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        work = partial(decode, log=log)
        results = list(sbs.map_batches(work, INPUTS, batch_size=3, seed=5, executor=pool))
    assert_identical(results, EXPECTED)
    loads = log.read_text().split()
    assert 1 <= len(loads) == len(set(loads)) <= 2


def test_a_killed_process_loses_no_earlier_result(tmp_path):
    work = partial(decode_but_die_once, marker=tmp_path / "died")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        stream = sbs.map_batches(work, INPUTS, batch_size=4, seed=5, executor=pool)
        results, error = results_until(BrokenProcessPool, stream)
    assert_identical(results, EXPECTED[:20])
    assert error.__notes__ == ["while decoding inputs 20 to 23"]


def test_a_dask_cluster_survives_a_killed_worker(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv(
        "PYTHONPATH", f"{Path(__file__).parent}{os.pathsep}{TESTS}", prepend=os.pathsep
    )
    work = partial(decode_but_die_once, marker=tmp_path / "died")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        executor = client.get_executor(pure=False)
        results = list(sbs.map_batches(work, INPUTS, batch_size=4, seed=5, executor=executor))
    assert (tmp_path / "died").exists()
    assert_identical(results, EXPECTED)
