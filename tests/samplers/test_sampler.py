"""Repeated draws."""

import itertools

import numpy as np
import pytest
from support import assert_identical, fixed_step, log, random_model, random_table, tuples

import sbs_fast as sbs

MODEL = random_model(6, dtype=np.float32)
OPTIONS = {"max_length": 8, "eos": 0, "seed": 1}


def step(beams):
    return MODEL(beams.tokens)


@pytest.mark.parametrize("size", [6, 300, 9000])
def test_rounds_have_the_bits_of_one_search(size):
    table = random_table(size, spread=4, dtype=np.float32)
    rows = []

    def wide_step(beams):
        rows.append(len(beams))
        return table[beams.last % 1009]

    options = OPTIONS | {"bos": 1, "min_length": 1}
    sampler = sbs.Sampler(wide_step, **options)
    for n in [1, 50, 0, 3, 200, 46]:
        rows.clear()
        assert len(sampler.draw(n)) == n >= max(rows, default=0)
    assert_identical(sampler.samples, sbs.stochastic_beam_search(wide_step, 300, **options))


def test_iteration_exhausts_the_tree():
    options = OPTIONS | {"max_length": 4}
    sampler = sbs.Sampler(step, **options)
    assert (sampler.remaining_mass, sampler.exhausted, len(sampler.samples)) == (1, False, 0)
    drawn = [tuple(sequence.tolist()) for sequence in sampler]
    assert drawn == tuples(sbs.stochastic_beam_search(step, 10_000, **options))
    assert (sampler.remaining_mass, sampler.exhausted, len(sampler.draw(3))) == (0, True, 0)


def test_leaving_a_loop_loses_nothing():
    sampler = sbs.Sampler(step, **OPTIONS)
    first = [tuple(sequence.tolist()) for sequence in itertools.islice(sampler, 3)]
    assert_identical(sampler.samples, sbs.stochastic_beam_search(step, 3, **OPTIONS))
    assert sampler.remaining_mass == pytest.approx(1 - np.exp(sampler.samples.log_probs).sum())
    drawn = [
        *first,
        *tuples(sampler.draw(2)),
        tuple(next(iter(sampler))),
        *tuples(sampler.draw(20)),
    ]
    assert drawn == tuples(sbs.stochastic_beam_search(step, 26, **OPTIONS))


def test_a_tiny_remaining_mass_is_accurate():
    sampler = sbs.Sampler(fixed_step([0.0, -200.0]), max_length=3, seed=0)
    sampler.draw(1)
    assert sampler.remaining_mass == pytest.approx(3 * np.exp(-200), rel=1e-12, abs=0)


@pytest.mark.parametrize("options", [{}, {"top_k": 3}])
@pytest.mark.parametrize("noise", [1e-6, 3.0])
def test_draws_stay_distinct_when_the_model_wavers(noise, options, tmp_path):
    rng = np.random.default_rng(0)

    def wavering(beams):
        logits = step(beams) + noise * rng.normal(size=(len(beams), 6))
        if noise < 1:
            return logits
        masked = 0.2 if beams.depth > 1 else 0.002  # a mask closes all that lies beneath it
        logits = np.where(rng.random(logits.shape) < masked, -np.inf, logits)
        logits = logits[:, : rng.integers(5, 7)]
        return sbs.Step(logits, done=(rng.random(len(beams)) < 0.01) & (beams.depth > 1))

    sampler = sbs.Sampler(wavering, max_length=4, seed=1, **options)
    drawn = []
    for number in range(500):
        drawn += tuples(sampler.draw(4))
        if number % 20 == 0:  # whatever such a model leaves must pass a file's checks
            sampler.save(tmp_path / "run")
            sampler = sbs.Sampler.load(tmp_path / "run", wavering)
    assert sampler.exhausted
    assert len(drawn) == len(set(drawn)) > 20
    if noise < 1:
        assert len(drawn) == options.get("top_k", 6) ** 4


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_failed_draw_changes_nothing(error):
    def failing(beams):
        if fails and beams.depth == 3:
            raise error
        return step(beams)

    sampler = sbs.Sampler(failing, **OPTIONS)
    fails = False
    sampler.draw(5)
    before, fails = (sampler.samples, sampler.remaining_mass), True
    with pytest.raises(error):
        sampler.draw(30)
    assert_identical((sampler.samples, sampler.remaining_mass), before)
    fails = False
    sampler.draw(10)
    assert_identical(sampler.samples, sbs.stochastic_beam_search(step, 15, **OPTIONS))


def test_only_the_whole_sample_has_weights():
    sampler = sbs.Sampler(step, **OPTIONS)
    assert_identical(sampler.draw(4).weights, sampler.samples.weights)
    later = sampler.draw(4)
    for read in (
        lambda: later.weights,
        lambda: later.log_weights,
        lambda: sbs.estimate(later, later.lengths, "unordered"),
    ):
        with pytest.raises(ValueError, match=r"sampler\.samples"):
            read()


def test_a_batch_whose_inputs_run_out_at_different_times():
    options = {"max_length": [0, 1, 3], "batch": 3, "seed": 1}
    coin = fixed_step(log([0.3, 0.7]))
    sampler = sbs.Sampler(coin, **options)
    assert [[len(result) for result in sampler.draw(3)] for _ in range(2)] == [[1, 2, 3], [0, 0, 3]]
    assert_identical(sampler.samples, sbs.stochastic_beam_search(coin, 6, **options))
    assert (sampler.remaining_mass > 0).tolist() == [False, False, True]
    assert not sampler.exhausted
    with pytest.raises(TypeError, match="batch"):
        iter(sampler)


