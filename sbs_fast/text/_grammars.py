"""JSON schemas and regular expressions, as constraints on a tokenizer's tokens."""

import json
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from llguidance import LLMatcher

from .. import Grammar
from ..adapters import llguidance
from ._tokenizer import Tokenizer

# With free whitespace one object has endless spellings. These are the ones that models know best.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """It keeps the latest ones, since they are slow to compile."""

    def __init__(self, tokenizer: Tokenizer, eos: list[int]) -> None:
        self._tokenizer, self._eos = tokenizer, eos
        self._compiled = lru_cache(32)(self._compile)

    def of(self, given: Mapping[str, Any], lead: bytes, kept: list[int]) -> Grammar | None:
        """`lead` comes before the text, and the tokens that are `kept` have been written."""
        if "regex" in given:
            body = re.sub(r"^\^|(?<!\\)\$$", "", given["regex"])  # the whole text matches anyway
            source = LLMatcher.grammar_from_regex(f"{lead.decode()}(?:{body})" if lead else body)
            return self._compiled("regex", source, tuple(kept))
        if "schema" in given:
            schema = json.dumps({"x-guidance": _SPACING} | _as_mapping(given["schema"]))
            source = f'start: "{lead.decode()}" value\nvalue: %json {schema}'
            return self._compiled("schema", source, tuple(kept))
        return None

    def _compile(self, name: str, source: str, kept: tuple[int, ...]) -> Grammar:
        if not self._eos:
            raise ValueError(f"{name} needs an end token, and the generation config has none")
        try:
            return llguidance.constraint(self._vocabulary, source, prefix=kept)
        except ValueError as error:
            reason = re.split(r"\n *1 \|", str(error))[0]  # before it quotes our grammar
            raise ValueError(f"this {name} cannot be used: {reason}") from error

    @cached_property
    def _vocabulary(self) -> Any:
        return llguidance.read_tokenizer(self._tokenizer.backend, self._eos)


def _as_mapping(schema: Any) -> dict[str, Any]:
    try:
        schema = json.loads(schema) if isinstance(schema, str) else schema
    except ValueError as error:
        raise ValueError(f"schema is not JSON: {error}") from error
    if not isinstance(schema, Mapping):
        raise TypeError(f"schema must be a mapping or its JSON, not {type(schema).__name__}")
    return dict(schema)
