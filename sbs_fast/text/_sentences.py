"""Cuts a document into sentences. A model that was trained on those drops most of a paragraph."""

import re
from itertools import accumulate, pairwise

import sentencex

# sentencex keeps whatever stands within these together, however many sentences that is.
_QUOTES = '"“”„«»‹›()[]「」『』'  # noqa: RUF001
_SINGLE_QUOTES = re.compile(r"(?<!\w)['‘’]|['‘’](?!\w)")  # noqa: RUF001
_CLOSING = re.compile(r"[”»›)\]」』’]*")  # noqa: RUF001
# A list's marker or a heading's is copied, and so is the space around a line.
_LINE = re.compile(r"(\s*(?:(?:[-*•>]|#+|\d{1,3}[.)])\s+)*)(.*?)(\s*)", re.DOTALL)
_BREAKS = [r"[;:；：—]\s*", r"[,，、]\s*(?!\d)", r"\s+", r"."]  # noqa: RUF001


def parts_of(text: str, language: str) -> list[str]:
    """Return what is to be copied and the sentences by turns. The sentences have odd places."""
    parts = [""]
    for line in text.splitlines(keepends=True):
        before, body, after = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
        parts[-1] += before
        for piece in _sentences(body, language):
            if any(map(str.isalpha, piece)):
                parts += [piece.rstrip(), piece[len(piece.rstrip()) :]]
            else:
                parts[-1] += piece
        parts[-1] += after
    return parts


def halves(sentence: str) -> tuple[str, str]:
    """Cut at the strongest break that is not near either end."""
    size = len(sentence)
    for pattern in _BREAKS:
        ends = [found.end() for found in re.finditer(pattern, sentence)]
        if ends := [end for end in ends if size / 5 <= end <= size * 4 / 5]:
            cut = min(ends, key=lambda end: abs(end - size / 2))
            return sentence[:cut].rstrip(), sentence[cut:].lstrip()
    return sentence, ""


def _sentences(line: str, language: str) -> list[str]:
    hidden = {found.start() for found in _SINGLE_QUOTES.finditer(line)}
    places = [i for i, each in enumerate(line) if each not in _QUOTES and i not in hidden]
    bare = "".join(line[i] for i in places)
    lengths = [len(each) for each in sentencex.segment(language, bare)]
    # A sentence ends after its last space, or without one after its closing quotes.
    ends = [places[end - 1] + 1 for end in accumulate(lengths[:-1]) if 0 < end < len(places)]
    ends = [_CLOSING.match(line, end).end() if not line[end - 1].isspace() else end for end in ends]  # type: ignore[union-attr]
    return [line[begin:end] for begin, end in pairwise([0, *ends, len(line)])]
