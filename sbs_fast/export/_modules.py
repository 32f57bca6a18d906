"""Reads a blueprint's parts from torch modules."""

from typing import Any

import numpy as np
from transformers.pytorch_utils import Conv1D

from ..models._blueprint import Activation, Array, AttentionShape, Linear, Manifest, Norm
from ..models._whisper import prompt_from_model, tokens_to_store

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def refusal(setting: str, value: Any) -> ValueError:
    return ValueError(f"sbs_fast cannot export a model with {setting}={value!r}")


def activation(config: Any, setting: str) -> Activation:
    name = getattr(config, setting)
    if name not in _ACTIVATIONS:
        raise refusal(setting, name)
    return _ACTIVATIONS[name]


def array(tensor: Any) -> Array:
    """A view of the model's own memory, so nothing may write into it."""
    values: Array = tensor.detach().numpy()
    return values


def linear(*modules: Any) -> Linear:
    """One product that gives the outputs of all the modules side by side."""
    weights = [array(m.weight).T if isinstance(m, Conv1D) else array(m.weight) for m in modules]
    bias = None
    if any(module.bias is not None for module in modules):
        bias = np.concatenate(
            [
                np.zeros(len(weight), np.float32) if module.bias is None else array(module.bias)
                for module, weight in zip(modules, weights, strict=True)
            ]
        )
    return Linear(
        weights[0] if len(weights) == 1 else np.concatenate(weights), bias, module=modules[0]
    )


def norm(module: Any, scale: float = 1) -> Norm:
    if hasattr(module, "variance_epsilon"):
        return Norm(scale * array(module.weight), module.variance_epsilon)
    return Norm(scale * array(module.weight), module.eps, scale * array(module.bias))


def full_attention(heads: int, head_size: int, scales: list[float]) -> AttentionShape:
    """With a key head for each query head, and no window."""
    return AttentionShape(heads, heads, head_size, scales, [0] * len(scales))


def manifest(model: Any, attentions: dict[str, AttentionShape], **limits: Any) -> Manifest:
    config, start = model.generation_config, []
    if "encoder" in attentions:
        start = [config.decoder_start_token_id, config.forced_bos_token_id]
        if start[0] is None:
            raise refusal("decoder_start_token_id", None)
        if model.config.model_type == "whisper":
            start = [*tokens_to_store(prompt_from_model(model))]
    return Manifest(
        architecture=model.config.model_type,
        int8=False,
        vocab_size=len(model.get_output_embeddings().weight),
        eos=[] if config.eos_token_id is None else np.ravel(config.eos_token_id).tolist(),
        start_tokens=[token for token in start if token is not None],
        attentions=attentions,
        **limits,
    )
