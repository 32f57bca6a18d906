"""Llama and the families that follow it: Mistral, Qwen, Granite, Phi-3, SmolLM3 and Gemma 3."""

import numpy as np

from .._blueprint import Attention, AttentionShape, FeedForward, Linear, Norm, Stack
from ._layers import Blocks, Layers
from ._rotary import Rotary, rotary
from ._settings import Settings, refusal
from ._tensors import Tensors, embedding, rows_of

_WINDOWED = {"full_attention": False, "sliding_attention": True}


def read(config: Settings, tensors: Tensors) -> Layers:
    return _Reader(config, tensors).layers()


class _Reader:
    def __init__(self, config: Settings, tensors: Tensors) -> None:
        self._config, self._tensors, self._family = config, tensors, config.model_type
        self._is_gemma = self._family == "gemma3_text"
        self._heads = config.num_attention_heads
        self._head_size = getattr(config, "head_dim", None) or config.hidden_size // self._heads

    def layers(self) -> Layers:
        config, depth = self._config, self._config.num_hidden_layers
        kinds = config.get("layer_types", ["sliding_attention"] * depth)
        if unknown := set(kinds) - set(_WINDOWED):
            raise refusal("layer_types", sorted(unknown))
        rotaries = {kind: self._rotary(kind) for kind in set(kinds)}
        # Despite its name, this has 1 for a layer that rotates.
        rotates = config.get("no_rope_layers", [1] * depth)
        blocks: Blocks = []
        for i in range(depth):
            own = self._attention(f"layers.{i}", rotaries[kinds[i]] if rotates[i] else None)
            blocks += [own, self._feed_forward(f"layers.{i}")]

        usual_scale = config.get("query_pre_attn_scalar", self._head_size) ** -0.5
        window = config.get("sliding_window", None) or 0
        shape = AttentionShape(
            self._heads,
            config.num_key_value_heads,
            self._head_size,
            [config.get("attention_multiplier", usual_scale)] * depth,
            [window * _WINDOWED[kind] for kind in kinds],
        )
        limits = {"max_positions": min(each.positions for each in rotaries.values())}
        return Layers({"decoder": shape}, self._stack(blocks), limits=limits)

    def _stack(self, blocks: Blocks) -> Stack:
        config = self._config
        table, output = self._tensors.table_and_output(
            "embed_tokens.weight", config.tie_word_embeddings
        )
        scale = config.hidden_size**0.5 if self._is_gemma else config.get("embedding_multiplier", 1)
        last_norm = self._norm("norm")
        last_norm.gain /= np.float32(config.get("logits_scaling", 1))
        return Stack(blocks, output, last_norm=last_norm, **embedding(table, output, scale))

    def _rotary(self, kind: str) -> Rotary:
        parameters = self._config.rope_parameters
        return rotary(
            parameters[kind] if self._is_gemma else parameters,
            self._head_size,
            self._config.max_position_embeddings,
            may_be_partial=self._family == "phi3",
        )

    def _attention(self, layer: str, turn: Rotary | None) -> Attention:
        has_bias, own = self._config.get("attention_bias", False), f"{layer}.self_attn"
        parts = ["qkv"] if self._family == "phi3" else ["q", "k", "v"]
        first = self._tensors.linear(
            *(f"{own}.{part}_proj" for part in parts), bias=has_bias or self._family == "qwen2"
        )
        last = self._branch_end(f"{own}.o_proj", has_bias)
        block = Attention(self._norm(f"{layer}.input_layernorm"), first, last)
        if turn:
            block.frequencies, block.rotary_scale = turn.frequencies, turn.scale
        if self._is_gemma or self._family == "qwen3":
            block.query_norm, block.key_norm = (self._norm(f"{own}.{x}_norm") for x in "qk")
        if self._is_gemma:
            block.output_norm = self._norm(f"{layer}.post_attention_layernorm")
        return block

    def _feed_forward(self, layer: str) -> FeedForward:
        has_bias, mlp = self._config.get("mlp_bias", False), f"{layer}.mlp"
        if self._family == "phi3":
            both = self._tensors.get(f"{mlp}.gate_up_proj.weight")
            half = both.shape[0] // 2
            gate, up = Linear(rows_of(both, 0, half)), Linear(rows_of(both, half, 2 * half))
        else:
            gate, up = self._tensors.gated(f"{mlp}.gate_proj", f"{mlp}.up_proj", bias=has_bias)
        before = "pre_feedforward" if self._is_gemma else "post_attention"
        return FeedForward(
            self._norm(f"{layer}.{before}_layernorm"),
            gate,
            self._branch_end(f"{mlp}.down_proj", has_bias),
            self._config.activation("hidden_activation" if self._is_gemma else "hidden_act"),
            up,
            self._norm(f"{layer}.post_feedforward_layernorm") if self._is_gemma else None,
        )

    def _branch_end(self, module: str, has_bias: bool) -> Linear:
        linear = self._tensors.linear(module, bias=has_bias)
        if (scale := self._config.get("residual_multiplier", 1)) != 1:
            linear.scales = np.full(linear.weight.shape[0], scale, np.float32)
            linear.bias = None if linear.bias is None else linear.bias * linear.scales
        return linear

    def _norm(self, module: str) -> Norm:
        return self._tensors.rms_norm(module, self._config.rms_norm_eps, added=self._is_gemma)
