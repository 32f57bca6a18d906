"""Train a policy for short tours by REINFORCE, on samples without replacement and with it.

Each run learns a table of logits for its own cities. Late in training, samples with replacement
are mostly one tour, and tell the policy nothing. It needs torch and matplotlib.

    python examples/policy_gradient.py curve.png
"""

import itertools
import sys
from collections.abc import Callable

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import Tensor

import sbs_fast as sbs

CITIES, RUNS, K, UPDATES, RATE = 8, 192, 4, 400, 0.3
points = torch.rand(RUNS, CITIES, 2, generator=torch.Generator().manual_seed(0))
distances, runs = torch.cdist(points, points), torch.arange(RUNS)[:, None, None]


def draw(policy: Tensor, k: int, copies: int, rng: np.random.Generator) -> sbs.SampleBatch:
    """Search `copies` times for k distinct tours in each run."""
    logits, batch = policy.detach().numpy(), RUNS * copies

    def step(beams: sbs.Beams) -> sbs.Step:
        visited = beams.state
        visited[np.arange(len(beams)), beams.last] = True
        rows = logits[beams.input_indices // copies, beams.last]
        return sbs.Step(np.where(visited, -np.inf, rows), visited)

    state = np.zeros((batch, CITIES), bool)
    return sbs.stochastic_beam_search(
        step, k, max_length=CITIES - 1, bos=0, state=state, batch=batch, seed=rng
    )


def tours_of(samples: sbs.SampleBatch) -> Tensor:
    orders = torch.from_numpy(samples.tokens).reshape(RUNS, -1, CITIES - 1)
    return torch.nn.functional.pad(orders, (1, 0))  # from city 0


def lengths_of(tours: Tensor) -> Tensor:
    return distances[runs, tours, tours.roll(1, dims=2)].sum(dim=2)


def log_probs_of(policy: Tensor, tours: Tensor) -> Tensor:
    """The search's log-probabilities again, under autograd."""
    visited = torch.nn.functional.one_hot(tours[..., :-1], CITIES).cumsum(dim=2) > 0
    rows = policy[runs, tours[..., :-1]].masked_fill(visited, -torch.inf).log_softmax(dim=3)
    return rows.gather(3, tours[..., 1:, None]).sum(dim=(2, 3))


def without_replacement(policy: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    samples = draw(policy, K, 1, rng)
    tours = tours_of(samples)
    return tours, sbs.reinforce_weights(samples, -lengths_of(tours))


def with_replacement(policy: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Each tour's baseline is the mean of the others."""
    tours = tours_of(draw(policy, 1, K, rng))
    rewards = -lengths_of(tours)
    return tours, (rewards - rewards.mean(dim=1, keepdim=True)) / (K - 1)


def train(weigh: Callable[..., tuple[Tensor, Tensor]]) -> np.ndarray:
    """Return each run's mean excess over its shortest tour, in percent, at every tenth update."""
    every_tour = torch.tensor([(0, *order) for order in itertools.permutations(range(1, CITIES))])
    shortest = lengths_of(every_tour.expand(RUNS, -1, -1)).amin(dim=1)
    policy = torch.zeros(RUNS, CITIES, CITIES, requires_grad=True)
    # With a short memory, Adam also follows the small gradients of tours that have become rare.
    optimizer = torch.optim.Adam([policy], RATE, betas=(0.9, 0.9))
    rng, curve = np.random.default_rng(1), []
    for update in range(UPDATES + 1):
        if update % 10 == 0:
            lengths = lengths_of(tours_of(draw(policy, 1, 32, rng))).mean(dim=1)
            curve.append(100 * (lengths / shortest - 1))
        tours, weights = weigh(policy, rng)
        optimizer.zero_grad()
        (-(weights * log_probs_of(policy, tours)).sum()).backward()
        optimizer.step()
    return np.array(curve)


def main() -> None:
    print(f"excess over the shortest tour in {RUNS} runs, at {K} samples an update")
    for weigh in without_replacement, with_replacement:
        curve, name = train(weigh), weigh.__name__.replace("_", " ")
        mean, error = curve.mean(axis=1), curve.std(axis=1, ddof=1) / np.sqrt(RUNS)
        print(f"  {name:<20} from {mean[0]:.0f}% to {mean[-1]:.2f}% ± {error[-1]:.2f}")
        updates = np.arange(len(curve)) * 10
        plt.plot(updates, mean, label=name)
        plt.fill_between(updates, mean - error, mean + error, alpha=0.25)
    plt.gca().set(
        xlabel=f"updates of {K} samples", ylabel="excess over the shortest tour, %", yscale="log"
    )
    plt.yticks(ticks := [1, 2, 5, 10, 20, 50], ticks)
    plt.legend()
    plt.savefig(sys.argv[1] if sys.argv[1:] else "curve.png", dpi=100, bbox_inches="tight")


if __name__ == "__main__":
    main()
