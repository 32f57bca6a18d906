"""One request for text, from its settings to its searches and its choices."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from .. import BeamSearch, DistinctSearch, GreedySearch, Penalties, StochasticBeamSearch
from ._grammars import Grammars
from ._logits import LogitRules
from ._prompts import Input, Prompts
from ._results import Choice, Finish, Generation
from ._settings import Settings
from ._speller import Speller

DRAWS_FOR_EACH = 16


def without_repeats(choices: list[Choice], distinct: Any) -> list[Choice]:
    """Keep the first choice of each key."""
    if distinct in ("tokens", None):
        return choices
    kept: dict[Hashable, Choice] = {}
    for choice in choices:
        kept.setdefault(distinct(choice.text) if callable(distinct) else choice.text, choice)
    return [choice for key, choice in kept.items() if key is not None]


def sampled(choices: list[Choice], samples: Any, settings: Settings, prompt: Input) -> Generation:
    """Make the result of a search that drew these choices."""
    if settings.distinct is None and len(choices) > 1:
        choices = [choices[i] for i in samples.with_replacement(settings.n, settings.seed)]
    elif settings.distinct is None:
        choices *= settings.n
    weights = samples.weights if settings.distinct == "tokens" else None
    return Generation(choices, prompt.tokens, weights)


def sampling(settings: Settings, text_of: Callable[[Any], str], **options: Any) -> Any:
    """Return the search that samples as `distinct` asks."""
    n, distinct = settings.n, settings.distinct
    if distinct in ("tokens", None) or (distinct == "text" and n == 1):
        return StochasticBeamSearch(n, seed=settings.seed, **options)
    return DistinctSearch(
        n,
        key=(lambda tokens: distinct(text_of(tokens))) if callable(distinct) else text_of,
        max_draws=DRAWS_FOR_EACH * n,
        seed=settings.seed,
        **options,
    )


class Request:
    """Its `inputs`, `search` and `rules` are for the batcher.

    Args:
        kept: The tokens of the prefix but for its last, which is given back.
    """

    def __init__(
        self,
        prompts: Prompts,
        grammars: Grammars,
        prompt: Input,
        kept: list[int],
        given: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        self.prompt, self.settings, self._kept = prompt, settings, kept
        tokenizer, lead, prefix = (
            prompts.tokenizer,
            prompts.lead_of(prompt),
            given.get("prefix", ""),
        )
        self.speller = Speller(tokenizer, settings.eos, settings.stop, lead, kept, prefix)
        grammar = grammars.of(given, lead, kept)
        names = [name for name in ("schema", "regex") if name in given] + ["prefix"] * bool(prefix)
        self._constraint = " and ".join(names)
        # transformers' beams count a forced first token in their length, so ours generate it too.
        self._skipped = len(prompt.forced) * (settings.kind == "beams" and not self._constraint)
        read = replace(prompt, forced=[]) if self._skipped else prompt
        self.inputs = read.for_engine(kept)
        context = [*read.context, *read.forced, *kept]
        owed = (lead + prefix.encode())[len(tokenizer.spell(kept)) :] if prefix else b""
        self.rules = LogitRules(tokenizer, context, owed=owed)
        self._options = {
            "max_length": self._skipped + settings.max_tokens,
            "eos": settings.eos,
            "constraint": grammar,
            "stop": self.speller.stops if settings.stop else None,
            **self._share_rules(context),
            **settings.search,
        }
        self.search = self._new_search()

    def first_draw(self) -> Any:
        """Return a search for the first choice alone. The noise belongs to the prefix."""
        return StochasticBeamSearch(1, seed=self.settings.seed, **self._options)

    def generation(self, found: Any) -> Generation:
        pairs = zip(found.sequences, found.finished, strict=True)
        choices = [self.choice(tokens.tolist(), finished) for tokens, finished in pairs]
        settings = self.settings
        if not choices and self._constraint and not callable(settings.distinct):
            raise ValueError(
                f"the model's vocabulary cannot spell any text with this {self._constraint}"
            )
        if settings.kind == "sample":
            return sampled(choices, found, settings, self.prompt)
        return Generation(
            without_repeats(choices, settings.distinct)[: settings.n], self.prompt.tokens
        )

    def choice(self, tokens: list[int], finished: bool) -> Choice:
        tokens = tokens[self._skipped :]
        text, has_stop = self.speller.text_of(tokens)
        is_full = len(tokens) >= self.settings.max_tokens
        finish: Finish = "length" if is_full else "timeout"
        if has_stop or (finished and not (is_full and self.settings.forced_ends)):
            finish = "stop"
        return Choice(text, self._kept + tokens, finish)

    def _share_rules(self, context: list[int]) -> dict[str, Any]:
        """Give the search what it can do, which is fastest, and the hook the rest."""
        settings, rules, skipped = self.settings, self.rules, self._skipped
        shortest = skipped + settings.min_tokens if settings.min_tokens else 0
        if skipped:
            rules.forced[0] = self.prompt.forced
        if settings.forced_ends and settings.max_tokens:
            rules.forced[skipped + settings.max_tokens - 1] = settings.forced_ends
        if settings.first_bans and not rules.owed:
            rules.bans.append((range(skipped, skipped + 1), settings.first_bans))
        rules.biases, bias = dict(settings.biases), {}
        options: dict[str, Any] = {}
        if settings.kind == "beams" and settings.renormalizes:  # so all comes before the softmax
            rules.bans += [(range(shortest), settings.eos)] * bool(shortest)
        else:
            bias = {words[0]: rules.biases.pop(words) for words in settings.biases if not words[1:]}
            options["min_length"] = shortest
            if settings.kind == "beams" and (rules.bans or rules.biases):
                rules.normalizes, options["normalize"] = True, False
        if bias or list(settings.penalties.values()) != [1, 0, 0, 0]:
            options["penalties"] = Penalties([context], bias=bias, **settings.penalties)
        return options

    def _new_search(self) -> Any:
        if self.settings.kind == "greedy":
            return GreedySearch(**self._options)
        if self.settings.kind == "beams":
            return BeamSearch(self.settings.beams, **self._options)
        return sampling(
            self.settings, lambda tokens: self.speller.text_of(tokens.tolist())[0], **self._options
        )
