"""What Whisper's decoder reads before a transcript, whichever engine runs the model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base._arrays import Ints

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


def prompt_from_configs(generation_config: Any, model_config: Any) -> WhisperPrompt:
    """Read the prompt from the two configs of transformers."""
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    config = generation_config.to_dict()
    if config.get("decoder_start_token_id") is None:
        config["decoder_start_token_id"] = config["bos_token_id"]
    if config.get("forced_decoder_ids") is None:
        config["forced_decoder_ids"] = getattr(model_config, "forced_decoder_ids", None)
    return _prompt_from_config(config, TO_LANGUAGE_CODE)


def _prompt_from_config(config: Mapping[str, Any], codes: Mapping[str, str]) -> WhisperPrompt:
    """Read a generation config, in which a fine-tune may have fixed the language or the task.

    `codes` maps the languages' names to their codes.
    """
    start, last = config["decoder_start_token_id"], config.get("no_timestamps_token_id")
    languages, tasks = config.get("lang_to_id") or {}, config.get("task_to_id") or {}
    starts_with_last = [1, last] in map(list, config.get("forced_decoder_ids") or ())
    if config.get("is_multilingual") is False or (starts_with_last and not languages):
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


def tokens_to_store(prompt: WhisperPrompt) -> list[int]:
    """Return an exported folder's start tokens: the prompt, without a language to be detected."""
    start, *rest = prompt.tokens
    if rest[:1] != [start]:
        return prompt.tokens
    stored = [start, *rest[1:]]
    # A vocabulary in another order is left to the names in the folder's tokenizer.
    return stored if _prompt_from_stored(stored) == prompt else [start]


def prompt_from_folder(folder: Path, stored: list[int], vocab_size: int) -> WhisperPrompt:
    """Complete a folder's start tokens. Where it has only the first, its tokenizer has the rest."""
    if len(stored) > 1:
        return _prompt_from_stored(stored)
    ids = {name: token for name, token in _added_tokens(folder).items() if token < vocab_size}
    names = ["<|startoftranscript|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    if not all(name in ids for name in names) or ids[names[0]] != stored[0]:
        return WhisperPrompt(stored, [])
    start, translate, transcribe, last = (ids[name] for name in names)
    if start == _ENGLISH_ONLY_START:
        return WhisperPrompt([start, last], [])
    return WhisperPrompt([start, start, transcribe, last], list(range(start + 1, translate)))


def _prompt_from_stored(stored: list[int]) -> WhisperPrompt:
    """Whisper's vocabulary runs: start, languages, two tasks, three others, no timestamps."""
    start, *rest = stored
    first_task = stored[-1] - 5
    if len(rest) < 2 or rest[-2] not in (first_task, first_task + 1):
        return WhisperPrompt(stored, [])
    tokens = [start, start, *rest] if len(rest) == 2 else stored
    return WhisperPrompt(tokens, list(range(start + 1, first_task)))


def _added_tokens(folder: Path) -> dict[str, int]:
    try:
        added = json.loads((folder / "tokenizer.json").read_bytes()).get("added_tokens", [])
        return {token["content"]: int(token["id"]) for token in added}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{folder} is damaged: its tokenizer.json is not a tokenizer; export the model again"
        ) from error
