"""Settles a request's settings: the caller's, else the config's, else those of transformers."""

import math
import secrets
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ._options import CONSTRAINTS, SAMPLING, strings
from ._prompts import Input

Kind: TypeAlias = Literal["greedy", "beams", "sample"]

_DEFAULT_MAX_TOKENS = 512
_APPLIED = {
    *["do_sample", "num_beams", "num_return_sequences", "early_stopping", "length_penalty"],
    *["max_length", "max_new_tokens", "min_length", "min_new_tokens", "max_time", "stop_strings"],
    *["repetition_penalty", "no_repeat_ngram_size", "renormalize_logits", "sequence_bias"],
    *["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", *SAMPLING],
    *["eos_token_id", "decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id"],
}
_HARMLESS = {
    *["bos_token_id", "pad_token_id", "transformers_version", "remove_invalid_values"],
    # These change what torch returns besides the tokens, or how fast it finds them.
    *["output_attentions", "output_hidden_states", "output_scores", "output_logits", "use_cache"],
    *["return_dict_in_generate", "cache_implementation", "cache_config", "max_cache_len"],
    *["compile_config", "disable_compile", "low_memory", "prefill_chunk_size", "use_mtp"],
    *["num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"],
    *["assistant_lookbehind", "target_lookbehind", "prompt_lookup_num_tokens"],
    *["max_matching_ngram_size", "continuous_batching_config"],
}
# We cannot apply these, but these values turn them off.
_OFF = {"guidance_scale": 1, "encoder_repetition_penalty": 1, "num_beam_groups": 1, "typical_p": 1}
_ONLY_IN_SAMPLING = {"typical_p", "epsilon_cutoff", "eta_cutoff", "top_h"}


@dataclass(frozen=True)
class Settings:
    """How to search for one request. Lengths count the tokens after any forced first one.

    Attributes:
        search: Further keywords for this kind of search.
        penalties: Keywords for `Penalties`, but for the prompt and the bias.
        biases: What is added to the last token of each phrase, once the others have come.
        first_bans: Tokens that cannot come first.
        forced_ends: One of these must come at the limit, if there are any.
        renormalizes: Whether beam search shares out the probability of what is banned.
    """

    kind: Kind
    n: int
    beams: int
    distinct: str | Callable[[str], Hashable] | None
    seed: int
    eos: list[int]
    max_tokens: int
    min_tokens: int
    timeout: float | None
    stop: list[str]
    search: dict[str, Any]
    penalties: dict[str, Any]
    biases: dict[tuple[int, ...], float]
    first_bans: list[int]
    forced_ends: list[int]
    renormalizes: bool


def settle(
    given: Mapping[str, Any], config: Mapping[str, Any], prompt: Input, room: float
) -> Settings:
    """`room` is how many new tokens fit the model."""
    config = {key: value for key, value in config.items() if value is not None}
    kind = kind_of(given, config)
    _refuse_the_rest(config, kind, has_encoder=prompt.source is not None)
    # A constraint says what the text is, so the config may not ban any of it.
    rules = {} if given.keys() & CONSTRAINTS else config
    eos, forced_ends = listed(config.get("eos_token_id")), listed(rules.get("forced_eos_token_id"))
    most = given.get("max_tokens", _most_tokens(config, prompt, room))
    if most < 1 and "max_tokens" not in given:
        raise ValueError("the prompt has reached the config's max_length; pass max_tokens")
    if given.get("min_tokens", 0) > most:
        raise ValueError(f"min_tokens is {given['min_tokens']}, but the limit is {most} tokens")
    penalties = {
        "repetition": given.get("repetition_penalty", rules.get("repetition_penalty", 1.0)),
        "no_repeat_ngram": given.get("no_repeat_ngram", rules.get("no_repeat_ngram_size", 0)),
        "presence": given.get("presence_penalty", 0.0),
        "frequency": given.get("frequency_penalty", 0.0),
    }
    renormalizes = bool(config.get("renormalize_logits"))
    repeats = rules.get("repetition_penalty", 1) != 1 or rules.get("no_repeat_ngram_size")
    if kind == "beams" and renormalizes and repeats:
        raise _refusal("renormalize_logits", "True beside a penalty on repetition in beam search")
    search = {}
    if kind == "sample":
        search = {name: given.get(name, config.get(name)) for name in SAMPLING}
        search = {"top_k": 50} | {name: each for name, each in search.items() if each is not None}
    if kind == "beams":
        search = {
            "length_penalty": given.get("length_penalty", config.get("length_penalty", 1.0)),
            "early_stopping": config.get("early_stopping", False),
        }
    n = given.get("n", 1 if kind == "greedy" else config.get("num_return_sequences", 1))
    beams = given.get("beams", config.get("num_beams", 1))
    least = given.get("min_tokens", _new_tokens(rules, "min", prompt) or 0)
    return Settings(
        kind=kind,
        n=n,
        beams=beams,
        distinct=given["distinct"],
        seed=given.get("seed", secrets.randbits(63)),
        eos=eos,
        max_tokens=most,
        min_tokens=max(min(least, most - bool(forced_ends)), 0),
        timeout=given.get("timeout", config.get("max_time")),
        stop=given.get("stop", strings("stop_strings", rules.get("stop_strings", []))),
        search=search,
        penalties=penalties,
        biases=_biases(given, rules, eos),
        first_bans=listed(rules.get("begin_suppress_tokens")),
        forced_ends=forced_ends,
        renormalizes=renormalizes,
    )


