"""Renders chat messages by the model's template, in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox
import tokenizers

from ._tokenizer import Tokenizer, check_text

# It goes into each special token's name within a message, so that the tokenizer passes it by.
_MARK = "\U0010fffd"
_NAMED_TOKENS = ["bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "mask_token"]


class Chat:
    """A message's content stays text, even where it spells a special token."""

    def __init__(self, tokenizer: Tokenizer, files: Mapping[str, bytes]) -> None:
        self._tokenizer, config = tokenizer, tokenizer.config
        self.template = files.get("chat_template.jinja", b"").decode() or config.get(
            "chat_template"
        )
        self._names = {name: config[name] for name in _NAMED_TOKENS if config.get(name)}
        names = "|".join(map(re.escape, tokenizer.controls.values()))
        self._control_starts = re.compile(f"(?={names or '(?!)'})(.)", re.DOTALL)

    def encode(self, messages: Any, continuation: str = "") -> tuple[list[int], int]:
        """Return the tokens, and how many of them end before the continuation."""
        if not self.template:
            raise ValueError("this model has no chat template, so give its prompt as a string")
        marked = self._marked(_checked(messages))
        try:
            text = self._compiled.render(
                messages=marked, add_generation_prompt=True, tools=None, **self._names
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise ValueError(
                f"the model's chat template refuses these messages: {error}"
            ) from error
        tokens, ends = self._tokens_and_ends(text + self._marked(continuation))
        return tokens, sum(end <= len(text.replace(_MARK, "")) for end in ends)

    def _marked(self, value: Any) -> Any:
        if isinstance(value, str):
            check_text(value)
            return self._control_starts.sub(rf"\1{_MARK}", value)
        if isinstance(value, Mapping):
            return {self._marked(key): self._marked(each) for key, each in value.items()}
        return list(map(self._marked, value)) if isinstance(value, list | tuple) else value

    def _tokens_and_ends(self, text: str) -> tuple[list[int], list[int]]:
        """The ends count characters without the marks."""
        whole = self._tokenizer.backend.encode(text, add_special_tokens=False)
        if _MARK not in text:
            return whole.ids, [end for _, end in whole.offsets]
        controls = self._tokenizer.controls.keys() - {self._tokenizer.unknown}
        stops = [pair for pair in zip(whole.ids, whole.offsets, strict=True) if pair[0] in controls]
        tokens, ends, begin = [], [], 0
        for control, (start, end) in [*stops, (None, (len(text), len(text)))]:
            plain = self._plain.encode(
                text[begin:start].replace(_MARK, ""), add_special_tokens=False
            )
            before = begin - text.count(_MARK, 0, begin)
            tokens += plain.ids
            ends += [before + each for _, each in plain.offsets]
            if control is not None:
                tokens.append(control)
                ends.append(end - text.count(_MARK, 0, end))
            begin = end
        return tokens, ends

    @cached_property
    def _plain(self) -> Any:
        plain = tokenizers.Tokenizer.from_str(self._tokenizer.backend.to_str())
        plain.encode_special_tokens = True  # which means as any other text
        return plain

    @cached_property
    def _compiled(self) -> jinja2.Template:
        """With what templates written for transformers can count on."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
        # These tags mark the assistant's text for training, and print it as it is.
        source = re.sub(r"(\{%[-+]?\s*)generation\b", r"\1if true", str(self.template))
        return environment.from_string(re.sub(r"(\{%[-+]?\s*)endgeneration\b", r"\1endif", source))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _checked(messages: Any) -> list[dict[str, Any]]:
    if not messages:
        raise ValueError("a chat needs at least one message")
    checked = []
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping):
            raise TypeError(
                f"message {number} must be a mapping with a role and content, not "
                f"{type(message).__name__}; for several prompts, call map"
            )
        role, content = message.get("role"), message.get("content")
        if isinstance(content, list) and all(map(_is_text_part, content)):
            content = "".join(part["text"] for part in content)
        if not (role and isinstance(role, str) and isinstance(content, str)):
            raise ValueError(f"message {number} needs a role and a content that are both text")
        checked.append({**message, "content": content})
    return checked


def _is_text_part(part: Any) -> bool:
    return isinstance(part, Mapping) and isinstance(part.get("text"), str)
