"""GPT-2, whose weights are stored as inputs by outputs."""

from functools import partial

from .._blueprint import Attention, FeedForward, Stack
from ._layers import Blocks, Layers, full_attention
from ._settings import Settings
from ._tensors import Tensors, embedding


def read(config: Settings, tensors: Tensors) -> Layers:
    linear = partial(tensors.linear, bias=True, is_transposed=True)
    norm = partial(tensors.layer_norm, epsilon=config.layer_norm_epsilon)
    activation = config.activation("activation_function")
    head_size = config.n_embd // config.n_head
    scale = head_size**-0.5 if config.scale_attn_weights else 1.0
    blocks: Blocks = []
    scales = []
    for i in range(config.n_layer):
        own = linear(f"h.{i}.attn.c_attn"), linear(f"h.{i}.attn.c_proj")
        mlp = linear(f"h.{i}.mlp.c_fc"), linear(f"h.{i}.mlp.c_proj")
        blocks.append(Attention(norm(f"h.{i}.ln_1"), *own))
        blocks.append(FeedForward(norm(f"h.{i}.ln_2"), *mlp, activation))
        scales.append(scale / (i + 1) if config.scale_attn_by_inverse_layer_idx else scale)

    table, output = tensors.table_and_output("wte.weight", config.tie_word_embeddings)
    positions = tensors.get("wpe.weight")
    stack = Stack(
        blocks, output, last_norm=norm("ln_f"), positions=positions, **embedding(table, output)
    )
    shape = full_attention(config.n_head, head_size, scales)
    limits = {"max_positions": min(config.n_positions, positions.shape[0])}
    return Layers({"decoder": shape}, stack, limits=limits)
