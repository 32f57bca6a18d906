"""Pictures of a search. Needs matplotlib, which the `plot` extra installs."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ._base._arrays import Floats, Ints
from ._results._single import Hypotheses, Samples, SearchTree

__all__ = ["tree"]

_RETURNED, _DROPPED = "#1f6fb2", "#b0b0b0"
_MAX_LABELS = 500  # more could not be read


def tree(
    result: Samples | Hypotheses | SearchTree,
    *,
    label: Callable[[int], str] = str,
    ax: Axes | None = None,
) -> Axes:
    """Draw the tree that a search explored, with the root on the left.

    A line is thicker the likelier its token. In a stochastic search each branch ends in its
    Gumbel, which a parent passes on to its best child.

    Args:
        result: That of a search run with `record_tree=True`, or its `tree`.
        label: Maps a token to its text.
        ax: Where to draw; a new pyplot figure by default.
    """
    explored = result.tree if isinstance(result, Samples | Hypotheses) else result
    if explored is None:
        raise ValueError("the result has no tree; run the search with record_tree=True")
    if not isinstance(explored, SearchTree):
        raise TypeError(f"result must be one input's result or tree, not {type(result).__name__}")
    depths, lanes = _layout(explored.parents)
    if ax is None:
        from matplotlib import pyplot

        size = np.clip([2.5 + 0.6 * depths.max(), 1.4 + 0.3 * lanes.max()], 2, 30)
        ax = pyplot.subplots(figsize=tuple(size), layout="constrained")[1]

    _draw_branches(ax, explored, depths, lanes)
    if len(explored) <= _MAX_LABELS:
        _draw_labels(ax, explored, depths, lanes, label)
    ax.set(
        xlim=(-0.3, depths.max() + 1.5), ylim=(lanes.max() + 0.7, -0.7), yticks=[], xlabel="depth"
    )
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)
    return ax


def _layout(parents: Ints) -> tuple[Ints, Ints]:
    """Give each node a depth and a lane. A first child stays in its parent's lane."""
    widths = np.zeros_like(parents)
    for node in range(len(parents) - 1, 0, -1):
        widths[node] = max(widths[node], 1)
        widths[parents[node]] += widths[node]
    depths, lanes, used = np.zeros((3, len(parents)), np.int64)
    for node, parent in enumerate(parents[1:], 1):
        depths[node] = depths[parent] + 1
        lanes[node] = lanes[parent] + used[parent]
        used[parent] += widths[node]
    return depths, lanes


def _draw_branches(ax: Axes, explored: SearchTree, depths: Ints, lanes: Ints) -> None:
    for survived, color, name in [(False, _DROPPED, "left out"), (True, _RETURNED, "returned")]:
        nodes = np.flatnonzero((explored.survived == survived) & (explored.parents >= 0))
        parents = explored.parents[nodes]
        corners = [(depths[parents], lanes[parents]), (depths[parents], lanes[nodes])]
        paths = np.array([*corners, (depths[nodes], lanes[nodes])]).transpose(2, 0, 1)
        probs: Floats = np.exp(explored.log_probs[nodes] - explored.log_probs[parents])
        ax.add_collection(LineCollection(list(paths), colors=color, linewidths=0.7 + 3 * probs))
        ax.plot([], [], color=color, linewidth=2, label=name)


def _draw_labels(
    ax: Axes, explored: SearchTree, depths: Ints, lanes: Ints, label: Callable[[int], str]
) -> None:
    is_tip = ~np.isin(np.arange(len(explored)), explored.parents)
    for node in range(1, len(explored)):
        color = _RETURNED if explored.survived[node] else _DROPPED
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": color}
        place, text = (depths[node], lanes[node]), label(int(explored.tokens[node]))
        ax.text(*place, text, ha="center", va="center", size=9, bbox=box, parse_math=False)
        if is_tip[node] and explored.gumbels is not None:
            ax.annotate(
                f"G = {explored.gumbels[node]:.2f}",
                place,
                (8 + 3 * len(text), 0),
                textcoords="offset points",
                va="center",
                size=8,
                color=_RETURNED if explored.survived[node] else "#707070",
            )
