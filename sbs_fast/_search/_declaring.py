"""How a search's keywords are declared, once, for checking, saving and `help()`."""

import inspect
import textwrap
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple, NoReturn, TypeVar, get_args, get_type_hints

from .._base import _checks

Function = TypeVar("Function", bound=Callable[..., Any])

_HINTS = {
    "conditioned": "a Sampler takes conditioned",
    "record_tree": "record_tree is for a single search, not for a Sampler",
    "eos_token_id": "pass eos",
    "max_new_tokens": "pass max_length, which counts new tokens",
    "min_new_tokens": "pass min_length, which counts new tokens",
    "no_repeat_ngram_size": "pass penalties=Penalties(prompts, no_repeat_ngram=...)",
    "repetition_penalty": "pass penalties=Penalties(prompts, repetition=...)",
    "suppress_tokens": "pass penalties=Penalties(bias={token: -inf})",
    "stop_strings": "pass stop, as a function that decodes the tokens",
}
_MAX_LENGTH = (
    "(per input) The most tokens to generate, with the end token. A sequence that reaches it is "
    "returned with `finished` false."
)
_BATCH = (
    "A number of inputs to decode in lockstep. The result is then a list with an entry for each "
    "input, and each option that is marked (per input) may be a list too."
)


class Option(NamedTuple):
    """The metadata of an `Annotated` field in a `TypedDict` of keywords.

    Attributes:
        check: Maps the name and a value to what the core reads, and a sampler's file holds, under
            that name. It is None for the few options that `Options` handles itself.
        dtype: For an option that may differ by input, that of the array of its checked values.
    """

    default: Any
    meaning: str
    check: Callable[[str, Any], Any] | None = None
    dtype: type | None = None


class Keywords:
    """The options of one kind of search, read from its `TypedDict`."""

    def __init__(self, declared: type) -> None:
        hints = get_type_hints(declared, include_extras=True)
        self.options: dict[str, Option] = {name: get_args(hint)[1] for name, hint in hints.items()}
        self._defaults = {
            name: option.check(name, option.default)
            for name, option in self.options.items()
            if option.check
        }

    def checked(self, given: dict[str, Any], batch: int | None) -> dict[str, Any]:
        """Return the value of every option that has a check, be it given or the default."""
        checked, options = self._defaults.copy(), self.options
        for name, value in given.items():
            if name not in options:
                _refuse([name for name in given if name not in options])
            _, _, check, dtype = options[name]
            if check and dtype:
                checked[name] = _checks.per_input(name, value, batch, check, dtype)
            elif check:
                checked[name] = check(name, value)
        return checked

    def shown_in_help(self, function: Function) -> Function:
        """Spell out a function's `**keywords` in its signature, and at the end of its `Args`."""
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        parameters = [each.replace(annotation=each.empty) for each in named] + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in self.options.items()
        ]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        text = inspect.cleandoc(function.__doc__ or "")
        if "Args:" not in text:
            text += "\n\nArgs:"
        end = (text + "\n\n").index("\n\n", text.index("Args:"))
        function.__doc__ = f"{text[:end]}\n{self._entries()}{text[end:]}"
        return function

    def _entries(self) -> str:
        meanings = {"max_length": _MAX_LENGTH, "batch": _BATCH} | {
            name: f"(per input) {option.meaning}" if option.dtype else option.meaning
            for name, option in self.options.items()
        }
        return "\n".join(_entry(name, meaning) for name, meaning in meanings.items())


@cache
def _entry(name: str, meaning: str) -> str:
    return textwrap.fill(
        f"{name}: {meaning}", 96, initial_indent=" " * 4, subsequent_indent=" " * 8
    )


def _refuse(names: Collection[str]) -> NoReturn:
    hints = "".join(f"; {_HINTS[name]}" for name in names if name in _HINTS)
    raise TypeError(f"this search takes no keyword {', '.join(map(repr, names))}{hints}")
