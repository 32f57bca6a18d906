"""The estimators against exact enumeration."""

import itertools

import numpy as np
import pytest
from support import assert_mean, fixed_step, log, random_model, sample, tuples

import sbs_fast as sbs
from sbs_fast import reference

METHODS = ["unbiased", "normalized", "unordered"]
TREE = reference.Tree(random_model(3, seed=2), max_length=3, eos=[0])
WITH_DEAD_ENDS = reference.Tree(random_model(3, seed=5, masked=0.45), max_length=4)


def f(tokens):
    return 5.0 + sum(tokens)


def truth(tree):
    leaves = reference.enumerate_leaves(tree)
    return sum(np.exp(leaf.log_prob) * f(leaf.tokens) for leaf in leaves if not leaf.dead_end)


def estimates(results, method):
    return [sbs.estimate(result, list(map(f, tuples(result))), method) for result in results]


@pytest.mark.parametrize("tree", [TREE, WITH_DEAD_ENDS])
def test_bias_and_variance(tree):
    results = sample(tree, 3, batch=3000, seed=1)
    assert any(result.dead_ends for result in results) == (tree is WITH_DEAD_ENDS)
    unbiased, normalized, unordered = (estimates(results, method) for method in METHODS)
    assert_mean(unbiased, truth(tree))
    assert_mean(unordered, truth(tree))
    assert np.mean(normalized) == pytest.approx(truth(tree), rel=0.05)
    assert max(np.var(normalized), np.var(unordered)) < np.var(unbiased)


def test_the_default_is_no_worse_than_monte_carlo_on_the_readmes_model():
    table = np.random.default_rng(0).normal(size=(30, 30))
    going_on = np.exp(reference.log_softmax(table)) * (np.arange(30) > 0)
    mean = sum(np.linalg.matrix_power(going_on, depth)[0].sum() for depth in range(20))

    def search(k, batch):
        options = {"max_length": 20, "bos": 0, "eos": 0, "seed": 1, "batch": batch}
        return sbs.stochastic_beam_search(lambda beams: table[beams.last], k, **options)

    samples = search(8, 4000)
    default = sbs.estimate(samples, samples.lengths)
    monte_carlo = search(1, 8 * 4000).lengths.reshape(-1, 8).mean(axis=1)
    assert_mean(default, mean)
    assert np.std(default) < 1.1 * np.std(monte_carlo)
    assert default.max() < 20.01


def chance_of_set(probs, mass):
    """Of drawing exactly these, in any order, from a total of `mass`."""
    return sum(
        np.prod(order / (mass - order.cumsum() + order))
        for order in map(np.array, itertools.permutations(probs))
    )


@pytest.mark.parametrize("k", [1, 2, 4, 6])
@pytest.mark.parametrize(
    "probs", [[1 / 7] * 7, 0.3 ** np.arange(7) / 1.428259, 0.5 ** np.r_[1:7, 6]]
)
def test_unordered_weights_are_the_leave_one_out_ratios(probs, k):
    result = sbs.stochastic_beam_search(fixed_step(log(probs)), k, max_length=1, seed=3)
    drawn = np.exp(result.log_probs)
    ratios = [chance_of_set(np.delete(drawn, i), 1 - drawn[i]) for i in range(k)]
    expected = drawn * ratios / chance_of_set(drawn, 1)
    assert sbs.estimate(result, np.eye(k), "unordered") == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("k", [1, 10, 20_000])
