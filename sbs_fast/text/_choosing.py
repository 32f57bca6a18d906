"""The option `choices`: each string is scored whole, since token by token the wrong one can win."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from .. import Scores
from ._options import SAMPLING
from ._prompts import Prompt, Prompts
from ._request import sampled, sampling, without_repeats
from ._results import Choice, Generation
from ._settings import Settings

_PER_TOKEN = ["repetition_penalty", "presence_penalty", "frequency_penalty", "no_repeat_ngram"]
_PER_TOKEN += ["logit_bias", "length_penalty", "min_tokens"]


class Choosing:
    """Its `prompt` and `continuations` are for the batcher to score."""

    def __init__(
        self, prompts: Prompts, prompt: Prompt, given: Mapping[str, Any], settings: Settings
    ) -> None:
        if clash := [name for name in _PER_TOKEN if given.get(name)]:
            raise ValueError(f"choices are scored whole, so they cannot have {clash[0]}")
        self._texts = [
            text for text in given["choices"] if text.startswith(given.get("prefix", ""))
        ]
        if not self._texts:
            raise ValueError("none of the choices starts with the prefix")
        pairs = [prompts.continued(prompt, text) for text in self._texts]
        for text, (_, tokens) in zip(self._texts, pairs, strict=True):
            if prompts.tokenizer.unknown in tokens:
                raise ValueError(f"the model's vocabulary cannot spell the choice {text!r}")
        # A choice may join the prompt's last token, and then all are scored from before that token.
        places = zip(*(each.context for each, _ in pairs), strict=False)
        shared = [same[0] for same in takewhile(lambda tokens: len(set(tokens)) == 1, places)]
        self.prompt = replace(pairs[0][0], context=shared)
        self._tokens = [each.context[len(shared) :] + tokens for each, tokens in pairs]
        self._ends = [[token] for token in settings.eos] or [[]]
        self.continuations = [tokens + end for tokens in self._tokens for end in self._ends]
        self.settings = settings
        # The config's sampling is meant for tokens, and would not draw these in proportion.
        self._sampling = {name: given[name] for name in SAMPLING if name in given}

    def generation(self, scores: list[Scores]) -> Generation:
        settings = self.settings
        by_end = np.reshape([each.log_probs.sum() for each in scores], (len(self._texts), -1))
        totals = np.logaddexp.reduce(by_end, axis=1)
        choices = [
            Choice(text, tokens + self._ends[best], "stop")
            for text, tokens, best in zip(self._texts, self._tokens, by_end.argmax(1), strict=True)
        ]
        if settings.kind != "sample":
            ranked = [choices[i] for i in np.argsort(-totals, kind="stable")]
            kept = without_repeats(ranked, settings.distinct)[: settings.n]
            return Generation(kept, self.prompt.tokens)
        options = {"max_length": 1, "mask_below": -np.inf, **self._sampling}
        search = sampling(settings, lambda tokens: self._texts[tokens[0]], **options)
        while not search.done:
            search.advance(totals[None])
        drawn = search.result()
        return sampled([choices[i] for [i] in drawn.sequences], drawn, settings, self.prompt)
