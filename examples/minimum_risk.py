"""Minimum-Bayes-risk translation: of distinct samples, take the one most like the others.

A sample without replacement spends no draw on a repeat, and its weights keep the average right.
It needs `pip install ".[text,export]"`, and no torch.

    python examples/minimum_risk.py google-t5/t5-small
"""

import sys
from collections import Counter

import numpy as np

import sbs_fast as sbs

TASK = "translate English to German: "
SOURCES = [
    "We missed the last train, so we walked home along the river.",
    "Nobody expected the meeting to take so long.",
    "The old bridge will be closed for repairs until the end of the year.",
]


def character_grams(text: str) -> Counter[str]:
    return Counter(text[i : i + n] for n in range(1, 7) for i in range(len(text) - n + 1))


def overlap(first: Counter[str], second: Counter[str]) -> float:
    """The F-score of two texts' character n-grams."""
    return 2 * (first & second).total() / max(first.total() + second.total(), 1)


def main() -> None:
    options = {
        "n": 32,
        "distinct": "tokens",
        "top_k": 0,
        "min_p": 0.02,
        "max_tokens": 100,
        "seed": 1,
    }
    with sbs.TextModel(sys.argv[1], int8=True) as model:
        results = model.map([TASK + source for source in SOURCES], **options)
        for source, samples in zip(SOURCES, results, strict=True):
            texts = samples.texts
            grams = list(map(character_grams, texts))
            overlaps = [[overlap(drawn, candidate) for candidate in grams] for drawn in grams]
            expected = np.average(overlaps, axis=0, weights=samples.weights)
            print(f"{source}  ({len(texts)} samples, with their expected overlap)")
            for label, index in ("least risk", np.argmax(expected)), ("first drawn", 0):
                print(f"  {label:<12}{expected[index]:.2f}  {texts[index]}")


if __name__ == "__main__":
    main()
