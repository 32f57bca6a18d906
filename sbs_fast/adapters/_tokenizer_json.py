"""Reads a tokenizer for the grammar engines, which misread or refuse some on their own."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._base import _checks

PIECE_SPACE = "▁"  # SentencePiece's mark for a space
BYTE_SPACE = "Ġ"  # that of byte-level BPE
_CONTROL = re.compile(r"<\|.*\|>")  # Whisper's timestamps are not marked as special


def read(tokenizer: Any) -> dict[str, Any]:
    """Return the `tokenizer.json` of a tokenizer, a folder or a file."""
    if isinstance(tokenizer, str | os.PathLike):
        path = Path(tokenizer)
        text = (path / "tokenizer.json" if path.is_dir() else path).read_text(encoding="utf-8")
    elif hasattr(backend := getattr(tokenizer, "backend_tokenizer", tokenizer), "to_str"):
        text = backend.to_str()
    else:
        raise TypeError(
            "tokenizer must be a fast tokenizer of transformers, a tokenizers.Tokenizer, or the "
            f"path of a tokenizer.json or its folder, not {type(tokenizer).__name__}"
        )
    described: dict[str, Any] = json.loads(text)
    model = described["model"]
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _spaces_unknown()
    for added in described["added_tokens"]:
        added["special"] |= bool(_CONTROL.fullmatch(added["content"]))
    return described


def vocabulary(described: dict[str, Any]) -> dict[str, int]:
    """Map each token's name to its number, added tokens included."""
    listed = described["model"]["vocab"]
    if not isinstance(listed, dict):  # a unigram model lists names and scores
        listed = {name: token for token, (name, _) in enumerate(listed)}
    return listed | {added["content"]: added["id"] for added in described["added_tokens"]}


def space_mark(names: Iterable[str]) -> str:
    """Return the character that stands for a space in a vocabulary."""
    firsts = [name[:1] for name in names]
    mark = max(PIECE_SPACE, BYTE_SPACE, key=firsts.count)
    if mark not in firsts:
        raise _spaces_unknown()
    return mark


def end_token(tokenizer: Any, eos: int | Iterable[int] | None, size: int) -> int:
    """Return one token for the engine to end on. The search adds the rest of its `eos`."""
    given: Any = getattr(tokenizer, "eos_token_id", None) if eos is None else eos
    tokens = [] if given is None else given if _checks.is_several(given) else [given]
    checked = _checks.integers("eos", tokens, 0, size - 1)
    if not checked:
        raise ValueError("this tokenizer does not name its end token; pass eos")
    return checked[0]


def _spaces_unknown() -> ValueError:
    return ValueError(
        "a grammar needs a tokenizer whose tokens spell their spaces, as those of byte-level BPE "
        "and SentencePiece do; this one's do not"
    )
