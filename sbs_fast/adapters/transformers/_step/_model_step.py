"""The step callback for a transformers model."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import EncoderDecoderCache

from ...._search._cached_step import CachedStep, Extension, parents_of
from ...._search._step import Beams
from ._cache import RowCache, obstacle
from ._inputs import Encoded, Prompts
from ._linear import fast_linear
from ._model import accepts, decodable, has_compiled_parts, refusal, within_positions
from ._start import default_prompts, required_start
from ._training import TrainingWatch

Result = TypeVar("Result")


class ModelStep(CachedStep[Tensor]):
    """Runs the encoder and the prompts when it is made, and one token for each row after that."""

    def __init__(self, model: Any, inputs: dict[str, Any], *, as_given: bool = False) -> None:
        """`as_given` is for decoder prompts that `generate` has made, which need no start token."""
        self._model = model = decodable(model)
        self._training = TrainingWatch(model)
        self._is_compiled = has_compiled_parts(model)
        device = model.device.type if torch.amp.is_autocast_available(model.device.type) else "cpu"
        self._autocast = device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        self._in_own_modes(self._read_inputs, model, inputs, as_given)
        self._in_own_modes(self._read_prompts)
        self._training.remember_weights()  # a quantised layer may repack them at its first call
        super().__init__(len(self._prompts))

    @property
    def has_coarse_logits(self) -> bool:
        """Whether they are in half precision, where many are equal."""
        return self._first_logits.element_size() < 4

    @property
    def vocab_size(self) -> int:
        return self._first_logits.shape[1]

    def __call__(self, beams: Beams) -> Tensor:
        self._training.check_weights(closely=beams.depth == 0)
        return self._in_own_modes(super().__call__, beams)

    def _in_own_modes(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """The cache is written in the modes that it was made in, whatever the caller's are."""
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(*self._autocast):
            return function(*arguments)

    def _read_inputs(self, model: Any, inputs: dict[str, Any], as_given: bool) -> None:
        inputs = {name: value for name, value in inputs.items() if value is not None}
        self._encoded = start = None
        if model.config.is_encoder_decoder:
            for_decoder = {
                name: inputs.pop(name) for name in list(inputs) if name.startswith("decoder_")
            }
            self._encoded = Encoded(model, inputs)
            inputs = for_decoder
            if "decoder_input_ids" not in inputs:
                inputs["decoder_input_ids"] = default_prompts(model, self._encoded)
            elif not as_given:
                start = required_start(model)
        self._prompts = Prompts(model, inputs, "decoder_" if self._encoded else "", start)
        if inputs:
            raise refusal(model, f"it was given {', '.join(inputs)}, which rows cannot carry")
        if self._encoded and len(self._encoded) != len(self._prompts):
            raise ValueError(
                f"decoder_input_ids must have one row for each of the {len(self._encoded)} "
                f"inputs, not {len(self._prompts)}"
            )

        self._options: dict[str, Any] = {"use_cache": True}
        if accepts(model, "logits_to_keep"):
            self._options["logits_to_keep"] = 1
        self._rotary_limit = _rotary_limit(model, int(self._prompts.lengths.min()))

    def _read_prompts(self) -> None:
        arguments = self._prompts.at_start() | (self._encoded.at_start() if self._encoded else {})
        logits, self._cache = self._forward(0, arguments, is_first_iteration=True)
        self._first_logits = logits.clone()  # not a view that keeps every position's logits alive
        if self._cache is None:
            raise refusal(self._model, "it returns no cache")
        parts: list[tuple[Any, int | None]] = [(self._cache, self._prompts.width)]
        if type(self._cache) is EncoderDecoderCache:
            parts = [(self._cache.self_attention_cache, self._prompts.width)]
            parts += [(self._cache.cross_attention_cache, None)] if self._encoded else []
        for cache, length in parts:
            if reason := obstacle(cache, length):
                raise refusal(self._model, reason)
        self._caches = [RowCache(cache, grows=length is not None) for cache, length in parts]

    def _start(self) -> Tensor:
        for cache in self._caches:
            cache.restart()
        self._tokens = torch.empty((len(self._prompts), 0), dtype=torch.long)
        return self._first_logits.clone()

    def _extend(self, extension: Extension) -> Tensor:
        owners, moves, depth, last = extension
        for cache in self._caches:
            cache.follow(owners, moves, depth)
        earlier = self._tokens[parents_of(moves, len(last))]
        self._tokens = torch.column_stack([earlier, torch.from_numpy(last)])
        input_indices = torch.from_numpy(owners)
        arguments = self._prompts.continued(input_indices, self._tokens)
        if self._encoded:
            # torch.compile cannot take a stand-in as an argument.
            arguments |= self._encoded.for_rows(input_indices, lazily=not self._is_compiled)
        logits, _ = self._forward(depth, arguments, cache=self._cache, next_sequence_length=1)
        if not all(cache.is_at(depth) for cache in self._caches):
            raise refusal(self._model, f"it did not extend its cache at depth {depth}")
        return logits

    def _forward(self, depth: int, arguments: dict[str, Any], **extra: Any) -> tuple[Tensor, Any]:
        model = self._model
        self._training.check_mode()
        if self._rotary_limit is not None and self._prompts.width + depth > self._rotary_limit:
            raise refusal(
                model,
                f"its rotary frequencies change past {self._rotary_limit} tokens, which would "
                "leave the cached keys stale",
            )
        prepared = model.prepare_inputs_for_generation(**arguments, **self._options, **extra)
        tokens = arguments["input_ids"]
        count = len(tokens) if depth else tokens.numel()
        # torch.compile cannot trace the detour to oneDNN.
        products = nullcontext() if self._is_compiled else fast_linear(model, count)
        with products, within_positions(model, tokens.shape[1]):
            output = model(**prepared, return_dict=True)
        return output.logits[:, -1], output.get("cache")


def _rotary_limit(model: Any, shortest_prompt: int) -> int | None:
    """Return the length at which the model would change its rotary frequencies, if it does."""
    config = model.config.get_text_config(decoder=True)
    parameters = getattr(config, "rope_parameters", None) or {}
    limits = []
    for rotary in [parameters, *parameters.values()]:  # one for all layers, or one for each kind
        kind = rotary.get("rope_type", "") if isinstance(rotary, dict) else ""
        if "dynamic" in kind:
            limits.append(config.max_position_embeddings)
        elif kind == "longrope" and shortest_prompt <= rotary["original_max_position_embeddings"]:
            limits.append(rotary["original_max_position_embeddings"])
    return min(limits, default=None)
