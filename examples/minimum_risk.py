"""Minimum-Bayes-risk translation: of distinct samples, take the one most like the others.

A sample without replacement spends no draw on a repeat, and its weights keep the average right.
It needs `pip install ".[tokenizers]"`, and no torch.

    python -m sbs_fast export google-t5/t5-small t5-int8 --int8
    python examples/minimum_risk.py t5-int8
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import sbs_fast as sbs
from sbs_fast import models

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
    folder = Path(sys.argv[1])
    model, tokenizer = models.load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()  # a tokenizer.json can keep these from its last use
    tokenizer.no_padding()
    pairs = [
        (
            tokenizer.encode(TASK + source).ids,
            sbs.StochasticBeamSearch(32, max_length=100, eos=model.eos, min_p=0.02, seed=seed),
        )
        for seed, source in enumerate(SOURCES)
    ]
    with sbs.Batcher(model) as batcher:
        for source, samples in zip(SOURCES, batcher.map(pairs), strict=True):
            texts = [tokenizer.decode(tokens.tolist()) for tokens in samples.sequences]
            grams = list(map(character_grams, texts))
            overlaps = [[overlap(drawn, candidate) for candidate in grams] for drawn in grams]
            expected = sbs.estimate(samples, overlaps, method="normalized")
            print(f"{source}  ({len(texts)} samples, with their expected overlap)")
            for label, index in ("least risk", np.argmax(expected)), ("first drawn", 0):
                print(f"  {label:<12}{expected[index]:.2f}  {texts[index]}")


if __name__ == "__main__":
    main()