def test_probabilities_that_underflow(k):
    result = sbs.stochastic_beam_search(fixed_step(np.zeros(256)), k, max_length=150, seed=4)
    assert (np.exp(result.log_probs) == 0).all()
    values = result.tokens[:, 0]
    by_weights = sbs.estimate(result, values, "unbiased")
    assert by_weights == pytest.approx(values.sum() * np.exp(result.threshold))
    for method in METHODS[1:]:
        assert sbs.estimate(result, values, method) == pytest.approx(values.mean(), rel=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tree", [TREE, WITH_DEAD_ENDS])
def test_an_exhausted_tree_gives_the_exact_value(tree, method):
    assert estimates([sample(tree, 999, seed=0)], method) == pytest.approx([truth(tree)])


@pytest.mark.parametrize("method", METHODS)
def test_a_tree_that_is_all_but_exhausted(method):
    step = fixed_step(np.array([0, -1, -300], np.float32))
    result = sbs.stochastic_beam_search(step, 2, max_length=1, seed=0)
    assert sbs.estimate(result, result.tokens[:, 0], method) == pytest.approx(1 / (1 + np.e))


@pytest.mark.parametrize("gap", [9, 18, 40])
def test_rare_events_beside_a_near_certainty(gap):
    step = fixed_step(np.array([0, -gap, -gap, -gap, -gap], np.float32))
    results = sbs.stochastic_beam_search(step, 3, max_length=1, batch=1000, seed=0)
    rare = [sbs.estimate(r, (r.tokens[:, 0] == 1) * np.exp(gap), "unordered") for r in results]
    assert_mean(rare, 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_temperature_near_zero(method):
    step = fixed_step([3.0, 2, 1, 0, -1])
    result = sbs.stochastic_beam_search(step, 3, max_length=1, temperature=1e-20, seed=0)
    assert sbs.estimate(result, np.ones(3), method) == 1


@pytest.mark.parametrize("method", METHODS)
def test_array_values(method):
    result, values = sample(TREE, 4, seed=5), np.arange(24).reshape(4, 2, 3)
    estimate = sbs.estimate(result, values, method)
    assert estimate.shape == (2, 3)
    assert estimate[1, 2] == pytest.approx(sbs.estimate(result, values[:, 1, 2], method))


def test_bad_input():
    result = sample(TREE, 4, seed=5)
    with pytest.raises(ValueError, match="values must have 4 rows"):
        sbs.estimate(result, [1, 2])
    with pytest.raises(ValueError, match="method must be"):
        sbs.estimate(result, [1, 2, 3, 4], "mean")
    with pytest.raises(TypeError, match="samples must be"):
        sbs.estimate([result], [1, 2, 3, 4])
    results = sample(TREE, 4, seed=5, batch=2)
    with pytest.raises(ValueError, match=r"shape of samples.log_probs, \(2, 4\), and any more"):
        sbs.estimate(results, np.ones((4, 2)))


@pytest.mark.parametrize("method", METHODS)
def test_an_input_with_no_draw_has_no_estimate(method):
    results = sbs.Sampler(fixed_step([0.0]), max_length=1, batch=2).draw([1, 0])
    np.testing.assert_array_equal(sbs.estimate(results, [[3], [3]], method), [3, np.nan])
    with pytest.raises(ValueError, match="samples must hold at least one draw"):
        sbs.estimate(results[1], [], method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("missing", [np.nan, np.inf])
def test_a_batch_gives_each_inputs_estimate_and_ignores_missing_sequences(method, missing):
    results = sample(WITH_DEAD_ENDS, 1 + np.arange(60) % 30, batch=60, seed=1)
    values = np.random.default_rng(0).normal(size=(*results.lengths.shape, 2))
    values[results.lengths == 0] = missing
    assert results.counts.min() == 0 and results.dead_ends.any()
    alone = [sbs.estimate(r, own[: len(r)], method) for r, own in zip(results, values, strict=True)]
    np.testing.assert_allclose(sbs.estimate(results, values, method), alone, rtol=1e-12)
    assert sbs.estimate(results, values[..., 0], method).shape == (60,)


@pytest.mark.parametrize("k", [30, 300, 3000])
@pytest.mark.parametrize("spread", [0.1, 2, 4])
def test_unordered_weights_of_a_large_sample_against_a_fine_grid(k, spread):
    logits = np.random.default_rng(0).normal(size=20_000) * spread
    result = sbs.stochastic_beam_search(fixed_step(logits), k, max_length=1, seed=0)
    probs = np.exp(result.log_probs)
    times = np.exp(np.linspace(-12, 12, 4000)[:, None] / np.sqrt(k) - result.threshold)
    chances = -np.expm1(-probs * times)
    log_density = np.log(times * chances[:, :1]).ravel() + np.log(chances[:, 1:]).sum(axis=1)
    log_density -= (1 - probs.sum()) * times.ravel()
    density = np.exp(log_density - log_density.max())
    values = np.random.default_rng(1).random(k)
    expected = density @ (probs / chances) @ values / density.sum()
    assert 1 - probs.sum() > 1e-4
    assert sbs.estimate(result, values, "unordered") == pytest.approx(expected, rel=1e-7)


def weights_of(results):
    """Of the default estimator."""
    shape = results.log_probs.shape
    return sbs.estimate(results, np.broadcast_to(np.eye(shape[-1]), (*shape, shape[-1])))


@pytest.mark.parametrize("batch", [None, 3])
def test_the_gradient_of_tensors_flows_through(batch):
    torch = pytest.importorskip("torch")
    results = sample(TREE, 4 if batch is None else [4, 2, 3], batch=batch, seed=5)
    values = torch.tensor(results.log_probs, requires_grad=True)  # with -inf where one is missing
    estimate = sbs.estimate(results, values)
    estimate.sum().backward()
    np.testing.assert_allclose(values.grad, weights_of(results))
    np.testing.assert_allclose(estimate.detach(), sbs.estimate(results, results.log_probs))
    assert sbs.estimate(results, torch.tensor(results.lengths)).dtype == torch.float32
    with pytest.raises(RuntimeError, match="requires grad"):
        sbs.estimate(results, list(values))


def test_the_gradient_of_jax_flows_through():
    jax = pytest.importorskip("jax")
    results = sample(TREE, [4, 2], batch=2, seed=5)
    gradient = jax.grad(lambda values: sbs.estimate(results, values).sum())(results.log_probs)
    np.testing.assert_allclose(gradient, weights_of(results), rtol=1e-6)
