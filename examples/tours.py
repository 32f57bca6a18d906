"""The best of k travelling-salesman tours, sampled without replacement and with it."""

import numpy as np

import sbs_fast as sbs

CITIES, INSTANCES, K = 15, 100, 64
rng = np.random.default_rng(0)
points = rng.random((INSTANCES, CITIES, 2))
distances = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)


def shortest_tours(searches: int, k: int) -> tuple[float, float]:
    """Return the mean length of each instance's best tour, and the mean number of distinct ones."""
    batch = INSTANCES * searches

    def step(beams: sbs.Beams) -> sbs.Step:
        """Prefer near cities, and mask the visited ones, which the state holds."""
        visited = beams.state
        visited[np.arange(len(beams)), beams.last] = True
        nearness = -distances[beams.input_indices // searches, beams.last]
        return sbs.Step(np.where(visited, -np.inf, nearness), visited)

    results = sbs.stochastic_beam_search(
        step,
        k,
        max_length=CITIES - 1,
        bos=0,
        temperature=0.02,
        state=np.zeros((batch, CITIES), bool),
        batch=batch,
        seed=1,
    )
    orders = results.tokens.reshape(INSTANCES, K, -1)
    tours = np.pad(orders, [(0, 0), (0, 0), (1, 1)])  # from city 0 and back
    instance = np.arange(INSTANCES)[:, None, None]
    lengths = distances[instance, tours[..., :-1], tours[..., 1:]].sum(axis=-1)
    return lengths.min(axis=1).mean(), np.mean([len(np.unique(own, axis=0)) for own in tours])


print(f"best of {K} tours of {CITIES} cities, mean over {INSTANCES} instances")
for name, (length, distinct) in {
    "without replacement": shortest_tours(searches=1, k=K),
    "with replacement": shortest_tours(searches=K, k=1),
}.items():
    print(f"  {name:<20} length {length:.3f}  distinct tours {distinct:.1f}")
