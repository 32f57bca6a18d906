"""The commands `generate` and `translate`."""

import io
import sys
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..text import TextModel

_OPTIONS: dict[str, dict[str, Any]] = {
    "beams": {"type": int, "help": "run a beam search of this width"},
    "temperature": {"type": float, "help": "sample at this temperature; 0 is greedy"},
    "top_k": {"type": int, "help": "sample among so many likeliest tokens; 0 for all"},
    "top_p": {"type": float, "help": "sample among the likeliest with this much probability"},
    "min_p": {"type": float, "help": "sample among those this likely, relative to the best"},
    "seed": {"type": int, "help": "make sampling repeatable"},
    "max_tokens": {"type": int, "help": "the most new tokens"},
    "stop": {"action": "append", "help": "end before this text; may be repeated"},
    "prefix": {"help": "text that every answer starts with"},
    "regex": {"help": "a regular expression that every answer matches"},
    "schema": {"help": "a JSON schema that every answer follows"},
}
_FOR_TRANSLATING = ["beams", "max_tokens"]


def add_generate_arguments(command: ArgumentParser) -> None:
    command.add_argument("prompt", metavar="PROMPT")
    command.add_argument("-n", type=int, help="how many different answers to give")
    command.add_argument("--raw", action="store_true", help="leave out the chat template")
    _add_options(command, list(_OPTIONS))


def add_translate_arguments(command: ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="text in UTF-8, or - for standard input")
    command.add_argument("--source", help="the code of the file's language")
    command.add_argument("--target", help="the code of the language to write")
    _add_options(command, _FOR_TRANSLATING)


def generate(given: Namespace) -> None:
    options = {name: getattr(given, name) for name in ("n", *_OPTIONS)}
    with _load(given) as model:
        is_chat = model.has_chat_template and not given.raw and given.prompt
        prompt = [{"role": "user", "content": given.prompt}] if is_chat else given.prompt
        stream, is_numbered = model.stream(prompt, **options), (given.n or 1) > 1
        print("1. " * is_numbered, end="")
        for piece in stream:
            print(piece, end="", flush=True)
        print()
        for number, text in enumerate(stream.result().texts[1:], 2):
            print(f"{number}. {text}")
        if any(choice.finish == "length" for choice in stream.result()):
            print("An answer has reached its limit; --max-tokens sets that.", file=sys.stderr)


def translate(given: Namespace) -> None:
    data = sys.stdin.buffer.read() if given.file == "-" else Path(given.file).read_bytes()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{given.file} is not UTF-8 text, so save it as that: {error}") from None
    if "\0" in text:
        raise ValueError(f"{given.file} is not UTF-8 text, so save it as that: it has zero bytes")
    options = {name: getattr(given, name) for name in _FOR_TRANSLATING}
    with _load(given) as model, warnings.catch_warnings(record=True) as doubts:
        written = model.translate(text, given.source, given.target, progress=True, **options)
    sys.stdout.buffer.write(written.encode())  # which keeps the file's own line ends
    for doubt in doubts:
        print(f"warning: {doubt.message}", file=sys.stderr)


def _add_options(command: ArgumentParser, names: list[str]) -> None:
    for name in names:
        command.add_argument(f"--{name.replace('_', '-')}", **_OPTIONS[name])
    command.add_argument(
        "--generation-config", metavar="NAME", help="a checkpoint whose settings to use"
    )


def _load(given: Namespace) -> "TextModel":
    from ..text import TextModel

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return TextModel(given.model, int8=given.int8, generation_config=given.generation_config)
