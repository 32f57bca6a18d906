"""Short travelling-salesman tours from a heuristic policy, by five ways of spending its calls."""

from collections.abc import Callable

import numpy as np

import sbs_fast as sbs

CITIES, INSTANCES, K, ROUNDS = 50, 200, 32, 4
TEMPERATURES = {"too diffuse": 0.03, "well tuned": 0.01}
SIGMA, FIRST_TOP_P = 3.0, 0.8
points = np.random.default_rng(0).random((INSTANCES, CITIES, 2))
distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
instances = np.arange(INSTANCES)
rows_of_calls: list[int] = []


def policy(copies: int = 1) -> sbs.StepFunction:
    def step(beams: sbs.Beams) -> sbs.Step:
        """Prefer near cities, and mask the visited ones, which the state holds."""
        rows_of_calls.append(len(beams))
        visited = beams.state
        visited[np.arange(len(beams)), beams.last] = True
        nearness = -distances[beams.input_indices // copies, beams.last]
        return sbs.Step(np.where(visited, -np.inf, nearness), visited)

    return step


def options(temperature: float, batch: int = INSTANCES) -> dict:
    start = {"bos": 0, "state": np.zeros((batch, CITIES), bool), "batch": batch}
    return {"max_length": CITIES - 1, "temperature": temperature, "seed": 1, **start}


def lengths_of(orders: np.ndarray) -> np.ndarray:
    tours = np.pad(orders, [(0, 0), (0, 0), (1, 1)])  # from city 0 and back
    lengths = distances[instances[:, None, None], tours[..., :-1], tours[..., 1:]].sum(axis=-1)
    return np.where(orders[..., 0] < 0, np.inf, lengths)


def with_replacement(temperature: float) -> np.ndarray:
    count = K * ROUNDS
    tours = sbs.stochastic_beam_search(policy(count), 1, **options(temperature, INSTANCES * count))
    return lengths_of(tours.tokens.reshape(INSTANCES, count, -1)).min(axis=1)


def in_rounds(sigma: float = 0, first_top_p: float = 1) -> Callable[[float], np.ndarray]:
    """Gumbeldore: later rounds lean towards the tours that beat their round's expectation."""

    def search(temperature: float) -> np.ndarray:
        sampler, shortest = sbs.AdaptiveSampler(policy(), **options(temperature)), np.inf
        for top_p in np.linspace(first_top_p, 1, ROUNDS):
            samples = sampler.draw(K, top_p=top_p)
            lengths = lengths_of(samples.tokens)
            if sigma:
                expected = sbs.estimate(samples, lengths, "normalized")
                sampler.reinforce(samples, sigma * (expected[:, None] - lengths))
            shortest = np.minimum(shortest, lengths.min(axis=1))
        return shortest

    return search


def committing(temperature: float) -> np.ndarray:
    """Step and reconsider: each round keeps more of the best tour so far, and redraws the rest."""
    sampler = sbs.AdaptiveSampler(policy(), **options(temperature))
    shortest, best = np.full(INSTANCES, np.inf), np.zeros((INSTANCES, CITIES - 1), int)
    # A prefix takes one row of the model, not K, so these cost about as much as ROUNDS whole ones.
    for kept in np.linspace(0, CITIES - 1, 2 * ROUNDS, dtype=int)[:-1]:
        tours = sampler.draw(K, prefix=best[:, :kept]).tokens
        lengths = lengths_of(tours)
        is_better = lengths.min(axis=1) < shortest
        best[is_better] = tours[instances, lengths.argmin(axis=1)][is_better]
        shortest = np.minimum(shortest, lengths.min(axis=1))
    return shortest


WAYS = {
    "with replacement": with_replacement,
    "advantages": in_rounds(SIGMA),
    "and a growing nucleus": in_rounds(SIGMA, FIRST_TOP_P),
    "committing to a prefix": committing,
}


def run(way: Callable[[float], np.ndarray], temperature: float) -> tuple[np.ndarray, int]:
    """Return each instance's shortest tour, and the rows that the model computed."""
    rows_of_calls.clear()
    return way(temperature), sum(rows_of_calls)


print(f"{INSTANCES} instances of {CITIES} cities, against {ROUNDS} plain rounds of {K}")
for kind, temperature in TEMPERATURES.items():
    plain, plain_rows = run(in_rounds(), temperature)
    print(f"a policy that is {kind}: mean length {plain.mean():.3f}")
    for name, way in WAYS.items():
        lengths, rows = run(way, temperature)
        gains = 100 * (1 - lengths / plain)
        error = gains.std(ddof=1) / np.sqrt(INSTANCES)
        print(
            f"  {name:<23} shorter by {gains.mean():5.2f}% ± {error:.2f}, "
            f"for {rows / plain_rows:.2f} times the rows"
        )
