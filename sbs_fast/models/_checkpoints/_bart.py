"""BART and the families that follow it: Marian, mBART, Pegasus, M2M100 with NLLB, and Whisper."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from .._blueprint import Array, Attention, Convolution, FeedForward, Linear, Stack, Tensor
from ._layers import Blocks, Layers, full_attention
from ._settings import Settings
from ._tensors import Tensors, embedding, floats, rows_of


class _Variant(NamedTuple):
    """A family whose norms do not follow their blocks ends each stack with one."""

    norms_follow: bool
    has_first_norm: bool
    positions: Literal["learned", "learned from 2", "sinusoids", "sinusoids after padding"]


_VARIANTS = {
    "bart": _Variant(True, True, "learned from 2"),
    "mbart": _Variant(False, True, "learned from 2"),
    "marian": _Variant(True, False, "sinusoids"),
    "pegasus": _Variant(False, False, "sinusoids"),
    "m2m_100": _Variant(False, False, "sinusoids after padding"),
    "whisper": _Variant(False, False, "learned"),
}
FAMILIES = list(_VARIANTS)


def read(config: Settings, tensors: Tensors) -> Layers:
    is_whisper = config.model_type == "whisper"
    head_name = "proj_out.weight" if is_whisper else "lm_head.weight"
    tied = ["decoder.embed_tokens.weight", head_name]
    if is_shared := config.get("share_encoder_decoder_embeddings", not is_whisper):
        tied = ["shared.weight", *tied, "encoder.embed_tokens.weight"]
    tied = tied if config.tie_word_embeddings else ["shared.weight"] * is_shared
    head = Linear(tensors.get(head_name, *tied * config.tie_word_embeddings))
    if "final_logits_bias" in tensors:
        head.bias = tensors.vector("final_logits_bias").ravel()

    crosses = [f"decoder.layers.{i}.encoder_attn" for i in range(config.decoder_layers)]
    sources = tensors.linear(*(f"{each}.{x}_proj" for each in crosses for x in "kv"), bias=True)
    encoder = _stack(config, tensors, "encoder", sources)
    decoder = _stack(config, tensors, "decoder", head)
    # Whisper's config has this setting too, but transformers does not apply it.
    scale = config.d_model**0.5 if config.scale_embedding and not is_whisper else 1
    vars(decoder).update(embedding(tensors.get("decoder.embed_tokens.weight", *tied), head, scale))
    decoder.positions = _positions(config, tensors, "decoder")
    encoder.positions = _positions(config, tensors, "encoder")
    limits: dict[str, object] = {"max_positions": decoder.positions.shape[0]}
    if is_whisper:
        kernels = [floats(tensors.get(f"encoder.conv{n}.weight")) for n in (1, 2)]
        encoder.convolutions = [
            Convolution.of(kernel, tensors.vector(f"encoder.conv{n}.bias"), stride=n)
            for n, kernel in enumerate(kernels, 1)
        ]
        limits["features"] = [kernels[0].shape[1], 2 * encoder.positions.shape[0]]
    else:
        table = tensors.get("encoder.embed_tokens.weight", *tied * is_shared)
        vars(encoder).update(embedding(table, head, scale))
        limits["max_source"] = encoder.positions.shape[0]

    shapes = {}
    for name, side in ("encoder", "encoder"), ("decoder", "decoder"), ("cross", "decoder"):
        heads, depth = (getattr(config, f"{side}_{x}") for x in ("attention_heads", "layers"))
        size = config.d_model // heads
        shapes[name] = full_attention(heads, size, [size**-0.5] * depth)
    return Layers(shapes, decoder, encoder, limits)


def _stack(config: Settings, tensors: Tensors, side: str, output: Linear) -> Stack:
    linear, norm = partial(tensors.linear, bias=True), tensors.layer_norm
    variant, activation = _VARIANTS[config.model_type], config.activation("activation_function")
    blocks: Blocks = []
    for layer in (f"{side}.layers.{i}" for i in range(getattr(config, f"{side}_layers"))):
        own, cross = f"{layer}.self_attn", f"{layer}.encoder_attn"
        first = linear(f"{own}.q_proj", f"{own}.k_proj", f"{own}.v_proj")
        blocks.append(Attention(norm(f"{own}_layer_norm"), first, linear(f"{own}.out_proj")))
        if side == "decoder":
            parts = linear(f"{cross}.q_proj"), linear(f"{cross}.out_proj")
            blocks.append(Attention(norm(f"{cross}_layer_norm"), *parts, reads_source=True))
        parts = linear(f"{layer}.fc1"), linear(f"{layer}.fc2")
        blocks.append(FeedForward(norm(f"{layer}.final_layer_norm"), *parts, activation))
    return Stack(
        blocks,
        output,
        first_norm=norm(f"{side}.layernorm_embedding") if variant.has_first_norm else None,
        last_norm=None if variant.norms_follow else norm(f"{side}.layer_norm"),
        norms_follow=variant.norms_follow,
    )


def _positions(config: Settings, tensors: Tensors, side: str) -> Tensor:
    kind, name = _VARIANTS[config.model_type].positions, f"{side}.embed_positions.weight"
    width = config.d_model
    if kind == "learned":
        setting = "max_source_positions" if side == "encoder" else "max_target_positions"
        return rows_of(tensors.get(name), 0, getattr(config, setting))
    count = config.max_position_embeddings
    if kind == "learned from 2":
        return rows_of(tensors.get(name), 2, 2 + count)
    if kind == "sinusoids" and name in tensors:
        return rows_of(tensors.get(name), 0, count)
    if kind == "sinusoids":
        angles = np.arange(count)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
        return _side_by_side(np.sin(angles), np.cos(angles[:, : width // 2]))
    frequencies = np.geomspace(1, 1e-4, width // 2, dtype=np.float32)
    angles = (config.pad_token_id + 1 + np.arange(count, dtype=np.float32)[:, None]) * frequencies
    return _side_by_side(np.sin(angles), np.cos(angles), np.zeros((count, width % 2)))


def _side_by_side(*tables: Array) -> Array:
    return np.hstack(tables, dtype=np.float32)
