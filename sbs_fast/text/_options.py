"""The options of a request, which every method of a `TextModel` takes."""

import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_CHOICES = 1000
SAMPLING = ("temperature", "top_k", "top_p", "min_p")
CONSTRAINTS = ("schema", "regex", "choices")


class Options(TypedDict, total=False):
    """An option that is absent or None comes from the generation config, or else has its default.

    n: How many choices to give; by default one. Above 1 it samples, unless `beams` is given.
    beams: Run a beam search of this width, and give its n best.
    temperature: Sample at this temperature. 0 is greedy search, whatever else is set.
    top_k: Sample among so many likeliest tokens. The default is 50, and 0 turns it off.
    top_p: Sample among the likeliest tokens that have this much of the probability.
    min_p: Sample among the tokens that are at least this likely, relative to the likeliest.
    seed: An int that makes sampling repeatable.
    max_tokens: The most new tokens. Without a limit in the config it is 512, or what fits.
    min_tokens: The end token is banned before so many new tokens.
    timeout: After so many seconds the choices are cut off.
    stop: A string, or several. A choice ends before the first that its text has.
    prefix: Text that every choice starts with.
    schema: A JSON schema that every choice follows.
    regex: A regular expression that every choice matches.
    choices: Up to 1,000 strings to choose among, each scored whole.
    repetition_penalty: Divides the score of a token that the text or its prompt has used.
    presence_penalty: Is subtracted from each token that has been generated.
    frequency_penalty: Is subtracted for each time that it has.
    no_repeat_ngram: Bans what would repeat this many tokens in a row.
    logit_bias: Maps tokens to what is added to their logits.
    length_penalty: Beam search divides a log-probability by the length to this power.
    logprobs: Give each token's log-probability, with this many of the likeliest alternatives.
    distinct: How sampled choices differ: in their "text", which is the default, in their "tokens",
        or in what a function makes of the text. With None they are independent.
    """

    n: int | None
    beams: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    seed: int | None
    max_tokens: int | None
    min_tokens: int | None
    timeout: float | None
    stop: str | Sequence[str] | None
    prefix: str | None
    schema: Mapping[str, Any] | str | None
    regex: str | None
    choices: Sequence[str] | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    no_repeat_ngram: int | None
    logit_bias: Mapping[int, float] | None
    length_penalty: float | None
    logprobs: int | None
    distinct: Literal["text", "tokens"] | Callable[[str], Hashable] | None


_LOWEST = {"n": 1, "beams": 1, "seed": 0, "max_tokens": 0, "min_tokens": 0, "logprobs": 0}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that are given. The searches check the rest of their values."""
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]}; help(TextModel.generate) lists them")
    given = {name: value for name, value in options.items() if value is not None}
    for name in _LOWEST.keys() & given.keys():
        if isinstance(given[name], bool) or not hasattr(given[name], "__index__"):
            raise TypeError(f"{name} must be an integer, not {type(given[name]).__name__}")
        given[name] = operator.index(given[name])
        if given[name] < _LOWEST[name]:
            raise ValueError(f"{name} must be at least {_LOWEST[name]}, not {given[name]}")
    for name in {"prefix", "regex"} & given.keys():
        if not isinstance(given[name], str):
            raise TypeError(f"{name} must be a string, not {type(given[name]).__name__}")
    if "stop" in given:
        given["stop"] = strings("stop", given["stop"])
    if "choices" in given:
        if isinstance(given["choices"], str):
            raise TypeError("choices must be a list of strings, not one string")
        given["choices"] = list(dict.fromkeys(strings("choices", given["choices"])))
        if not 1 <= len(given["choices"]) <= MAX_CHOICES:
            raise ValueError(f"choices takes from 1 to {MAX_CHOICES:,} strings")
    if len(clash := [name for name in (*CONSTRAINTS, "stop") if given.get(name, []) != []]) > 1:
        raise ValueError(f"{clash[0]} says how the whole text goes, so it cannot have {clash[1]}")
    given["distinct"] = distinct = options.get("distinct", "text")
    if not callable(distinct) and distinct not in ("text", "tokens", None):
        raise ValueError(f'distinct must be "text", "tokens", a function or None, not {distinct!r}')
    return given


def strings(name: str, value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)
    if not all(isinstance(each, str) for each in listed):
        raise TypeError(f"{name} must be strings")
    if "" in listed:
        raise ValueError(f"{name} must not have an empty string")
    return listed


def shown_in_help(function: Function) -> Function:
    """Spell out a method's `**options` in its signature and its docstring."""
    *named, _ = inspect.signature(function).parameters.values()
    named += [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default={"distinct": "text"}.get(name)
        )
        for name in Options.__annotations__
    ]
    parameters = [each.replace(annotation=each.empty) for each in named]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    summary, _, entries = inspect.cleandoc(Options.__doc__ or "").partition("\n\n")
    entries = "".join(f"\n    {line}" for line in entries.splitlines())
    function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\n{summary}\n\nArgs:{entries}"
    return function
