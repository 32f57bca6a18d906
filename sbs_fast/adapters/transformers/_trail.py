"""The logits and scores that `generate` returns for each step."""

import numpy as np
import torch
from torch import Tensor

from ..._arrays import Ints
from ..._beams import Beams


class Trail:
    """Each step's logits and scores by cell, and the cells that each prefix went through."""

    def __init__(self, keeps_logits: bool, keeps_scores: bool) -> None:
        self.logits: list[Tensor] | None = [] if keeps_logits else None
        self.scores: list[Tensor] | None = [] if keeps_scores else None
        self._steps: list[tuple[Ints, Ints]] = []  # the prefixes' keys in order, and their cells
        self._paths = np.empty((0, 0), np.int64)  # of the latest step's rows

    def record(self, beams: Beams, cells: Ints, logits: Tensor, scores: Tensor) -> None:
        keys = beams.ids + beams.input_indices
        order = keys.argsort()
        self._steps.append((keys[order], cells[order]))
        self._paths = (
            np.column_stack([self._paths[beams.parents], cells]) if beams.depth else cells[:, None]
        )
        for kept, values in (self.logits, logits), (self.scores, scores):
            if kept is not None:
                kept.append(values)

    def paths_to(self, beams: Beams) -> Tensor:
        """Return the cell that each token of the next step's rows was chosen from."""
        return torch.from_numpy(self._paths[beams.parents])

    def paths(self, input_indices: Ints, prefix_ids: Ints, tokens: Ints) -> Tensor:
        """Return the same for results, with -1 where `tokens` has it."""
        paths = np.full(tokens.shape, -1)
        for depth, (keys, cells) in enumerate(self._steps[: tokens.shape[1]]):
            rows = tokens[:, depth] >= 0
            places = keys.searchsorted(prefix_ids[rows, depth] + input_indices[rows])
            paths[rows, depth] = cells[places]
        return torch.from_numpy(paths)


def along(steps: list[Tensor], paths: Tensor) -> tuple[Tensor, ...]:
    """Return for each step one row for each path; zeros once the path has ended."""
    return tuple(
        values[cells].masked_fill_((cells < 0)[:, None], 0.0)
        for values, cells in zip(steps, paths.T, strict=False)
    )
