"""Recommend k distinct items of a million, each named by four tokens, less those already seen."""

import numpy as np

import sbs_fast as sbs

ITEMS, SIZE, K, USERS, SEEN = 1_000_000, 256, 100, 8, 500
rng = np.random.default_rng(0)
codes = rng.integers(SIZE, size=(ITEMS, 4))
catalogue = sbs.Trie(codes)
logits = rng.normal(scale=6, size=(SIZE, SIZE))  # stands for a recommender, and is as peaked


def step(beams: sbs.Beams) -> np.ndarray:
    return logits[beams.last]


def draw(k: int, batch: int, constraint: sbs.Trie | None) -> int:
    """Return how many distinct items of the catalogue were drawn."""
    options = {"max_length": 4, "bos": 0, "constraint": constraint, "seed": 1}
    items = catalogue.index(sbs.stochastic_beam_search(step, k, batch=batch, **options).tokens)
    return len(np.unique(items[items >= 0]))


print(f"Distinct items in {K} draws from {catalogue}")
print(f"  trie, without replacement {draw(K, 1, catalogue):4}")
print(f"  trie, with replacement    {draw(1, K, catalogue):4}")
print(f"  no trie                   {draw(K, 1, None):4}")

# Each user has seen the items that the model likes best for them.
users = {"max_length": 4, "bos": range(USERS), "batch": USERS}
seen = catalogue.index(sbs.beam_search(step, SEEN, constraint=catalogue, **users).tokens)
views = [catalogue.without(codes[items[items >= 0]]) for items in seen]

print("New items among a user's recommendations, at the least")
for name, constraint in {"filtered afterwards": catalogue, "trie.without": views}.items():
    found = catalogue.index(
        sbs.stochastic_beam_search(step, K, constraint=constraint, seed=1, **users).tokens
    )
    new = [np.setdiff1d(items[items >= 0], old) for items, old in zip(found, seen, strict=True)]
    print(f"  {name:<25} {min(map(len, new)):4}")
