"""The logits and scores that `generate` returns for each step."""

import numpy as np
import torch
from torch import Tensor

from .... import _core
from ...._base._arrays import Ints
from ...._search._step import Beams


class StepScores:
    """Each step's logits and scores by cell, and the cells that each prefix went through."""

    def __init__(self, keeps_logits: bool, keeps_scores: bool) -> None:
        self.logits: list[Tensor] | None = [] if keeps_logits else None
        self.scores: list[Tensor] | None = [] if keeps_scores else None
        self._steps: list[tuple[Ints, Ints]] = []  # the prefixes' keys in order, and their cells

    def record(self, beams: Beams, cells: Ints, logits: Tensor, scores: Tensor) -> None:
        keys = beams.ids + beams.input_indices
        order = keys.argsort()
        self._steps.append((keys[order], cells[order]))
        for kept, values in (self.logits, logits), (self.scores, scores):
            if kept is not None:
                kept.append(values)

    def scores_of(self, tokens: Ints, input_indices: Ints) -> tuple[Tensor, ...] | None:
        """Return for each step the scores that these candidates' tokens were chosen from."""
        if self.scores is None:
            return None
        starts = np.arange(len(tokens) + 1) * tokens.shape[1]
        prefix_ids = _core.prefix_ids(tokens.astype(np.int32).ravel(), starts)
        return along(self.scores, self.paths(input_indices, prefix_ids, tokens))

    def paths(self, input_indices: Ints, prefix_ids: Ints, tokens: Ints) -> Tensor:
        """Return the cell that each token was chosen from, with -1 where `tokens` has it."""
        paths = np.full(tokens.shape, -1)
        for depth, (keys, cells) in enumerate(self._steps[: tokens.shape[1]]):
            rows = tokens[:, depth] >= 0
            places = keys.searchsorted(prefix_ids[rows, depth] + input_indices[rows])
            paths[rows, depth] = cells[places]
        return torch.from_numpy(paths)


def along(steps: list[Tensor], paths: Tensor) -> tuple[Tensor, ...]:
    """Return for each step one row for each path; zeros once the path has ended."""
    return tuple(
        values[cells].masked_fill_((cells < 0)[:, None].to(values.device), 0.0)
        for values, cells in zip(steps, paths.T, strict=False)
    )
