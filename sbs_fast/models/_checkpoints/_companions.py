"""What a checkpoint has besides its weights."""

import json
import shutil
import tempfile
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers as hf
from huggingface_hub.errors import StrictDataclassError

from .._folder import GENERATION_CONFIG, read_companions
from ._files import Location
from ._settings import refuse_undeclared

_TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "vocab.json"]
_TOKENIZER_FILES += ["spiece.model", "tokenizer.model", "sentencepiece.bpe.model"]


class Companions:
    """Its configs and its tokenizer. `location` may be an adapter's, whose files come first."""

    def __init__(self, location: Location, base: Location, families: Collection[str]) -> None:
        self.location, self.base = location, base
        self.config = self._read_config(families)
        self.generation_config = _read_generation_config(location, base)

    @cached_property
    def tokenizer(self) -> Any:
        """None if the checkpoint has none."""
        for each in dict.fromkeys([self.location, self.base]):
            if each.has(*_TOKENIZER_FILES):
                options: dict[str, Any] = {"revision": each.revision, "config": self.config}
                return hf.AutoTokenizer.from_pretrained(
                    each.name, trust_remote_code=False, **options
                )
        return None

    def save(self, folder: Path) -> None:
        self.config.to_json_file(folder / "config.json")
        self.generation_config.to_json_file(folder / GENERATION_CONFIG)
        for file in "preprocessor_config.json", "processor_config.json":
            if self.config.model_type == "whisper" and self.base.has(file):
                shutil.copyfile(self.base.path(file), folder / file)
        if (tokenizer := self.tokenizer) is None:
            return
        # A saved tokenizer keeps the settings of its last call. transformers sets them anew for
        # each call, but other readers of tokenizer.json would apply them to every input.
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            backend.no_truncation()
            backend.no_padding()
        if languages := getattr(tokenizer, "lang_token_to_id", None):  # M2M100's are in no file
            tokenizer.init_kwargs["language_tokens"] = languages
        tokenizer.save_pretrained(folder)

    def read(self) -> dict[str, bytes]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder))
            return read_companions(Path(folder))

    def _read_config(self, families: Collection[str]) -> Any:
        family = self.base.read_json("config.json").get("model_type")
        if family not in families:
            raise ValueError(
                f"sbs_fast cannot load the architecture {family!r}; it loads {', '.join(families)}"
            )
        try:
            config = hf.AutoConfig.from_pretrained(
                self.base.name, revision=self.base.revision, trust_remote_code=False
            )
        except (KeyError, StrictDataclassError, TypeError) as error:
            raise ValueError(f"the config.json of {self.base.name} is wrong: {error}") from error
        refuse_undeclared(config)
        return config


def generation_settings(name: str) -> dict[str, Any]:
    return as_mapping(_read_generation_config(Location(name), Location(name)))


def as_mapping(generation_config: Any) -> dict[str, Any]:
    return dict(json.loads(generation_config.to_json_string()))


def _read_generation_config(location: Location, base: Location) -> Any:
    for each in dict.fromkeys([location, base]):
        if each.has(GENERATION_CONFIG):
            return hf.GenerationConfig.from_dict(each.read_json(GENERATION_CONFIG))
    # Older checkpoints keep these settings among the model's.
    return hf.GenerationConfig.from_model_config(base.read_json("config.json"))
