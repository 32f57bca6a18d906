"""Translates a document sentence by sentence, and notices what a model drops."""

import re
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing

from tqdm.auto import tqdm

from ._futures import submitted_ahead
from ._languages import Direction
from ._prompts import Input
from ._results import Choice, Generation
from ._sentences import halves, parts_of

# Models have seen few sentences longer than this, and tend to leave out a clause of one.
_MAX_TOKENS = 100
# A sentence of fewer characters is not cut again, since its halves would make no sense.
_MIN_HALVED = 60
_AHEAD = 256


def translate(
    text: str,
    direction: Direction,
    submit: Callable[[Input], Future[Generation]],
    unknown: int | None,
    progress: bool,
) -> str:
    """`unknown` is the token for a character that the model cannot read."""

    def pieces_of(sentence: str) -> list[str]:
        if len(direction.encode(sentence[: 20 * _MAX_TOKENS]).tokens) <= _MAX_TOKENS:
            return [sentence]
        return [piece for half in halves(sentence) if half for piece in pieces_of(half)]

    def checked(piece: str, future: Future[Generation]) -> str:
        choice, *_ = generation = future.result()
        doubt = _doubt(piece, choice)
        if doubt and len(piece) >= _MIN_HALVED and choice.finish != "timeout":
            return " ".join(checked(x, submit(direction.encode(x))) for x in halves(piece) if x)
        if unknown in generation.prompt_tokens:
            doubt = "lacks some characters, which the model cannot read"
        if is_empty := not any(map(str.isalnum, choice.text)):
            doubt = "has no words, so the source stands in its place"
        if doubt:
            warnings.warn(f"the translation of {piece!r} {doubt}", stacklevel=4)
        return piece if is_empty else choice.text.strip()

    parts = parts_of(text.removeprefix("\ufeff"), re.split("[-_]", direction.source)[0])
    work = [(place, x) for place in range(1, len(parts), 2) for x in pieces_of(parts[place])]
    parts[1::2] = [""] * (len(parts) // 2)
    futures = submitted_ahead(lambda item: submit(direction.encode(item[1])), work, _AHEAD)
    with closing(futures):
        for (place, piece), future in zip(
            tqdm(work, disable=not progress, unit="sentence"), futures, strict=True
        ):
            parts[place] += " " * bool(parts[place]) + checked(piece, future)
            if parts[place + 1] == "" and place + 2 < len(parts) and parts[place][-1].isascii():
                parts[place + 1] = " "  # the source's script has none between its sentences
    return "".join(parts)


def _doubt(source: str, choice: Choice) -> str | None:
    if choice.finish != "stop":
        return "was cut off"
    # Bytes, unlike characters, say about as much in every script.
    if len(choice.text.encode()) < len(source.encode()) / 2 - 10:
        return "is so short that some of it may be missing"
    return None
