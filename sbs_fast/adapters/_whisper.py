"""What Whisper's decoder reads before a transcript, whichever engine runs the model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._arrays import Ints

# English-only models have GPT-2's vocabulary, which is one token shorter than the others'. Their
# tokenizers list the languages too, so nothing else in a tokenizer tells the two kinds apart.
_ENGLISH_ONLY_START = 50257


class WhisperPrompt(NamedTuple):
    """A model's default prompt: start, language, task and no timestamps.

    Attributes:
        tokens: Where the language is to be detected, a second start token keeps its place. The
            prompt thus has its final length, and valid tokens, before any audio is read.
        languages: The tokens that detection chooses from.
    """

    tokens: list[int]
    languages: list[int]

    def open_places(self, prompt: Ints) -> Ints:
        """Return where a prompt leaves its language to be detected."""
        is_start = (prompt == self.tokens[0]) & bool(self.languages)
        return np.flatnonzero(is_start[:-1] & is_start[1:]) + 1

    def completed(self, prompt: Ints, logits: NDArray[Any]) -> Ints:
        """Fill in the language, given the logits that follow the start token alone."""
        filled = prompt.copy()
        filled[self.open_places(prompt)] = self.languages[int(logits[self.languages].argmax())]
        return filled


def prompt_from_config(config: Mapping[str, Any], codes: Mapping[str, str]) -> WhisperPrompt:
    """Read a generation config, in which a fine-tune may have fixed the language or the task.

    `codes` maps the languages' names to their codes.
    """
    start, last = config["decoder_start_token_id"], config.get("no_timestamps_token_id")
    languages, tasks = config.get("lang_to_id") or {}, config.get("task_to_id") or {}
    if config.get("is_multilingual") is False:
        return WhisperPrompt([start] if last is None else [start, last], [])

    def token_of(key: str, known: Mapping[str, int]) -> int:
        name = str(config[key]).lower()
        for spelling in name, f"<|{codes.get(name, name)}|>":
            if spelling in known:
                return known[spelling]
        raise ValueError(f"the generation config's {key} is {config[key]!r}, which has no token")

    # The older way to fix them, by position. The newer one overrides all of it.
    is_newer = config.get("language") or config.get("task")
    forced = {} if is_newer else dict(config.get("forced_decoder_ids") or ())
    language = token_of("language", languages) if config.get("language") else forced.get(1)
    task = token_of("task", tasks) if config.get("task") else forced.get(2)
    tokens = [
        start,
        start if language is None and languages else language,
        tasks.get("transcribe") if task in (None, last) else task,
        forced.get(3, last),
    ]
    return WhisperPrompt([each for each in tokens if each is not None], sorted(languages.values()))


def prompt_from_tokenizer(path: Path, stored: list[int], vocab_size: int) -> WhisperPrompt:
    """Complete an exported folder's start tokens from its tokenizer.json, if that names them."""
    try:
        added = json.loads(path.read_bytes()).get("added_tokens", [])
        ids = {token["content"]: token["id"] for token in added if token["id"] < vocab_size}
    except FileNotFoundError:
        ids = {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path.parent} is damaged: its {path.name} is not a tokenizer; export the model again"
        ) from error
    start, *rest = stored
    names = ["<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    if ids.get("<|startoftranscript|>") != start or not all(name in ids for name in names):
        return WhisperPrompt(stored, [])
    translate, transcribe, last = (ids[name] for name in names)
    if start == _ENGLISH_ONLY_START:
        return WhisperPrompt([start, *(rest or [last])], [])
    languages = list(range(start + 1, translate))
    rest = rest or [transcribe, last]
    lacks_language = rest[0] in (translate, transcribe)
    return WhisperPrompt([start, start, *rest] if lacks_language else stored, languages)
