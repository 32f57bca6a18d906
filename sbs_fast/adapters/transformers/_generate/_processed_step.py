"""Runs transformers' logits processors inside a step callback."""

from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import Tensor

from ...._base._arrays import Bools, Ints
from ...._base._step_rows import rows_by_input
from ...._search._step import Beams, StepFunction
from ._criteria import Criteria
from ._row_state import call_checked
from ._step_scores import StepScores


class ProcessedStep:
    """Wraps a step callback in processors.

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
        criteria: Criteria | None,
        eos: list[int],
        pad: int,
        takes_log_softmax: bool,
        temperature: float,
        step_scores: StepScores | None,
    ) -> None:
        """The scores are returned with `temperature` undone, for the search to apply again.

        A cold one would otherwise push them down among the masks.
        """
        self._step = step
        self._prompts = input_ids
        self._width = width
        self._processors = processors
        self._criteria = criteria
        self._eos, self._pad = np.array(eos, np.int64), pad
        self._takes_log_softmax = takes_log_softmax
        self._temperature = temperature
        self._step_scores = step_scores
        self._tokens = np.empty((len(input_ids) * width, 0), np.int64)  # by cell
        self._endings = np.full(len(self._tokens), pad)  # what follows if the cell's input ends

    def __call__(self, beams: Beams) -> Tensor:
        grid, columns = rows_by_input(beams.input_indices, len(self._prompts), self._width)
        rows, cells = grid.ravel(), beams.input_indices * self._width + columns
        input_ids, is_over = self._input_ids(beams, rows), rows < 0
        raw: Tensor = self._step(beams)[rows].to(input_ids.device, torch.float32)
        if self._takes_log_softmax:
            scores = raw.log_softmax(-1)
        else:  # a processor may write into its argument
            scores = raw.clone() if self._step_scores else raw
        for processor in self._processors:
            scores = self._call(_sparing(processor, input_ids, is_over), input_ids, scores)
        if self._step_scores:
            self._step_scores.record(beams, cells, raw, scores)
        self._endings = np.where(is_over, self._pad, self._likeliest_ends(scores))
        logits = scores[cells].cpu()  # some devices have no float64
        return logits if self._temperature == 1 else logits.double().mul_(self._temperature)

    def _call(self, function: Any, input_ids: Tensor, scores: Any) -> Any:
        if self._tokens.shape[1]:
            return call_checked(function, input_ids, scores, self._width)
        return function(input_ids, scores)

    def _likeliest_ends(self, scores: Tensor) -> Ints | int:
        """The search does not say which end token it took, but this one was at least allowed."""
        eos = self._eos
        if len(eos) == 0:
            return self._pad
        ends: Ints = eos[scores[:, eos].argmax(1).cpu().numpy()]
        return ends

    def _input_ids(self, beams: Beams, rows: Ints) -> Any:
        if beams.depth:
            endings = self._endings
            if self._criteria:
                stops = self._criteria.stop_tokens.repeat(self._width)
                endings = np.where(stops < 0, endings, stops)
            ended = np.column_stack([self._tokens, endings])
            self._tokens = np.where(rows[:, None] < 0, ended, beams.tokens[rows])
        prompts = self._prompts.repeat_interleave(self._width, dim=0)
        return torch.cat([prompts, torch.from_numpy(self._tokens).to(prompts.device)], dim=1)


def _sparing(processor: Any, input_ids: Tensor, is_over: Bools) -> Any:
    """Keep a `prefix_allowed_tokens_fn` from being asked what follows a sequence's end."""
    if type(processor) is not hf.PrefixConstrainedLogitsProcessor or not is_over.any():
        return processor
    function, width = processor._prefix_allowed_tokens_fn, processor._num_beams
    over = {(cell // width, *input_ids[cell].tolist()) for cell in np.flatnonzero(is_over)}

    def allowed(index: int, tokens: Tensor) -> Any:
        return [0] if (index, *tokens.tolist()) in over else function(index, tokens)

    return hf.PrefixConstrainedLogitsProcessor(allowed, width)
