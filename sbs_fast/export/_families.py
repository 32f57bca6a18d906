"""Where each family of models keeps the parts of a blueprint."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

from ..models._blueprint import (
    Array,
    Attention,
    AttentionShape,
    Blueprint,
    Convolution,
    FeedForward,
    Linear,
    Stack,
)
from ..models._folder import MANIFEST
from ._modules import activation, array, full_attention, linear, manifest, norm, refusal

# The others change their frequencies with the length, which would leave cached keys stale.
_FIXED_ROTARY_TYPES = ("default", "linear", "llama3", "yarn")
# T5 has no limit of its own. Its encoder's time grows with the square of this.
_MAX_T5_SOURCE = 2**14

Blocks = list[Attention | FeedForward]


def _llama(model: Any) -> Blueprint:
    config, body = model.config, model.model
    rotary, layers = body.rotary_emb, [layer.self_attn for layer in body.layers]
    if rotary.rope_type not in _FIXED_ROTARY_TYPES:
        raise refusal("rope_type", rotary.rope_type)
    if 2 * len(rotary.inv_freq) != layers[0].head_dim:
        raise refusal("partial_rotary_factor", config.rope_parameters["partial_rotary_factor"])
    blocks: Blocks = []
    for layer, own in zip(body.layers, layers, strict=True):
        mlp = layer.mlp
        blocks += [
            Attention(
                norm(layer.input_layernorm),
                linear(own.q_proj, own.k_proj, own.v_proj),
                linear(own.o_proj),
                query_norm=norm(own.q_norm) if hasattr(own, "q_norm") else None,
                key_norm=norm(own.k_norm) if hasattr(own, "k_norm") else None,
                frequencies=array(rotary.inv_freq),
            ),
            FeedForward(
                norm(layer.post_attention_layernorm),
                linear(mlp.gate_proj),
                linear(mlp.down_proj),
                activation(config, "hidden_act"),
                linear(mlp.up_proj),
            ),
        ]
    window = config.sliding_window if config.model_type == "mistral" else None
    shape = AttentionShape(
        config.num_attention_heads,
        config.num_key_value_heads,
        layers[0].head_dim,
        [own.scaling * rotary.attention_scaling**2 for own in layers],
        [getattr(own, "sliding_window", window) or 0 for own in layers],
    )
    return Blueprint(
        manifest(model, {"decoder": shape}, max_positions=config.max_position_embeddings),
        Stack(
            blocks,
            linear(model.lm_head),
            last_norm=norm(body.norm),
            tokens=array(body.embed_tokens.weight),
        ),
    )


def _gpt2(model: Any) -> Blueprint:
    config, body = model.config, model.transformer
    if config.add_cross_attention:
        raise refusal("add_cross_attention", True)
    blocks: Blocks = []
    for layer in body.h:
        mlp, kind = layer.mlp, activation(config, "activation_function")
        blocks += [
            Attention(norm(layer.ln_1), linear(layer.attn.c_attn), linear(layer.attn.c_proj)),
            FeedForward(norm(layer.ln_2), linear(mlp.c_fc), linear(mlp.c_proj), kind),
        ]
    scales = [layer.attn.scaling for layer in body.h]
    shape = full_attention(config.n_head, config.n_embd // config.n_head, scales)
    return Blueprint(
        manifest(model, {"decoder": shape}, max_positions=config.n_positions),
        Stack(
            blocks,
            linear(model.lm_head),
            last_norm=norm(body.ln_f),
            tokens=array(body.wte.weight),
            positions=array(body.wpe.weight),
        ),
    )


def _t5(model: Any) -> Blueprint:
    config = model.config

    def block(part: Any) -> Attention | FeedForward:
        before = norm(part.layer_norm)
        if own := getattr(part, "SelfAttention", None):
            return Attention(before, linear(own.q, own.k, own.v), linear(own.o))
        if cross := getattr(part, "EncDecAttention", None):
            return Attention(before, linear(cross.q), linear(cross.o), reads_source=True)
        mlp, kind = part.DenseReluDense, activation(config, "dense_act_fn")
        if config.is_gated_act:
            return FeedForward(before, linear(mlp.wi_0), linear(mlp.wo), kind, linear(mlp.wi_1))
        return FeedForward(before, linear(mlp.wi), linear(mlp.wo), kind)

    def stack(body: Any, output: Linear) -> Stack:
        blocks = [block(part) for layer in body.block for part in layer.layer]
        return Stack(
            blocks,
            output,
            last_norm=norm(body.final_layer_norm),
            tokens=array(body.embed_tokens.weight),
            position_bias=bias(body),
        )

    def bias(body: Any) -> Array:
        reach = config.relative_attention_max_distance
        table = body.block[0].layer[0].SelfAttention.compute_bias(reach + 1, 2 * reach + 1)
        return array(table[0, :, reach])

    decoder = stack(model.decoder, linear(model.lm_head))
    if config.scale_decoder_outputs:  # in the norm, which leaves the output's weights tied
        decoder.last_norm = norm(model.decoder.final_layer_norm, config.d_model**-0.5)
    crosses = [layer.layer[1].EncDecAttention for layer in model.decoder.block]
    depths = {"decoder": len(crosses), "cross": len(crosses), "encoder": len(model.encoder.block)}
    shapes = {
        name: full_attention(config.num_heads, config.d_kv, [1.0] * depth)
        for name, depth in depths.items()
    }
    sources = model.encoder.embed_tokens
    return Blueprint(
        manifest(model, shapes, max_source=_MAX_T5_SOURCE, source_vocab_size=len(sources.weight)),
        decoder,
        stack(model.encoder, linear(*[part for cross in crosses for part in (cross.k, cross.v)])),
    )


def _bart(model: Any) -> Blueprint:
    """BART and Marian, whose norms follow their blocks, and Whisper, whose norms precede them."""
    config, encoder, decoder = model.config, model.model.encoder, model.model.decoder
    is_whisper = config.model_type == "whisper"

    def stack(body: Any, output: Linear) -> Stack:
        blocks: Blocks = []
        for layer in body.layers:
            own, kind = layer.self_attn, activation(config, "activation_function")
            first = linear(own.q_proj, own.k_proj, own.v_proj)
            blocks.append(Attention(norm(layer.self_attn_layer_norm), first, linear(own.out_proj)))
            if cross := getattr(layer, "encoder_attn", None):
                parts = linear(cross.q_proj), linear(cross.out_proj)
                blocks.append(
                    Attention(norm(layer.encoder_attn_layer_norm), *parts, reads_source=True)
                )
            parts = linear(layer.fc1), linear(layer.fc2)
            blocks.append(FeedForward(norm(layer.final_layer_norm), *parts, kind))
        if is_whisper:
            return Stack(blocks, output, last_norm=norm(body.layer_norm))
        first_norm = norm(body.layernorm_embedding) if config.model_type == "bart" else None
        return Stack(blocks, output, first_norm, norms_follow=True)

    def shape(layers: list[Any]) -> AttentionShape:
        return full_attention(layers[0].num_heads, layers[0].head_dim, [a.scaling for a in layers])

    def embed(reader: Stack, body: Any) -> int:
        """Give a stack its embeddings, and return how many positions it has."""
        table = body.embed_positions
        reader.positions = array(table.weight)[getattr(table, "offset", 0) :]
        if is_whisper and body is encoder:
            reader.convolutions = [
                Convolution.of(array(each.weight), array(each.bias), each.stride[0])
                for each in (body.conv1, body.conv2)
            ]
        else:
            scale = config.d_model**0.5 if config.scale_embedding and not is_whisper else 1
            reader.tokens = array(body.embed_tokens.weight) * scale
        return len(reader.positions)

    head = linear(model.get_output_embeddings())
    if not is_whisper and model.final_logits_bias.any():
        head.bias = array(model.final_logits_bias[0])
    crosses = [layer.encoder_attn for layer in decoder.layers]
    shapes = {
        "decoder": shape([layer.self_attn for layer in decoder.layers]),
        "cross": shape(crosses),
        "encoder": shape([layer.self_attn for layer in encoder.layers]),
    }
    reader = stack(encoder, linear(*[part for a in crosses for part in (a.k_proj, a.v_proj)]))
    writer = stack(decoder, head)
    limits: dict[str, Any] = {"max_positions": embed(writer, decoder)}
    source_positions = embed(reader, encoder)
    if is_whisper:
        limits["features"] = [config.num_mel_bins, 2 * source_positions]
    else:
        limits |= {
            "max_source": source_positions,
            "source_vocab_size": len(encoder.embed_tokens.weight),
        }
    return Blueprint(manifest(model, shapes, **limits), writer, reader)


class _Family(NamedTuple):
    loader: Any
    read: Callable[[Any], Blueprint]


_FAMILIES = {
    **dict.fromkeys(
        ["llama", "mistral", "qwen2", "qwen3"], _Family(hf.AutoModelForCausalLM, _llama)
    ),
    "gpt2": _Family(hf.AutoModelForCausalLM, _gpt2),
    "t5": _Family(hf.AutoModelForSeq2SeqLM, _t5),
    **dict.fromkeys(["bart", "marian"], _Family(hf.AutoModelForSeq2SeqLM, _bart)),
    "whisper": _Family(hf.AutoModelForSpeechSeq2Seq, _bart),
}


def load_checkpoint(name: str) -> Any:
    """Return the model in float32, if it is of a known family and has all its weights."""
    if Path(name, MANIFEST).exists():
        raise ValueError(f"{name} is an export already; give the checkpoint that it came from")
    try:
        config = hf.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except OSError as error:
        if Path(name).is_dir():
            raise
        raise OSError(f"there is no folder {name}, and the hub gave no model: {error}") from error
    if config.model_type not in _FAMILIES:
        raise ValueError(
            f"sbs_fast cannot export the architecture {config.model_type!r}; it exports "
            + ", ".join(_FAMILIES)
        )
    if quantization := getattr(config, "quantization_config", None):
        raise refusal("quantization_config", dict(quantization).get("quant_method"))
    if getattr(config, "is_causal", True) is False:
        raise refusal("is_causal", False)
    model, report = _FAMILIES[config.model_type].loader.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{name} cannot generate: it has no weights for {', '.join(missing[:3])}")
    return model


def read_blueprint(model: Any) -> Blueprint:
    return _FAMILIES[model.config.model_type].read(model)
