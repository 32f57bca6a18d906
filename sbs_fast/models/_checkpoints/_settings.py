"""A checkpoint's config, with a record of the settings that a reader has used."""

import dataclasses
from typing import Any

from .._blueprint import Activation

_ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_HARMLESS = {
    # The tensors show these.
    *["vocab_size", "decoder_vocab_size", "intermediate_size", "n_inner", "d_ff", "dtype"],
    *["encoder_ffn_dim", "decoder_ffn_dim", "num_mel_bins", "tie_word_embeddings"],
    *["hidden_size", "d_model"],
    # The config turns these into settings that are used.
    *["use_sliding_window", "max_window_layers", "no_rope_layer_interval", "feed_forward_proj"],
    *["original_max_position_embeddings", "is_encoder_decoder"],
    # These are for the search.
    *["bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "use_cache"],
    *["forced_eos_token_id", "suppress_tokens", "begin_suppress_tokens", "median_filter_width"],
    # These are for training.
    *["dropout", "dropout_rate", "attention_dropout", "activation_dropout", "attn_pdrop"],
    *["resid_pdrop", "embd_pdrop", "encoder_layerdrop", "decoder_layerdrop", "init_std"],
    *["initializer_range", "initializer_factor", "pretraining_tp", "apply_spec_augment"],
    *["mask_time_prob", "mask_time_length", "mask_time_min_masks"],
    *["mask_feature_prob", "mask_feature_length", "mask_feature_min_masks"],
    # These are for other heads than the one that generates.
    *["id2label", "label2id", "problem_type", "classifier_dropout", "classifier_proj_size"],
    *["use_weighted_layer_sum", "summary_type", "summary_use_proj", "summary_activation"],
    *["summary_proj_to_labels", "summary_first_dropout"],
    # These change how torch computes or returns the same numbers, or are records.
    *["reorder_and_upcast_attn", "chunk_size_feed_forward", "return_dict", "output_hidden_states"],
    *["architectures", "transformers_version"],
}


def refusal(setting: str, value: Any) -> ValueError:
    return ValueError(f"sbs_fast cannot load a model with {setting}={value!r}")


class Settings:
    """Its attributes are those of the config."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._declared = {field.name for field in dataclasses.fields(config)}
        self._used: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self._used.add(name)
        return getattr(self._config, name)

    def get(self, name: str, default: Any) -> Any:
        """A family whose class does not declare a setting ignores it, even if the file has it."""
        return getattr(self, name) if name in self._declared else default

    def activation(self, name: str) -> Activation:
        if (value := getattr(self, name)) not in _ACTIVATIONS:
            raise refusal(name, value)
        return _ACTIVATIONS[value]

    def refuse_the_rest(self) -> None:
        usual = type(self._config)()
        for name in sorted(self._declared - self._used - _HARMLESS):
            if (value := getattr(self._config, name)) != getattr(usual, name):
                raise refusal(name, value)


def refuse_undeclared(config: Any) -> None:
    """transformers heeds these settings in any family."""
    if quantization := getattr(config, "quantization_config", None):
        raise refusal("quantization_config", dict(quantization).get("quant_method"))
    if getattr(config, "is_causal", True) is False:
        raise refusal("is_causal", False)
    declared = {field.name for field in dataclasses.fields(config)}
    if "sliding_window" not in declared and (window := getattr(config, "sliding_window", None)):
        raise refusal("sliding_window", window)  # for its cache, though not for its mask
    if getattr(config, "is_heterogeneous", False):
        raise refusal("per_layer_config", config.to_dict().get("per_layer_config"))
