"""Runs transformers' logits processors and stopping criteria inside a step callback."""

import math
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import Tensor

from .._arrays import Ints
from .._beams import Beams, Step, StepFunction
from ._rows import rows_by_input

# These carry state from step to step by row, and a row does not keep its sequence in a search.
_STATEFUL = (
    hf.UnbatchedClassifierFreeGuidanceLogitsProcessor,
    hf.SynthIDTextWatermarkLogitsProcessor,
)


def check_processors(processors: list[Any]) -> None:
    for processor in processors:
        if isinstance(processor, _STATEFUL):
            raise ValueError(
                f"sbs_fast cannot honour {type(processor).__name__} (guidance_scale or "
                "watermarking_config): it keeps state by row, and a search moves its rows"
            )


def take_native_options(
    processors: list[Any], eos: list[int], prompt_length: int, samples: bool, logits_tie: bool
) -> dict[str, Any]:
    """Pop the last processors if the search does their work itself, and return its options.

    The search applies min_length, temperature, top_k, top_p and min_p in that order, without
    sorting or copying a row. Its top_p keeps all that tie at the cut, and transformers' does not.
    """

    def last(kind: type) -> Any:
        return processors[-1] if processors and type(processors[-1]) is kind else None

    options: dict[str, Any] = {}
    if samples:
        if last(hf.LogitNormalization):
            processors.pop()
        for name, kind in (
            ("min_p", hf.MinPLogitsWarper),
            ("top_p", hf.TopPLogitsWarper),
            ("top_k", hf.TopKLogitsWarper),
        ):
            cut = last(kind)
            if cut and cut.filter_value == -math.inf and cut.min_tokens_to_keep == 1:
                if name == "top_p" and (logits_tie or cut.top_p == 0):
                    break
                options[name] = getattr(processors.pop(), name)
        if last(hf.TemperatureLogitsWarper):
            options["temperature"] = processors.pop().temperature
    while floor := last(hf.MinNewTokensLengthLogitsProcessor) or last(hf.MinLengthLogitsProcessor):
        if set(floor.eos_token_id.reshape(-1).tolist()) != set(eos):
            break
        if isinstance(processors.pop(), hf.MinLengthLogitsProcessor):
            total = floor.min_length
        else:
            total = floor.prompt_length_to_skip + floor.min_new_tokens
        options["min_length"] = max(options.get("min_length", 0), total - prompt_length)
    return options


def applied_temperature(processors: list[Any]) -> float:
    kind = hf.TemperatureLogitsWarper
    return math.prod(each.temperature for each in processors if type(each) is kind)


class Trail:
    """Each step's logits and scores by cell, and the cells that each prefix went through."""

    def __init__(self, keeps_logits: bool, keeps_scores: bool) -> None:
        self.logits: list[Tensor] | None = [] if keeps_logits else None
        self.scores: list[Tensor] | None = [] if keeps_scores else None
        self._cells = np.empty(0, np.int64)  # of the latest step's rows
        # By depth: (the parent's cell, token) to a prefix's cell. Depth 0 has (input, -1).
        self._children: list[dict[tuple[int, int], int]] = []

    def record(self, beams: Beams, cells: Ints, logits: Tensor, scores: Tensor) -> None:
        if beams.depth:
            keys = zip(self._cells[beams.parents].tolist(), beams.last.tolist(), strict=True)
        else:
            keys = zip(range(len(beams)), [-1] * len(beams), strict=True)
        self._children.append(dict(zip(keys, cells.tolist(), strict=True)))
        self._cells = cells
        for kept, values in (self.logits, logits), (self.scores, scores):
            if kept is not None:
                kept.append(values)

    def paths(self, input_indices: Ints, sequences: Ints) -> Tensor:
        """Return the cell that each token was chosen from, or -1 where `sequences` has -1."""
        paths = np.full(sequences.shape, -1)
        for path, owner, sequence in zip(paths, input_indices.tolist(), sequences, strict=True):
            key = (owner, -1)
            for depth, token in enumerate(sequence[sequence >= 0].tolist()):
                path[depth] = cell = self._children[depth][key]
                key = (cell, token)
        return torch.from_numpy(paths)


def along(steps: list[Tensor], paths: Tensor) -> tuple[Tensor, ...]:
    """Return for each step one row for each path; zeros once the path has ended."""
    return tuple(
        values[cells].masked_fill_((cells < 0)[:, None], 0.0)
        for values, cells in zip(steps, paths.T, strict=False)
    )


class ProcessedStep:
    """Wraps a step callback in processors and criteria.

    They expect `width` consecutive rows for each input, so they are shown a grid of that shape.
    Spare cells repeat a live row, and an input that has ended is padded as `generate` pads it.
    """

    def __init__(
        self,
        step: StepFunction,
        input_ids: Tensor,
        *,
        width: int,
        processors: list[Any],
        criteria: list[Any],
        ending: list[int],
        takes_log_softmax: bool,
        temperature: float,
        trail: Trail | None,
    ) -> None:
        """`ending` is what follows an input's last live prefix; its last token repeats.

        The scores are returned with `temperature` undone, for the search to apply again. A cold
        one would otherwise push them down among the masks.
        """
        self._step = step
        self._prompts = input_ids
        self._width = width
        self._processors = hf.LogitsProcessorList(processors)
        self._criteria = hf.StoppingCriteriaList(criteria)
        self._ending = ending
        self._takes_log_softmax = takes_log_softmax
        self._temperature = temperature
        self._trail = trail
        self._tokens = np.empty((len(input_ids) * width, 0), np.int64)  # by cell
        self._steps_ended = np.zeros(len(self._tokens), np.int64)

    def __call__(self, beams: Beams) -> Step:
        grid, columns = rows_by_input(beams.input_indices, len(self._prompts), self._width)
        rows, cells = grid.ravel(), beams.input_indices * self._width + columns
        input_ids = self._input_ids(beams, rows)
        done = None
        if self._criteria and beams.depth:
            done = self._criteria(input_ids, self._earlier_scores(beams, rows)).cpu()[cells]
            if done.all():
                return Step(torch.zeros(len(beams), 1), done=done)

        logits = self._step(beams)
        if self._processors or self._trail or self._takes_log_softmax:
            raw = logits[rows].to(input_ids.device, torch.float32)
            if self._takes_log_softmax:
                scores = raw.log_softmax(-1)
            else:  # a processor may write into its argument
                scores = raw.clone() if self._trail else raw
            scores = self._processors(input_ids, scores)
            if self._trail:
                self._trail.record(beams, cells, raw, scores)
            logits = scores[cells].cpu()
            if self._temperature != 1:
                logits = logits.double().mul_(self._temperature)
        return Step(logits, done=done)

    def _input_ids(self, beams: Beams, rows: Ints) -> Any:
        if beams.depth:
            ending = np.take(self._ending, self._steps_ended, mode="clip")
            ended = np.column_stack([self._tokens, ending])
            self._tokens = np.where(rows[:, None] < 0, ended, beams.tokens[rows])
            self._steps_ended += rows < 0
        prompts = self._prompts.repeat_interleave(self._width, dim=0)
        return torch.cat([prompts, torch.from_numpy(self._tokens).to(prompts.device)], dim=1)

    def _earlier_scores(self, beams: Beams, rows: Ints) -> Any:
        if self._trail is None or self._trail.scores is None:
            return None
        return along(self._trail.scores, self._trail.paths(beams.input_indices, beams.tokens)[rows])
