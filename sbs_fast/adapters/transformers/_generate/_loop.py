"""The decoding loop for `model.generate(custom_generate=...)`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import Tensor
from transformers.utils.generic import ModelOutput

from ...._base import _checks
from ...._base._seeds import Seeds
from ...._results._batches import SampleBatch
from ...._search._beam import beam_search, greedy_search
from ...._search._stochastic import stochastic_beam_search
from .._step._inputs import default_positions
from .._step._model import accepts
from .._step._model_step import ModelStep
from ._criteria import Criteria
from ._processed_step import ProcessedStep
from ._processors import applied_temperature, take_native_options, take_penalties
from ._refusals import check_config, check_counts, check_withheld_arguments
from ._row_state import refuse_known_stateful
from ._step_scores import StepScores, along


@dataclass
class GenerateOutput(ModelOutput):
    """What `generate` returns with `return_dict_in_generate=True`.

    Attributes:
        sequences: Prompts and continuations, padded on the right; an input's rows are adjacent.
        sequences_scores: The log-probability of each sample or greedy sequence, after the logits
            processors. For beam search, the score after the length penalty.
        scores: With `output_scores`, the processed logits of each step.
        logits: With `output_logits`, the raw logits of each step.
        beam_indices: For beam search, the row of `scores` and `logits` that each token came from.
            Otherwise their row i belongs to sequence i.
        input_indices: The input that each sequence belongs to.
        weights: When sampling, each sequence's importance weight. Distinct samples are not
            independent, so a vote or an average over an input's sequences needs these.
    """

    sequences: Tensor
    sequences_scores: Tensor | None = None
    scores: tuple[Tensor, ...] | None = None
    logits: tuple[Tensor, ...] | None = None
    beam_indices: Tensor | None = None
    input_indices: Tensor | None = None
    weights: Tensor | None = None


def generate(
    model: Any,
    input_ids: Tensor,
    logits_processor: hf.LogitsProcessorList,
    stopping_criteria: hf.StoppingCriteriaList,
    generation_config: Any,
    seed: Seeds = None,
    allow_fewer: bool = False,
    threads: int | None = None,
    mask_below: float | None = None,
    **model_kwargs: Any,
) -> Tensor | GenerateOutput:
    """Decode with sbs_fast; pass this function to `model.generate` as `custom_generate`.

    With `do_sample=True` it draws `num_return_sequences` distinct sequences for each input, an
    exact sample without replacement. Otherwise it runs beam search if `num_beams` is above 1, and
    greedy search if not. `model.generate` passes these keywords on:

    Args:
        seed: An int, a `numpy.random.Generator`, or one int for each input. By default it comes
            from torch's generator, so that `torch.manual_seed` makes the call repeatable.
        allow_fewer: If an input has fewer sequences than were asked for, return those that exist
            instead of raising `ValueError`. There are never filler rows, so with several inputs
            this needs `return_dict_in_generate=True`, whose `input_indices` tell the rows apart.
        threads: As in every search. It does not limit torch's threads.
        mask_below: As in every search.
    """
    config = generation_config
    width = max(config.num_beams, config.num_return_sequences)
    prompts = input_ids[::width]  # they arrive repeated
    is_beam_search = config.num_beams > 1 and not config.do_sample
    check_config(config)
    check_withheld_arguments(model)
    refuse_known_stateful(logits_processor, width)
    is_ambiguous = len(prompts) > 1 and not config.return_dict_in_generate
    if _checks.flag("allow_fewer", allow_fewer) and is_ambiguous:
        raise ValueError("allow_fewer with several inputs needs return_dict_in_generate=True")

    max_length, eos, criteria = _split_criteria(stopping_criteria, prompts.shape[1])
    pad = _pad_token(config, eos, is_beam_search)
    step_scores = None
    if config.return_dict_in_generate and (config.output_logits or config.output_scores):
        step_scores = StepScores(bool(config.output_logits), bool(config.output_scores))
    processors = list(logits_processor)
    options: dict[str, Any] = {"max_length": max_length, "batch": len(prompts)}
    options |= {"threads": threads, "mask_below": mask_below}
    step: Any = ModelStep(model, _model_inputs(model, prompts, model_kwargs, width), as_given=True)
    # transformers lets a config name end tokens that the model lacks, and a search does not.
    options["eos"] = [token for token in eos if token < step.vocab_size]
    if not (step_scores and config.output_scores):  # scores to report have to exist
        # Greedy search does not renormalise after min_length.
        if config.do_sample or is_beam_search:
            options |= take_native_options(
                processors, eos, prompts.shape[1], config.do_sample, step.has_coarse_logits
            )
        options["penalties"] = take_penalties(processors, prompts)
    stop = Criteria(criteria, prompts, width, max(pad or 0, 0), step_scores) if criteria else None
    options["stop"] = stop
    if processors or step_scores:
        if is_beam_search:
            options["normalize"] = False
        temperature = 1.0 if is_beam_search else applied_temperature(processors)
        options["temperature"] = options.get("temperature", 1.0) * temperature
        step = ProcessedStep(
            step,
            prompts,
            width=width,
            processors=processors,
            criteria=stop,
            eos=options["eos"],
            pad=max(pad or 0, 0),
            takes_log_softmax=is_beam_search,
            temperature=temperature,
            step_scores=step_scores,
        )

    results = _search(step, config, seed, options)
    check_counts(list(map(len, results)), config.num_return_sequences, allow_fewer)
    output = _output(
        results, config.num_return_sequences, prompts, pad, step_scores, is_beam_search
    )
    return output if config.return_dict_in_generate else output.sequences


def _search(step: Any, config: Any, seed: Seeds, options: dict[str, Any]) -> Any:
    if config.do_sample:
        seed = torch.default_generator if seed is None else seed
        return stochastic_beam_search(step, config.num_return_sequences, seed=seed, **options)
    if config.num_beams == 1:
        return greedy_search(step, **options)
    rule = {"length_penalty": config.length_penalty, "early_stopping": config.early_stopping}
    return beam_search(step, config.num_beams, **rule, **options)


def _split_criteria(criteria: Any, prompt_length: int) -> tuple[int, list[int], list[Any]]:
    """Return the length limit and end tokens, which the search applies, and the other criteria."""
    limits = [each.max_length for each in criteria if type(each) is hf.MaxLengthCriteria]
    ends = [each.eos_token_id for each in criteria if type(each) is hf.EosTokenCriteria]
    others = [
        each for each in criteria if type(each) not in (hf.MaxLengthCriteria, hf.EosTokenCriteria)
    ]
    eos = [token for tokens in ends for token in tokens.reshape(-1).tolist() if token >= 0]
    return max(min(limits) - prompt_length, 1), eos, others


def _pad_token(config: Any, eos: list[int], is_beam_search: bool) -> int | None:
    if is_beam_search and eos and config.pad_token_id == 0:
        return eos[0]  # as transformers' beam search does, which takes 0 for none
    if config.pad_token_id is not None:
        return int(config.pad_token_id)
    return eos[0] if eos else None


def _model_inputs(
    model: Any, prompts: Tensor, repeated: dict[str, Any], width: int
) -> dict[str, Any]:
    """Return the arguments of `model_step`, with one row for each input."""
    cache = repeated.pop("cache", None)
    if cache is not None and cache.get_seq_length() > 0:
        raise ValueError("sbs_fast cannot continue from a filled cache; pass the whole prompt")
    for name in "use_cache", "logits_to_keep", "output_attentions", "output_hidden_states":
        repeated.pop(name, None)
    repeated.pop("labels", None)  # transformers keeps them from the model too
    if model.config.is_encoder_decoder:
        encoder = model.get_encoder()
        for name in [name for name in repeated if accepts(encoder, name)]:
            if name != "attention_mask":
                del repeated[name]  # the encoder has already run
    if not any((repeated.get("mm_encoder_outputs") or {}).values()):
        repeated.pop("mm_encoder_outputs", None)
    if (positions := repeated.get("position_ids")) is not None:
        mask = repeated.get("attention_mask")
        mask = positions.new_ones(positions.shape[-1]) if mask is None else mask
        if (positions == default_positions(mask)).all():  # generate's own, not the caller's
            del repeated["position_ids"]

    def first_copy(value: Any) -> Any:
        if isinstance(value, ModelOutput):
            return type(value)(**{name: first_copy(field) for name, field in value.items()})
        return value[::width] if torch.is_tensor(value) else value

    name = "decoder_input_ids" if model.config.is_encoder_decoder else "input_ids"
    return {name: prompts} | {name: first_copy(value) for name, value in repeated.items()}


def _output(
    results: Any,
    wanted: int,
    prompts: Tensor,
    pad: int | None,
    step_scores: StepScores | None,
    is_beam_search: bool,
) -> GenerateOutput:
    owners, ranks = np.nonzero(np.arange(wanted) < results.counts[:, None])
    kept_tokens = owners, ranks, slice(results.lengths[owners, ranks].max(initial=0))
    tokens = results.tokens[kept_tokens]
    scores = (results.scores if is_beam_search else results.log_probs)[owners, ranks]

    extras: dict[str, Any] = {}
    if step_scores:
        paths = step_scores.paths(owners, results.prefix_ids[kept_tokens], tokens)
        for name, kept in ("scores", step_scores.scores), ("logits", step_scores.logits):
            if kept is not None:
                extras[name] = tuple(kept) if is_beam_search else along(kept, paths)
        extras["beam_indices"] = paths.to(prompts.device) if is_beam_search else None
    if pad is None and (tokens < 0).any():
        raise ValueError(
            "the sequences stopped at different lengths, and the model has no padding or end "
            "token to fill the rows with; pass pad_token_id"
        )
    if isinstance(results, SampleBatch):
        extras["weights"] = prompts.new_tensor(results.weights[owners, ranks], dtype=torch.float32)
    continuations = prompts.new_tensor(np.where(tokens < 0, pad or 0, tokens))
    return GenerateOutput(
        sequences=torch.cat([prompts[owners], continuations], dim=1),
        sequences_scores=prompts.new_tensor(scores, dtype=torch.float32),
        input_indices=prompts.new_tensor(owners, dtype=torch.long),
        **extras,
    )
