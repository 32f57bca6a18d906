"""T5, with its gated kind, and mT5."""

import math
from functools import partial

import numpy as np

from .._blueprint import Array, Attention, FeedForward, Linear, Stack
from ._layers import Blocks, Layers, full_attention
from ._settings import Settings
from ._tensors import Tensors, embedding, floats

# T5 has no limit of its own. Its encoder's time grows with the square of this.
_MAX_SOURCE = 2**14
_TABLES = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]


def read(config: Settings, tensors: Tensors) -> Layers:
    linear, norm = tensors.linear, partial(tensors.rms_norm, epsilon=config.layer_norm_epsilon)
    activation = config.activation("dense_act_fn")
    depths = {"encoder": config.num_layers, "decoder": config.num_decoder_layers}
    # flan-t5's config says that this is tied, and its tensors say otherwise.
    head = Linear(tensors.get("lm_head.weight", *_TABLES))

    def feed_forward(part: str) -> FeedForward:
        before, mlp = norm(f"{part}.layer_norm"), f"{part}.DenseReluDense"
        if not config.is_gated_act:
            return FeedForward(before, linear(f"{mlp}.wi"), linear(f"{mlp}.wo"), activation)
        gate, up = tensors.gated(f"{mlp}.wi_0", f"{mlp}.wi_1")
        return FeedForward(before, gate, linear(f"{mlp}.wo"), activation, up)

    def stack(side: str, output: Linear) -> Stack:
        blocks: Blocks = []
        for layer in (f"{side}.block.{i}.layer" for i in range(depths[side])):
            own, cross = f"{layer}.0.SelfAttention", f"{layer}.1.EncDecAttention"
            first = linear(f"{own}.q", f"{own}.k", f"{own}.v")
            blocks.append(Attention(norm(f"{layer}.0.layer_norm"), first, linear(f"{own}.o")))
            if side == "decoder":
                parts = norm(f"{layer}.1.layer_norm"), linear(f"{cross}.q"), linear(f"{cross}.o")
                blocks.append(Attention(*parts, reads_source=True))
            blocks.append(feed_forward(f"{layer}.{2 if side == 'decoder' else 1}"))
        biases = tensors.get(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
        buckets = _buckets(
            config.relative_attention_num_buckets,
            config.relative_attention_max_distance,
            looks_ahead=side == "encoder",
        )
        return Stack(
            blocks,
            output,
            last_norm=norm(f"{side}.final_layer_norm"),
            position_bias=floats(biases)[buckets].T.copy(),
            **embedding(tensors.get(f"{side}.embed_tokens.weight", *_TABLES), head),
        )

    crosses = [f"decoder.block.{i}.layer.1.EncDecAttention" for i in range(depths["decoder"])]
    encoder = stack("encoder", linear(*(f"{each}.{part}" for each in crosses for part in "kv")))
    decoder = stack("decoder", head)
    scales_outputs = config.model_type == "t5" and config.scale_decoder_outputs
    if decoder.last_norm and scales_outputs:  # in the norm, which leaves the output's weights tied
        decoder.last_norm.gain *= np.float32(config.d_model**-0.5)
    shapes = {
        name: full_attention(config.num_heads, config.d_kv, [1.0] * depth)
        for name, depth in (depths | {"cross": depths["decoder"]}).items()
    }
    return Layers(shapes, decoder, encoder, {"max_source": _MAX_SOURCE})


def _buckets(count: int, reach: int, looks_ahead: bool) -> Array:
    """Return the bucket of each offset from -reach to reach. Far ones share buckets."""
    offsets = np.arange(-reach, reach + 1)
    count //= 2 if looks_ahead else 1
    distances = np.abs(offsets) if looks_ahead else np.maximum(-offsets, 0)
    exact = count // 2
    # In float32 as in training, since some distances lie on the edge of a bucket.
    ratios = np.maximum(distances, exact).astype(np.float32) / exact
    shares = np.log(ratios.astype(float)).astype(np.float32) / np.float32(math.log(reach / exact))
    shared = np.minimum(exact + (shares * (count - exact)).astype(int), count - 1)
    return np.where(distances < exact, distances, shared) + np.where(
        looks_ahead & (offsets > 0), count, 0
    )