def kind_of(given: Mapping[str, Any], config: Mapping[str, Any]) -> Kind:
    n, sampling = given.get("n", 1), [name for name in SAMPLING if name in given]
    if given.get("temperature") == 0:
        if n > 1:
            raise ValueError(f"temperature=0 is greedy search, which has one answer, but n is {n}")
        return "greedy"
    if "beams" in given:
        if sampling:
            raise ValueError(f"beams is a beam search, so it cannot have {sampling[0]}")
        if n > given["beams"]:
            raise ValueError(f"n is {n}, but {given['beams']} beams give no more choices than that")
        return "beams" if given["beams"] > 1 else "greedy"
    if sampling or n > 1:
        return "sample"
    has_beams = (config.get("num_beams") or 1) > 1
    if config.get("do_sample") and has_beams:
        raise _refusal("do_sample", "True beside num_beams")
    if config.get("do_sample") and config.get("temperature") != 0:
        return "sample"
    return "beams" if has_beams else "greedy"


def listed(tokens: Any) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def _refuse_the_rest(config: Mapping[str, Any], kind: Kind, has_encoder: bool) -> None:
    for key, value in config.items():
        is_applied = key in _APPLIED and (has_encoder or key != "forced_bos_token_id")
        is_idle = key in _ONLY_IN_SAMPLING and kind != "sample"
        is_off = value == _OFF[key] if key in _OFF else not value and "token_id" not in key
        if not (is_applied or is_idle or is_off or key in _HARMLESS or key.startswith("_")):
            raise _refusal(key, repr(value))


def _refusal(key: str, value: str) -> ValueError:
    return ValueError(
        f"sbs_fast cannot apply the generation config's {key}={value}; give TextModel a "
        "generation_config without it"
    )


def _new_tokens(config: Mapping[str, Any], end: str, prompt: Input) -> int | None:
    """transformers counts a forced first token as new, and the decoder's prompt in a length."""
    if (count := config.get(f"{end}_new_tokens")) is not None:
        return int(count) - len(prompt.forced)
    length = config.get(f"{end}_length")
    return None if length is None else int(length) - len(prompt.context) - len(prompt.forced)


def _most_tokens(config: Mapping[str, Any], prompt: Input, room: float) -> int:
    most = _new_tokens(config, "max", prompt)
    # If nothing fits the model, the engine says so.
    return int(min(_DEFAULT_MAX_TOKENS if most is None else most, max(room, 1)))


def _biases(
    given: Mapping[str, Any], rules: Mapping[str, Any], eos: list[int]
) -> dict[tuple[int, ...], float]:
    if not isinstance(own := given.get("logit_bias", {}), Mapping):
        raise TypeError(f"logit_bias must map tokens to amounts, not be a {type(own).__name__}")
    banned = [words for words in rules.get("bad_words_ids", []) if words[1:] or words[0] not in eos]
    banned += [[token] for token in rules.get("suppress_tokens", [])]
    biases = {tuple(words): amount for words, amount in rules.get("sequence_bias", [])}
    biases |= {tuple(words): -math.inf for words in banned}
    return biases | {(token,): amount for token, amount in own.items()}
