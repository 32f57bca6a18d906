"""How a model is told which languages to translate between."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ._prompts import Input, Prompts

# Those of NLLB, mBART, M2M100 and Marian.
_LANGUAGE_TOKEN = re.compile(r"([a-z]{3}_[A-Z][a-z]{3}|[a-z]{2}_[A-Z]{2})|__(\w+)__|>>(.+)<<")


class Direction(NamedTuple):
    """`encode` makes a sentence's input, and `config` adds to the generation config."""

    source: str
    encode: Callable[[str], Input]
    config: Mapping[str, Any] = {}


def direction(
    prompts: Prompts, config: Mapping[str, Any], source: str | None, target: str | None
) -> Direction:
    """`config` is the model's own."""
    tasks = {
        tuple(found.groups()): settings
        for name, settings in (config.get("task_specific_params") or {}).items()
        if (found := re.fullmatch(r"translation_(\w+)_to_(\w+)", name))
    }
    tokens = {
        found[found.lastindex or 0]: token
        for token, name in prompts.tokenizer.controls.items()
        if (found := _LANGUAGE_TOKEN.fullmatch(name))
    }
    family = config.get("model_type")
    if family == "marian":
        return _marian(prompts, tokens, source, target)
    if tokens and family in ("mbart", "m2m_100"):
        return _multilingual(prompts, tokens, source, target)
    if not tasks or not prompts.has_encoder:
        raise ValueError("this model names no languages to translate between; call generate")
    source = _code("source", source, {first for first, _ in tasks})
    settings = dict(tasks[source, _code("target", target, [b for a, b in tasks if a == source])])
    prefix = settings.pop("prefix", "")
    return Direction(source, lambda text: prompts.encode(prefix + text), settings)


def _marian(
    prompts: Prompts, tokens: Mapping[str, int], source: str | None, target: str | None
) -> Direction:
    named = prompts.tokenizer.config
    mark = f">>{_code('target', target, tokens)}<< " if tokens else ""
    if not tokens:  # a model of one pair, whose tokenizer may or may not name it
        for side, code in ("source", source), ("target", target):
            if own := named.get(f"{side}_lang"):
                _code(side, code, [own])
    return Direction(source or named.get("source_lang") or "en", lambda x: prompts.encode(mark + x))


def _multilingual(
    prompts: Prompts, tokens: Mapping[str, int], source: str | None, target: str | None
) -> Direction:
    source, usual = _code("source", source, tokens), prompts.encode("a")
    # The first mBART has the language last, and its decoder starts from the one that it writes.
    is_last = usual.tokens[-1] in tokens.values()
    written = [tokens[_code("target", target, tokens)]]
    usual = replace(usual, context=written) if is_last else replace(usual, forced=written)

    def encode(text: str) -> Input:
        words = prompts.tokenizer.encode(text, as_input=True)
        words[-1 if is_last else 0] = tokens[source]
        return replace(usual, source=words)

    return Direction(source, encode)


def _code(side: str, given: str | None, known: Collection[str]) -> str:
    """A code may leave out its region or script where that leaves no doubt."""
    fitting = [each for each in known if given in (None, each.partition("_")[0])]
    if given in known or len(fitting) == 1:
        return str(given) if given in known else fitting[0]
    raise ValueError(f"{side} must be one of {', '.join(sorted(fitting or known))}, not {given!r}")