def test_drawing_from_inside_a_draw_raises():
    sampler = sbs.Sampler(lambda _: sampler.draw(1), **OPTIONS)
    with pytest.raises(RuntimeError, match="already drawing"):
        sampler.draw(1)


def test_a_row_that_runs_out_on_replay_loses_only_what_was_left():
    logits = np.array([2, 1, 1, -3], np.float32)
    sampler = sbs.Sampler(lambda _: logits[None], max_length=1, top_k=2, seed=2)
    first = sampler.draw(2)
    [left] = {1, 2} - set(first.tokens.ravel())
    logits[left] = np.nextafter(logits[left], np.float32(0))
    assert (len(sampler.draw(5)), sampler.samples.dead_ends) == (0, 1)
    mean = sbs.estimate(sampler.samples, np.ones(2), "normalized")
    assert mean == pytest.approx(np.exp(first.log_probs).sum())


@pytest.mark.parametrize("mask", [-np.inf, -1e9, -65504])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_nothing_more_comes_through_a_token_that_is_masked_later(depth, mask):
    banned = []

    def masking(beams):
        logits = step(beams)
        logits[:, banned if beams.depth == depth else []] = mask
        return logits

    options = {"max_length": 4, "seed": 1}
    sampler = sbs.Sampler(masking, **options)
    first = tuples(sampler.draw(40))
    banned.append(first[0][depth])
    rest = [sequence for _ in range(40) for sequence in tuples(sampler.draw(50))]
    everything = tuples(sbs.stochastic_beam_search(step, 2000, **options))
    assert sampler.exhausted
    assert sorted(rest) == sorted(s for s in everything[40:] if s[depth] != banned[0])


def test_a_prefix_that_is_masked_later_is_a_dead_end():
    rows = log([[1, 0], [0.6, 0.4]])
    sampler = sbs.Sampler(lambda beams: rows[[beams.depth]], max_length=2, seed=0)
    first = sampler.draw(1)
    rows[0] = -np.inf
    assert (len(sampler.draw(5)), sampler.samples.dead_ends) == (0, 1)
    assert sampler.samples.log_probs == first.log_probs and sampler.remaining_mass == 0
    with pytest.raises(ValueError, match="has changed"):
        sbs.estimate(sampler.samples, [1], "normalized")


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("length", [1, 2])
def test_many_small_rounds_over_one_wide_row(length, constrained):
    logits = np.random.default_rng(0).normal(size=1500)
    allowed = np.array(list(itertools.product(*[range(0, 1500, 3), range(3)][:length])))
    options = {"max_length": length, "seed": 1}
    options["constraint"] = sbs.Trie(allowed) if constrained else None
    sampler = sbs.Sampler(fixed_step(logits), **options)
    for n in [1] * 300 + [7] * 20:
        sampler.draw(n)
    whole = sbs.stochastic_beam_search(fixed_step(logits), 440, **options)
    assert_identical(sampler.samples, whole)
    assert sampler.remaining_mass == pytest.approx(1 - np.exp(whole.log_probs).sum())


def test_weights_refuse_once_iteration_has_passed_over_a_dead_end():
    def half_dead(beams):
        return np.where(beams.last[:, None] == 1, -np.inf, np.zeros(2))

    refusals = 0
    for seed in range(20):
        sampler = sbs.Sampler(half_dead, max_length=2, bos=0, seed=seed)
        next(iter(sampler))
        samples = sampler.samples
        if samples.dead_ends and not sampler.exhausted:
            refusals += 1
            with pytest.raises(ValueError, match="fixed number with draw"):
                _ = samples.weights
            with pytest.raises(ValueError, match="fixed number with draw"):
                sbs.estimate(samples, [1])
        else:
            assert len(samples.weights) == 1
        list(sampler)
        assert sampler.samples.weights.tolist() == pytest.approx([0.25, 0.25])
    assert 0 < refusals < 20


@pytest.mark.parametrize(("max_rows", "most"), [(None, 256), (1, 1), (20, 20)])
def test_iteration_bounds_its_rounds(max_rows, most):
    rows = []

    def counting(beams):
        rows.append(len(beams))
        return np.zeros((len(beams), 500))

    sampler = sbs.Sampler(counting, max_length=3, seed=1, max_rows=max_rows)
    drawn = list(itertools.islice(sampler, 4000))
    assert max(rows) == most
    assert_identical(
        drawn, sbs.stochastic_beam_search(counting, 4000, max_length=3, seed=1).sequences
    )


def test_max_rows_bounds_a_draw_for_all_inputs_together():
    rows = []

    def counting(beams):
        rows.append(len(beams))
        return step(beams)

    options = OPTIONS | {"batch": 3, "max_length": 3}
    drawn = sbs.Sampler(counting, max_rows=10, **options).draw(10**9)
    assert max(rows) == 9
    assert_identical(drawn, sbs.stochastic_beam_search(step, 10**9, **options))
    with pytest.raises(ValueError, match="max_rows must be at least 3"):
        sbs.Sampler(step, max_rows=2, **options)


def test_a_step_that_raises_stop_iteration_does_not_end_the_loop():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(sbs.Sampler(lambda _: next(iter(())), **OPTIONS))
