"""Penalties of every kind, applied by hand."""

import dataclasses

import numpy as np

KINDS = {
    "repetition": {"repetition": 1.7},
    "ngrams": {"no_repeat_ngram": 2},
    "unigrams": {"no_repeat_ngram": 1, "bias": {2: 1.5}},
    "boosts": {"frequency": -2.0, "presence": 0.5, "repetition": 0.6},
    "all": {
        "repetition": 1.3,
        "no_repeat_ngram": 3,
        "bias": {1: 2.0, 3: -np.inf, 4: -0.5},
        "presence": 0.4,
        "frequency": 0.3,
    },
}
PROMPT = [1, 2, 1, 10**6, 4, 1, 2]


def by_hand(
    values, prefixes, prompt, repetition=1, no_repeat_ngram=0, bias=None, presence=0, frequency=0
):
    values = values.astype(np.float64 if values.dtype == np.float64 else np.float32)
    for row, generated in zip(values, prefixes.tolist(), strict=True):
        context, n = prompt + generated, no_repeat_ngram
        for token, amount in (bias or {}).items():
            row[token] += amount
        for token in {token for token in context if token < len(row)}:
            row[token] = row[token] * repetition if row[token] < 0 else row[token] / repetition
        for token in set(generated):
            row[token] -= presence + frequency * generated.count(token)
        for end in range(n - 1, len(context)) if n else ():
            if context[end - n + 1 : end] == context[len(context) - n + 1 :]:
                row[context[end] : context[end] + 1] = -np.inf
    return values


def penalized(tree, kind, prompt=PROMPT):
    return dataclasses.replace(tree, logits=lambda p: by_hand(tree.logits(p), p, prompt, **kind))
