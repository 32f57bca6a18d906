"""Independent draws, made from a sample without replacement."""

from typing import Any

import numpy as np

from .. import _core
from .._base import _checks, _seeds
from .._base._arrays import Ints
from ._columns import Columns, sizes_from


def independent_draws(columns: Columns, n: Any, seed: Any, batch: int | None) -> Ints:
    """Return the (inputs, n) positions of the draws among each input's sequences."""
    n = _checks.round_size("n", n)
    columns.check_has_weights()

    def whose(index: Any) -> str:
        return "this sample" if batch is None else f"input {index}"

    if (has_dead_ends := sizes_from(columns.dead_end_starts) > 0).any():
        raise ValueError(
            f"{whose(has_dead_ends.argmax())} has dead ends, whose places among the draws are not "
            "kept; end such a prefix with an end token or done"
        )
    counts = columns.counts
    if (is_short := (counts < n) & ((columns.thresholds > -np.inf) | (counts == 0))).any():
        raise ValueError(
            f"{n:,} independent draws may all differ, but {whose(is_short.argmax())} has only "
            f"{counts[is_short.argmax()]:,} sequences; search with k of at least n"
        )
    _checks.check_memory(f"with_replacement({n:,})", 8 * n * len(counts))
    seeds = _seeds.per_input(seed, batch)
    return _core.with_replacement(columns.starts, columns.log_probs, seeds, n).reshape(
        len(counts), n
    )
