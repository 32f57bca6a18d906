"""Estimate a Markov chain's entropy from k sequences, and compare the error with Monte Carlo's.

The more of the probability that k distinct sequences cover, the greater the gain.
"""

import numpy as np

import sbs_fast as sbs

SIZE, LENGTH, K, TRIALS = 12, 6, 50, 300
METHODS = ("unbiased", "normalized", "unordered")
logits = np.random.default_rng(0).normal(scale=2, size=(SIZE, SIZE))


def exact_entropy(temperature: float) -> float:
    probs = np.exp(logits / temperature)
    probs /= probs.sum(axis=1, keepdims=True)
    visits = sum(np.linalg.matrix_power(probs, depth)[0] for depth in range(LENGTH))
    return -visits @ (probs * np.log(probs)).sum(axis=1)


def search(k: int, batch: int, temperature: float) -> sbs.SampleBatch:
    options = {"max_length": LENGTH, "bos": 0, "temperature": temperature, "seed": 1}
    return sbs.stochastic_beam_search(lambda beams: logits[beams.last], k, batch=batch, **options)


print(f"root mean square error of {TRIALS} estimates, from {K} sequences each")
print("".join(f"{name:>13}" for name in ("temperature", "entropy", "Monte Carlo", *METHODS)))
for temperature in (0.8, 0.5, 0.25):
    independent = [-result.log_probs for result in search(1, TRIALS * K, temperature)]
    results, exact = search(K, TRIALS, temperature), exact_entropy(temperature)
    estimates = [
        np.reshape(independent, (TRIALS, K)).mean(axis=1),
        *([sbs.estimate(one, -one.log_probs, method) for one in results] for method in METHODS),
    ]
    errors = np.sqrt(np.mean((np.array(estimates) - exact) ** 2, axis=1))
    print("".join(f"{value:13.3f}" for value in (temperature, exact, *errors)))
