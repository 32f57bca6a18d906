"""Grammars, penalties, stops and exclusions, as multiples of the same search without them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import sbs_fast as sbs

from .baselines import Array, free_step, normal_logits
from .timing import Row, Work, best_times, compare

_ROWS, _SIZE, _STEPS = 16, 50257, 64
_JSON = '{"title": "A walk along the river in winter", "year": 1987, "tags": ["snow", "maps"]}'


class _Recorded:
    """A grammar that gives one of its bitmasks at each depth, in turn."""

    vocab_size = _SIZE

    def __init__(self, bitmasks: list[Array], depth: int = 0) -> None:
        self._bitmasks, self._depth = bitmasks, depth

    def fork(self) -> "_Recorded":
        return _Recorded(self._bitmasks, self._depth)

    def accept(self, token: int) -> None:
        self._depth += 1

    def fill_bitmask(self, bitmask: Array) -> None:
        bitmask[:] = self._bitmasks[self._depth % len(self._bitmasks)]

    def own_work(self) -> None:
        grammar, rows = self.fork(), list(np.empty((_ROWS, len(self._bitmasks[0])), np.int32))
        for _ in range(_STEPS):
            for row in rows:
                grammar.accept(0)
                grammar.fill_bitmask(row)


def _searches(**options: Any) -> dict[str, Work]:
    step = free_step(normal_logits(_ROWS, _SIZE))
    options |= {"max_length": _STEPS, "threads": 1}
    return {
        "sampling": partial(sbs.stochastic_beam_search, step, _ROWS, seed=0, **options),
        "beam search": partial(sbs.beam_search, step, _ROWS, **options),
    }


def _rows(label: str, own_work: Work = tuple, **options: Any) -> Iterator[Row]:
    for (name, work), plain in zip(_searches(**options).items(), _searches().values(), strict=True):
        times = best_times({"with": work, "own": own_work, "plain": plain}, rounds=15)
        seconds = times["with"] - times["own"]
        note = f"{seconds / times['plain']:.2f} plain steps"
        yield Row(f"{label}, {name}", seconds / _STEPS, notes=[note])


def _json_bitmasks(tokenizer: Any) -> list[Array]:
    """Those that llguidance gives along a JSON object."""
    from llguidance import LLMatcher, hf

    fields = {"title": {"type": "string"}, "year": {"type": "integer"}}
    fields["tags"] = {"type": "array", "items": {"type": "string"}}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    matcher = LLMatcher(hf.from_tokenizer(tokenizer), LLMatcher.grammar_from_json_schema(schema))
    bitmasks = []
    for token in tokenizer.encode(_JSON):
        bitmasks.append(np.frombuffer(matcher.compute_bitmask(), np.int32))
        assert matcher.consume_token(token)
    return bitmasks


def in_a_step() -> Iterator[Row]:
    from transformers import AutoTokenizer

    from .serving import texts

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    bitmasks = _json_bitmasks(tokenizer)
    in_a_string = max(bitmasks, key=lambda words: np.unpackbits(words.view(np.uint8)).sum())
    for label, masks in {"JSON bitmasks": bitmasks, "those in a string": [in_a_string]}.items():
        grammar = _Recorded(masks)
        yield from _rows(label, grammar.own_work, constraint=grammar)

    text = tokenizer.encode(" ".join(texts.SENTENCES))
    bias = dict.fromkeys(text[:10], -1.0)
    yield from _rows("bias on 10 tokens", penalties=sbs.Penalties(bias=bias))
    for length in 20, 200, 500:
        penalties = sbs.Penalties([text[:length]], repetition=1.2, no_repeat_ngram=3, presence=0.1)
        yield from _rows(f"penalties, prompt of {len(text[:length])}", penalties=penalties)
    yield from _rows("stop lists", stop=[[13], [198, 198]])
    yield from _rows("stop function", stop=lambda tokens, _: tokens[:, -1] == 13)


def exclusions() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    items = rng.integers(256, size=(10**6, 4))
    catalogue, seen = sbs.Trie(items), items[rng.integers(len(items), size=(64, 500))]
    step = free_step(normal_logits(6400, 256))
    for search in sbs.stochastic_beam_search, sbs.beam_search:
        for k in 100, 10:
            run = partial(search, step, k, max_length=4, batch=64, threads=1)
            yield compare(
                f"64 views less 500, {search.__name__}, k={k}",
                lambda run=run: run(constraint=[catalogue.without(each) for each in seen]),
                {},
                plain_searches=partial(run, constraint=catalogue),
            )
