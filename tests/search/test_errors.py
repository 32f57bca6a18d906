"""Bad input is refused by name, and nothing is lost."""

import os
import pickle
import signal
import sys
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from support import assert_identical, fixed_step, needs_plain_allocator, output_of, random_table

import sbs_fast as sbs

STEP = fixed_step(np.zeros(4))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("step", 3, TypeError),
        ("k", 0, ValueError),
        ("k", 10**9 + 1, ValueError),
        ("k", 2.0, TypeError),
        ("k", True, TypeError),
        ("k", np.array([2, 3]), TypeError),
        ("max_length", -1, ValueError),
        ("max_length", sys.maxsize, ValueError),
        ("max_length", None, TypeError),
        ("max_length", [3], TypeError),
        ("batch", -1, ValueError),
        ("batch", 10**7 + 1, ValueError),
        ("eos", -1, ValueError),
        ("eos", [1, 2**40], ValueError),
        ("eos", "end", TypeError),
        ("bos", 1.5, TypeError),
        ("min_length", -1, ValueError),
        ("temperature", 0, ValueError),
        ("temperature", np.nan, ValueError),
        ("temperature", np.inf, ValueError),
        pytest.param("temperature", 10**400, ValueError, id="huge"),
        ("temperature", "1", TypeError),
        ("mask_below", np.nan, ValueError),
        ("seed", -1, ValueError),
        ("seed", 0.5, TypeError),
        ("seed", np.random.RandomState(0), TypeError),
        ("top_k", -1, ValueError),
        ("top_p", 0, ValueError),
        ("top_p", 1.1, ValueError),
        ("min_p", -0.1, ValueError),
        ("threads", 0, ValueError),
        ("constraint", [[1]], TypeError),
        ("state", np.zeros(2), ValueError),
        ("state", {"count": 3}, TypeError),
        ("state_axis", None, TypeError),
        ("record_tree", "yes", TypeError),
        ("temprature", 1, TypeError),
    ],
)
def test_bad_arguments(name, value, error):
    with pytest.raises(error, match=name):
        sbs.stochastic_beam_search(**{"step": STEP, "k": 2, "max_length": 3, name: value})


@pytest.mark.parametrize("name", ["max_length", "bos", "seed"])
def test_one_for_each_input(name):
    with pytest.raises(ValueError, match=f"{name} has 2 entries, but batch is 3"):
        sbs.stochastic_beam_search(STEP, 2, batch=3, **{"max_length": 3, name: [1, 2]})


@pytest.mark.parametrize(
    ("output", "error", "message"),
    [
        (None, TypeError, "logits must be float.*not NoneType"),
        (np.zeros((1, 4), bool), TypeError, "logits must be float.*not bool"),
        (np.zeros((1, 4), complex), TypeError, "not complex"),
        (np.zeros((1, 4), ml_dtypes.float8_e5m2), TypeError, "not float8_e5m2"),
        (np.zeros((1, 4), ml_dtypes.float8_e4m3fn), TypeError, "dtype float8_e4m3fn"),
        (np.ma.zeros((1, 4)), TypeError, "masked array"),
        (np.zeros(4), ValueError, r"shape \(1, V\).*not \(4,\)"),
        (np.zeros((2, 4)), ValueError, r"shape \(1, V\).*not \(2, 4\)"),
        (np.zeros((1, 1, 4)), ValueError, r"shape \(1, V\)"),
        (np.broadcast_to(np.float16(0), (1, 2**31)), ValueError, r"at most 2\*\*31 - 1"),
        ([np.zeros(4)] * 2, ValueError, "logits must have 1 rows"),
        ([np.zeros((1, 4))], ValueError, "must be 1-D"),
        ((np.zeros((1, 4)),) * 4, TypeError, "not 4 items"),
        (sbs.Step(np.zeros((1, 4)), done=[1]), TypeError, "done must be booleans"),
        (sbs.Step(np.zeros((1, 4)), done=True), ValueError, r"done must have shape \(1,\)"),
        (sbs.Step(np.zeros((1, 4)), [np.zeros(3)]), ValueError, r"state\[0\] has shape \(3,\)"),
    ],
)
def test_bad_outputs(output, error, message):
    with pytest.raises(error, match=message):
        sbs.stochastic_beam_search(lambda _: output, 2, max_length=3)


@pytest.mark.parametrize(
    "keyword", [{"early_stopping": True}, {"normalize": False}, {"length_penalty": 2}, {"k": 2}]
)
def test_greedy_search_refuses_the_options_of_beam_search(keyword):
    for call in partial(sbs.greedy_search, STEP), sbs.GreedySearch:
        with pytest.raises(TypeError, match=f"takes no keyword '{next(iter(keyword))}'"):
            call(max_length=3, **keyword)


