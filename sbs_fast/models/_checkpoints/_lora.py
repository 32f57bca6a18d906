"""Merges a LoRA adapter, as PEFT saves it, into the weights of its base (arXiv:2106.09685)."""

import re
from functools import partial
from typing import Any

import numpy as np

from .._blueprint import Array, LazyTensor
from ._files import Location
from ._settings import refusal
from ._tensors import FLOAT32, Tensors, floats, plain_name

CONFIG = "adapter_config.json"

# Any other setting that is on could change what the adapter computes.
_USED = {"base_model_name_or_path", "revision", "peft_type", "init_lora_weights"}
_USED |= {"lora_alpha", "alpha_pattern", "use_rslora"}
_HARMLESS = {
    # The tensors show these.
    *["r", "rank_pattern", "target_modules", "exclude_modules", "layers_to_transform"],
    *["layers_pattern", "modules_to_save", "bias", "use_dora", "fan_in_fan_out"],
    # These are for training, or are records.
    *["lora_dropout", "inference_mode", "task_type", "auto_mapping", "peft_version"],
    *["megatron_core", "qalora_group_size", "eva_config", "ensure_weight_tying"],
    "loftq_config",  # which counts only with its own init_lora_weights
}
# The others, such as PiSSA, also change the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_PART = re.compile(r"(.*)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(\.weight)?")
_COPY = re.compile(r"\.modules_to_save\.(default\.)?")


class Adapter:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._config = config = location.read_json(CONFIG)
        if config.get("peft_type") != "LORA":
            raise refusal("peft_type", config.get("peft_type"))
        for key, value in config.items():
            is_plain = key != "init_lora_weights" or value in _PLAIN_STARTS
            if not is_plain or (value and key not in _USED | _HARMLESS):
                raise refusal(key, value)
        if not isinstance(config.get("lora_alpha"), int | float):
            raise refusal("lora_alpha", config.get("lora_alpha"))

    def base(self) -> Location:
        if not (name := self._config.get("base_model_name_or_path")):
            raise ValueError(
                f"the {CONFIG} of {self._location.name} has no base_model_name_or_path"
            )
        revision = self._config.get("revision")
        # Unsloth used to write its own name there.
        return Location(name) if revision in (None, "", "unsloth") else Location(name, revision)

    def merge_into(self, tensors: Tensors) -> None:
        modules: dict[str, dict[str, LazyTensor]] = {}
        stored = self._location.tensors("adapter_model.safetensors", "adapter_model.bin")
        for key, tensor in stored.items():
            name = key.removeprefix("base_model.model.")
            if found := _PART.fullmatch(name):
                modules.setdefault(found[1], {})[found[2]] = tensor
            elif ".original_module." in name:  # the base's, beside a copy that was trained
                continue
            elif ".base_layer." in name:  # such as a resized embedding, which stays tied
                tensors.update({name.replace(".base_layer.", "."): tensor})
            else:  # a module that was trained whole, as a copy that is tied to nothing
                tensors.replacements[plain_name(_COPY.sub(".", name))] = tensor
        for module, parts in modules.items():
            tensors.changes[f"{plain_name(module)}.weight"] = partial(self._merged, module, parts)

    def _merged(self, module: str, parts: dict[str, LazyTensor], base: LazyTensor) -> LazyTensor:
        kind = "embedding_" if "embedding_A" in parts else ""
        down, up = parts[f"{kind}A"], parts[f"{kind}B"]
        rank, shape = down.shape[0], (up.shape[0], *down.shape[1:])
        if base.shape != (shape[::-1] if kind else shape):
            raise ValueError(f"{self._location.name} does not fit its base at {module}")
        patterns: dict[str, Any] = self._config.get("alpha_pattern") or {}
        alphas = (patterns[key] for key in patterns if re.fullmatch(rf"(.*\.)?({key})", module))
        alpha = next(alphas, self._config["lora_alpha"])
        scale = alpha / (rank**0.5 if self._config.get("use_rslora") else rank)

        def read() -> Array:
            change = floats(up).reshape(-1, rank) @ (scale * floats(down).reshape(rank, -1))
            weight = change + (floats(base).T if kind else floats(base).reshape(change.shape))
            if "magnitude_vector" in parts:  # DoRA, arXiv:2402.09353
                lengths = floats(parts["magnitude_vector"]).reshape(-1, 1)
                weight *= lengths / np.linalg.norm(weight, axis=1, keepdims=True)
            return np.ascontiguousarray(weight.T if kind else weight).reshape(base.shape)

        return LazyTensor(base.shape, FLOAT32, read)
