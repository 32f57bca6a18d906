"""Runs transformers' stopping criteria as a search's stop function."""

from functools import partial
from typing import Any

import numpy as np
import torch
import transformers as hf
from torch import Tensor

from ...._base._arrays import Bools, Ints
from ...._base._step_rows import rows_by_input
from ._row_state import as_it_is_now, call_checked
from ._step_scores import StepScores

_WIDEST = 256  # since each row of a grid holds a copy of its prompt


class Criteria:
    """Criteria expect as many consecutive rows for each input, so they are shown such a grid.

    Spare cells repeat a candidate, and an input with none is padded as `generate` pads it.
    A criterion may count its calls, so a step's further calls go to copies of it as it was before
    the first.
    """

    def __init__(
        self,
        criteria: list[Any],
        prompts: Tensor,
        width: int,
        pad: int,
        step_scores: StepScores | None,
    ) -> None:
        self._criteria = criteria
        self._before_step: list[Any] = []
        self._is_asked = False  # in this step
        self._prompts = prompts
        self._width = width
        self._pad = pad
        self._step_scores = step_scores
        self._shown = np.empty((len(prompts), 0), np.int64)  # last, for each input
        self.stop_tokens = np.full(len(prompts), -1)  # at which each stopped in the latest step

    def __call__(self, tokens: Ints, input_indices: Ints) -> Bools:
        if missing := tokens.shape[1] - self._shown.shape[1]:
            self._shown = np.pad(self._shown, [(0, 0), (0, missing)], constant_values=self._pad)
            self.stop_tokens.fill(-1)
            self._is_asked = False
        most = np.bincount(input_indices).max()
        grid, columns = rows_by_input(input_indices, len(self._prompts), max(most, self._width))
        parts = np.array_split(grid, -(-grid.shape[1] // max(_WIDEST, self._width)), axis=1)
        answers = np.hstack([self._ask(part, tokens, input_indices) for part in parts])
        stops: Bools = answers[input_indices, columns]
        self._shown[input_indices] = tokens
        self.stop_tokens[input_indices[stops]] = tokens[stops, -1]
        return stops

    def _ask(self, grid: Ints, tokens: Ints, input_indices: Ints) -> Bools:
        rows, width = grid.ravel(), grid.shape[1]
        cells = np.where(rows[:, None] < 0, self._shown.repeat(width, axis=0), tokens[rows])
        prompts = self._prompts.repeat_interleave(width, dim=0)
        input_ids = torch.cat([prompts, torch.from_numpy(cells).to(prompts.device)], dim=1)
        scores = self._step_scores and self._step_scores.scores_of(
            tokens[rows], input_indices[rows]
        )
        checked = [partial(call_checked, each, width=width) for each in self._to_call()]
        answers: Bools = hf.StoppingCriteriaList(checked)(input_ids, scores).cpu().numpy()
        return answers.reshape(grid.shape)

    def _to_call(self) -> list[Any]:
        if self._is_asked:
            return list(map(as_it_is_now, self._before_step))
        self._is_asked = True
        # With one row for each input, a step asks once.
        copies = map(as_it_is_now, self._criteria) if self._width > 1 else self._criteria
        self._before_step = list(copies)
        return self._criteria