ENDINGS = [({"eos": [1, 4]}, "eos has token 4"), ({"stop": [[1], [7, 2]]}, "stop has token 7")]


@pytest.mark.parametrize(("ending", "message"), ENDINGS)
@pytest.mark.parametrize("max_length", [1, 5, 10**9])
def test_an_end_or_stop_token_beyond_the_vocabulary_is_named(ending, message, max_length):
    step, options = fixed_step([0, -np.inf, 0, 0]), {"max_length": max_length, **ending}
    for call in (
        lambda: sbs.stochastic_beam_search(step, 2, **options),
        lambda: sbs.beam_search(step, 2, **options),
        lambda: sbs.greedy_search(step, **options),
        lambda: sbs.Sampler(step, **options).draw(2),
        lambda: sbs.AdaptiveSampler(step, **options).draw(2),
    ):
        with pytest.raises(ValueError, match=f"{message}.* a vocabulary of 4"):
            call()


def test_an_end_token_need_not_fit_every_step():
    def step(beams):
        return np.arange(5.0 if beams.depth == 3 else 3.0)[None]

    assert sbs.greedy_search(step, max_length=9, eos=4).tokens.tolist() == [[2, 2, 2, 4]]


def test_last_needs_bos():
    with pytest.raises(ValueError, match="bos"):
        sbs.greedy_search(lambda beams: beams.last, max_length=3)


@pytest.mark.parametrize(
    ("make", "seed"), [(sbs.StochasticBeamSearch, {"seed": 1}), (sbs.BeamSearch, {})]
)
def test_refused_logits_leave_the_search_as_it_was(make, seed):
    table = random_table(5)

    def run(spoil):
        search = make(4, max_length=6, bos=1, eos=0, batch=3, record_tree=True, **seed)
        while not search.done:
            beams = search.beams
            spoiled = beams.input_indices == beams.input_indices.max()
            if spoil:
                where = f"row [0-9]+, input {beams.input_indices.max()}, depth {beams.depth}"
                with pytest.raises(ValueError, match=rf"NaN or \+inf: {where}"):
                    search.advance(np.where(spoiled[:, None], np.nan, table[beams.last] * 2))
            search.advance(table[beams.last])
        return search.result()

    assert_identical(run(spoil=True), run(spoil=False))


def test_an_exception_comes_through_unchanged():
    error = KeyError("from the model")

    def step(beams):
        if beams.depth == 2:
            raise error
        return STEP(beams)

    with pytest.raises(KeyError) as caught:
        sbs.stochastic_beam_search(step, 2, max_length=5)
    assert caught.value is error


def test_ctrl_c():
    def step(beams):
        if beams.depth == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return STEP(beams)

    with pytest.raises(KeyboardInterrupt):
        sbs.stochastic_beam_search(step, 2, max_length=10**6)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_search_in_progress_does_not_pickle(protocol):
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(sbs.BeamSearch(2, max_length=2), protocol)


@needs_plain_allocator
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_memory_follows_the_rows_and_running_out_raises():
    code = """
        import resource, numpy as np, sbs_fast as sbs
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300_000_000, resource.RLIM_INFINITY))
        def step(size):
            return lambda beams: np.broadcast_to(np.zeros(size), (len(beams), size))
        for work in [
            lambda: sbs.stochastic_beam_search(step(100), 10**9, max_length=9),
            lambda: sbs.stochastic_beam_search(step(100), 10**9, max_length=9, batch=4, threads=2),
            lambda: sbs.beam_search(step(100), 10**9, max_length=9),
            lambda: sbs.Sampler(step(100), max_length=9).draw(10**9),
            lambda: sbs.gumbel_top_k(np.zeros(3), 10**9),
        ]:
            try:
                work()
            except MemoryError:
                print("MemoryError")
        print(len(sbs.stochastic_beam_search(step(2), 10**9, max_length=2)))
    """
    assert output_of(code).split() == ["MemoryError"] * 5 + ["4"]


@needs_plain_allocator
@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_sampler_on_threads_survives_running_out_of_memory_anywhere():
    code = """
        import resource, numpy as np, sbs_fast as sbs
        step = lambda beams: np.broadcast_to(np.zeros(600, np.float32), (len(beams), 600))
        options = dict(max_length=3, seed=1, batch=3, threads=2)
        expected, failures = sbs.stochastic_beam_search(step, 20_000, **options), 0
        for spare in range(0, 30_000_000, 2_500_000):
            sampler = sbs.Sampler(step, **options)
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + spare, -1))
            try:
                sampler.draw(20_000)
            except MemoryError:
                failures += 1
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            sampler.draw(20_000 - len(sampler.samples[0]))
            assert np.array_equal(sampler.samples[2].tokens, expected[2].tokens)
        print(failures)
    """
    assert int(output_of(code)) > 0
