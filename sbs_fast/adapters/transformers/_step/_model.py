"""Finds the transformers model inside its wrappers, and says why it cannot be decoded."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._refusals import cannot_decode

# In transformers itself, whatever drives them.
_DISAGREE_WITH_THEIR_CACHE = frozenset({"moshi", "zamba2"})


def refusal(model: Any, reason: str) -> ValueError:
    return cannot_decode(type(model).__name__, reason)


def accepts(module: torch.nn.Module, name: str) -> bool:
    return name in inspect.signature(module.forward).parameters


def decodable(model: Any) -> Any:
    """Return the model that `model.generate` would run, if its cache can follow a search."""
    while (inner := _wrapped(model)) is not None:
        _check_adapters(model, prompt_is_encoded=False)
        model = inner
    if not hasattr(model, "prepare_inputs_for_generation"):
        raise TypeError(
            f"model must be a transformers model that can generate, not {type(model).__name__}"
        )
    # PEFT's generate hands over the inner model, with this method replaced by its own.
    owner = getattr(model.prepare_inputs_for_generation, "__self__", model)
    _check_adapters(owner, prompt_is_encoded=model.config.is_encoder_decoder)
    if not accepts(model, "cache"):
        raise refusal(model, "it takes no transformers Cache")
    if model.config.model_type in _DISAGREE_WITH_THEIR_CACHE:
        raise refusal(model, "its logits with a cache differ from those without")
    return model


@contextmanager
def within_positions(model: Any, length: int) -> Iterator[None]:
    """Name the cause if a table of positions runs out. Other models may go past their limit."""
    try:
        yield
    except IndexError as error:
        limit = getattr(model.config, "max_position_embeddings", None)
        if limit is None or length <= limit:
            raise
        raise ValueError(
            f"{length:,} tokens are too many: {type(model).__name__} has {limit:,} positions"
        ) from error


def has_compiled_parts(model: torch.nn.Module) -> bool:
    return any(
        hasattr(method, "_torchdynamo_orig_callable")
        for module in model.modules()
        for method in (module.forward, module._compiled_call_impl)
    )


def _wrapped(model: Any) -> Any:
    """Only these wrappers are known to leave the inner model's logits as they are."""
    children = getattr(model, "_modules", {})
    if "_orig_mod" in children:  # torch.compile's
        return children["_orig_mod"]
    if type(model).__module__.startswith("peft."):
        return children.get("base_model", children.get("model", children.get("lora_model")))
    return None


def _check_adapters(model: Any, prompt_is_encoded: bool) -> None:
    """Refuse the PEFT methods that act through the wrapper, and not only through the layers."""
    configs = getattr(model, "peft_config", None)
    for config in configs.values() if isinstance(configs, dict) else ():
        method = config.peft_type.value
        if config.is_prompt_learning:
            if not prompt_is_encoded or method in ("PREFIX_TUNING", "CARTRIDGE"):
                raise refusal(model, f"PEFT's {method} adds virtual tokens that rows cannot carry")
        elif method in ("POLY", "XLORA") or getattr(config, "alora_invocation_tokens", None):
            name = "activated LoRA" if method == "LORA" else method
            raise refusal(model, f"PEFT's {name} chooses its weights for each row")
