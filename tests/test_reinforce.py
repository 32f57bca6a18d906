"""Gradient weights against exact gradients."""

import itertools

import numpy as np
import pytest
from support import assert_mean, fixed_step, log, random_model, sample, tuples
from test_estimate import chance_of_set

import sbs_fast as sbs
from sbs_fast import reference

VALUES = np.array([3.0, -1, 0.5, 8, 2, 0])


def gradients(probs, results, method):
    """Estimates of the gradient of E[f] by the logits of one categorical draw."""
    tokens = results.tokens[..., 0]
    weights = sbs.reinforce_weights(results, VALUES[tokens], method)
    return np.einsum("bn,bnv->bv", weights, np.eye(len(probs))[tokens] - probs)


@pytest.mark.parametrize("k", [2, 3, 5])
@pytest.mark.parametrize("probs", [np.full(6, 1 / 6), np.array([0.6, 0.2, 0.1, 0.05, 0.04, 0.01])])
def test_the_mean_over_every_set_is_the_exact_gradient(probs, k):
    results = sbs.stochastic_beam_search(
        fixed_step(log(probs)), k, max_length=1, batch=40_000, seed=1
    )
    sets, firsts = np.unique(np.sort(results.tokens[..., 0]), axis=0, return_index=True)
    assert len(sets) == len(list(itertools.combinations(range(6), k)))
    chances = np.array([chance_of_set(probs[each], 1) for each in sets])
    mean = chances @ gradients(probs, results, "unordered")[firsts]
    np.testing.assert_allclose(mean, probs * (VALUES - probs @ VALUES), atol=1e-8)


@pytest.mark.parametrize("k", [2, 4])
def test_sequences_and_variance(k):
    """The parameter is a boost of token 1 at every step."""
    model = random_model(3, seed=2)

    def log_probs(boost):
        tree = reference.Tree(lambda prefixes: model(prefixes) + boost * np.eye(3)[1], 3, eos=[0])
        return {leaf.tokens: leaf.log_prob for leaf in reference.enumerate_leaves(tree)}

    at, above, below = map(log_probs, [0, 1e-5, -1e-5])
    slopes = {each: (above[each] - below[each]) / 2e-5 for each in at}
    exact = sum(np.exp(at[each]) * slopes[each] * (5 + sum(each)) for each in at)

    def draws(k, batch):
        results = sample(reference.Tree(model, 3, eos=[0]), k, batch=batch, seed=1)
        values = 5 + results.tokens.clip(0).sum(axis=2)
        return results, values, np.array([[slopes[s] for s in tuples(r)] for r in results])

    results, values, scores = draws(k, 20_000)
    unordered, normalized = (
        (sbs.reinforce_weights(results, values, method) * scores).sum(axis=1)
        for method in ("unordered", "normalized")
    )
    assert_mean(unordered, exact)
    assert np.mean(normalized) == pytest.approx(exact, rel=0.35)
    values, scores = (each.reshape(-1, k) for each in draws(1, 20_000)[1:])
    with_replacement = ((values - values.mean(axis=1)[:, None]) * scores).sum(axis=1) / (k - 1)
    assert max(np.var(unordered), np.var(normalized)) < np.var(with_replacement)


def test_the_formulas_at_the_threshold():
    probs = np.array([0.7, 0.2, 0.09996, 2e-5, 1e-5, 1e-5])
    result = sbs.stochastic_beam_search(fixed_step(log(probs)), 4, max_length=1, seed=1)
    f, w, p = VALUES[:4], result.weights, np.exp(result.log_probs)
    assert sbs.reinforce_weights(result, f) == pytest.approx(w * (f * (1 - p + w) - w @ f))
    expected = w * (f - w @ f / w.sum()) / (w.sum() - w + p)
    assert sbs.reinforce_weights(result, f, "normalized") == pytest.approx(expected)


@pytest.mark.parametrize("method", ["unordered", "normalized"])
def test_a_constant_gives_no_gradient_even_when_probabilities_underflow(method):
    results = sbs.stochastic_beam_search(
        fixed_step(np.zeros(256)), [2, 5, 500], max_length=[1, 150, 150], batch=3, seed=4
    )
    values = np.where(results.lengths > 0, 7.0, np.nan)
    np.testing.assert_allclose(sbs.reinforce_weights(results, values, method), 0, atol=1e-8)


@pytest.mark.parametrize("method", ["unordered", "normalized"])
def test_an_exhausted_tree_gives_the_exact_gradient(method):
    for probs in np.array([0.5, 0.3, 0.1, 0.1, 0, 0]), np.eye(6)[2]:
        results = sbs.stochastic_beam_search(fixed_step(log(probs)), 9, max_length=1, batch=1)
        exact = probs * (VALUES - probs @ VALUES)
        assert gradients(probs, results, method)[0] == pytest.approx(exact)


def test_tensors_give_constant_tensors():
    torch = pytest.importorskip("torch")
    results = sbs.stochastic_beam_search(fixed_step(VALUES), [3, 2], max_length=1, batch=2)
    values = torch.rand(2, 3, requires_grad=True)
    weights = sbs.reinforce_weights(results, values)
    assert weights.dtype == torch.float32 and not weights.requires_grad and weights[1, 2] == 0
    alone = sbs.reinforce_weights(results[1], values[1, :2].tolist())
    np.testing.assert_allclose(weights[1, :2], alone, rtol=1e-6)


def test_what_would_bias_it_is_refused():
    tree = reference.Tree(random_model(3, seed=5, masked=0.45), max_length=4)
    for samples, values, message in [
        (sample(tree, 99, seed=1), None, "samples has dead ends"),
        (sample(reference.Tree(random_model(3), 2), [2, 1], batch=2), None, "input 1 has a single"),
        (sample(reference.Tree(random_model(3), 2), 2), [1, np.nan], "must be finite"),
        (sample(reference.Tree(random_model(3), 2), 2), [[1], [2]], r"samples.log_probs, \(2,\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            sbs.reinforce_weights(samples, samples.lengths if values is None else values)
    with pytest.raises(ValueError, match="method must be"):
        sbs.reinforce_weights(samples, [1, 2], "unbiased")
