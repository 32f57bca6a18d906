"""The live rows of a step, as the core describes them, and laid out by input."""

import numpy as np

from ._arrays import Ints

# Rows of the array that the core describes a step with. The last is never handed out, so that
# `moves` stays right if the callback changes `parents`.
LAST, INPUTS, PARENTS, PRIVATE_PARENTS = range(4)


def rows_by_input(input_indices: Ints, inputs: int, width: int | None = None) -> tuple[Ints, Ints]:
    """Lay rows out in a grid with one line for each input.

    Returns:
        The row in each cell, shape (inputs, width), and each row's column. A spare cell repeats
        its line's first row, or is -1 if the input has no row.
    """
    order = np.argsort(input_indices, kind="stable")
    counts = np.bincount(input_indices, minlength=inputs)
    firsts = np.cumsum(counts) - counts
    columns = np.empty_like(order)
    columns[order] = np.arange(len(order)) - firsts[input_indices[order]]
    first_rows = np.where(counts > 0, order.take(firsts, mode="clip"), -1)
    grid = np.repeat(first_rows[:, None], width or counts.max(), axis=1)
    grid[input_indices, columns] = np.arange(len(order))
    return grid, columns
