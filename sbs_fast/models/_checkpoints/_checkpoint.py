"""A checkpoint, from its files to a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from ..._base import _checks
from .._blueprint import Blueprint, Manifest
from .._model import Model
from .._network import Network, Peaks
from .._whisper import prompt_from_configs, tokens_to_store
from . import _bart, _gpt2, _llama, _lora, _t5, _trials
from ._companions import Companions, as_mapping
from ._files import Location
from ._layers import Layers
from ._quantizing import quantize
from ._settings import Settings, refusal
from ._tensors import Tensors

_READERS: dict[str, Callable[[Settings, Tensors], Layers]] = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "granite", "phi3"], _llama.read),
    **dict.fromkeys(["ministral", "smollm3", "gemma3", "gemma3_text"], _llama.read),
    "gpt2": _gpt2.read,
    **dict.fromkeys(["t5", "mt5"], _t5.read),
    **dict.fromkeys(_bart.FAMILIES, _bart.read),
}
_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_MAX_INT8_KL = 0.25


class Checkpoint:
    """Its `blueprint` reads each large tensor only when that is used.

    Attributes:
        location: Of what was asked for, which may be an adapter.
    """

    def __init__(self, name: str, threads: int, progress: bool) -> None:
        self._threads, self._progress = threads, progress
        self.location = base = Location(name)
        adapter = None
        if _find(self.location, _lora.CONFIG, "config.json") == _lora.CONFIG:
            adapter = _lora.Adapter(self.location)
            # As in transformers, weights beside the adapter come before the base that it names.
            if not base.has(*_WEIGHTS, *(f"{file}.index.json" for file in _WEIGHTS)):
                base = adapter.base()
            _find(base, "config.json", subject=f"the base of {name}: ")
        self.companions = Companions(self.location, base, _READERS)
        self.config, self.generation_config = (
            self.companions.config,
            self.companions.generation_config,
        )
        stored = base.tensors(*_WEIGHTS)
        self._tensors = Tensors(name, stored)
        if adapter:
            adapter.merge_into(self._tensors)
        self._whisper = None
        if self.config.model_type == "whisper":
            self._whisper = prompt_from_configs(self.generation_config, self.config)
        self.blueprint = self._read_blueprint()

    def load(self, prefix_cache_bytes: int = 0, peaks: Peaks | None = None) -> Model:
        size = self._tensors.matrix_bytes()
        _checks.check_memory(f"loading {self.location.name}", size)
        with self.showing_progress("loading", is_needed=not self.blueprint.manifest.int8):
            try:
                network = Network(self.blueprint, self._threads, peaks)
            except ValueError as error:
                message = f"the tensors of {self.location.name} do not fit its config: {error}"
                raise ValueError(message) from error
        settings = as_mapping(self.generation_config)
        return Model(network, prefix_cache_bytes, settings, self._whisper, self.companions.read)

    def quantize(self, note: str = "") -> float:
        """Turn the blueprint to int8, and return the mean KL that this costs."""
        peaks: Peaks = {}
        manifest, model = self.blueprint.manifest, self.load(peaks=peaks)
        calibration, check = _trials.inputs_for(model, self.companions.tokenizer)
        with self._bar(f"calibrating{note}", total=2 * _trials.NEW_TOKENS, unit="step") as bar:
            _trials.sample(model, calibration, bar.update)
            peaks = {linear: sizes.copy() for linear, sizes in peaks.items()}
            expected = _trials.sample(model, check, bar.update, keeps_logits=True)
        del model
        with self.showing_progress(f"quantising{note}"):
            quantize(self.blueprint, peaks)
        self.blueprint.manifest = replace(manifest, int8=True)
        kl = _trials.mean_divergence(self.load(), check, expected)
        if not kl <= _MAX_INT8_KL:
            raise ValueError(f"int8 spoils this model, at a mean KL of {kl:.2g}; use it in float")
        return kl

    @contextmanager
    def showing_progress(self, label: str, is_needed: bool = True) -> Iterator[None]:
        """Count the tensors that are read, each once."""

        def count(name: str, size: int) -> None:
            bar.update(0 if name in seen else min(size, total - bar.n))
            seen.add(name)

        seen: set[str] = set()
        total = self._tensors.matrix_bytes()
        with self._bar(label, is_needed, total=total, unit="B", unit_scale=True) as bar:
            self._tensors.on_read = count
            yield
            bar.update(total - bar.n)

    def _bar(self, label: str, is_needed: bool = True, **options: Any) -> Any:
        return tqdm(desc=label, disable=not (self._progress and is_needed), **options)

    def _read_blueprint(self) -> Blueprint:
        family = self.config.model_type
        settings = Settings(self.config.text_config if family == "gemma3" else self.config)
        layers = _READERS[family](settings, self._tensors)
        settings.refuse_the_rest()
        self._tensors.refuse_the_rest()
        output, eos = layers.decoder.output.weight, self.generation_config.eos_token_id
        if layers.encoder and not layers.encoder.convolutions:
            table = output if layers.encoder.tokens is None else layers.encoder.tokens
            layers.limits["source_vocab_size"] = table.shape[0]
        manifest = Manifest(
            architecture=family,
            int8=False,
            vocab_size=output.shape[0],
            eos=[] if eos is None else np.ravel(eos).tolist(),
            start_tokens=self._start_tokens() if layers.encoder else [],
            attentions=layers.attentions,
            **layers.limits,
        )
        return Blueprint(manifest, layers.decoder, layers.encoder)

    def _start_tokens(self) -> list[int]:
        if self._whisper:
            return tokens_to_store(self._whisper)
        config = self.generation_config
        first = config.decoder_start_token_id
        if (first := config.bos_token_id if first is None else first) is None:
            raise refusal("decoder_start_token_id", None)
        return [token for token in (first, config.forced_bos_token_id) if token is not None]


def _find(location: Location, *files: str, subject: str = "") -> str:
    """Return the first of the files that is there."""
    try:
        if found := next(filter(location.has, files), None):
            return found
        location.path(files[-1])  # for the hub's reason
    except (OSError, ValueError) as error:
        if not Path(location.name).is_dir():
            message = f"there is no folder {location.name}, and the hub gave no model: {error}"
            raise FileNotFoundError(subject + message) from error
    raise ValueError(f"{subject}{location.name} has no {files[-1]}")
