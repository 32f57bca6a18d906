"""The charts of the README and the manual."""

from pathlib import Path

import numpy as np

from .timing import Row


def draw(rows: list[Row], path: Path) -> None:
    """Draw a bar for each row that was timed against fast NumPy."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if "fast NumPy" in row.speedups]
    speedups = [row.speedups["fast NumPy"] for row in rows]
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = ["#1f6fb2" if speedup >= 1 else "#b2182b" for speedup in speedups]
    bars = axes.barh([row.label for row in rows], speedups, color=colors)
    axes.bar_label(bars, [f"{speedup:.{int(speedup < 10)}f}x" for speedup in speedups], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("times as fast as the fastest NumPy version, on one thread")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def draw_heat_maps(tables: dict[str, dict[str, list[float]]], sizes: list[int], path: Path) -> None:
    """Draw each function's ratios, which are by label and then by V. Red is slower than NumPy."""
    from matplotlib.colors import TwoSlopeNorm
    from matplotlib.figure import Figure

    names = list(tables)
    pairs = [names[first : first + 2] for first in range(0, len(names), 2)]
    heights = [max(len(tables[name]) for name in pair) + 1 for pair in pairs]
    figure = Figure(figsize=(11, 1 + 0.3 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(pairs), 2, height_ratios=heights, squeeze=False)
    for axes, (name, table) in zip(grid.flat, tables.items(), strict=False):
        ratios = np.array(list(table.values()))
        axes.imshow(np.log2(ratios), cmap="RdBu", norm=TwoSlopeNorm(0, -2, 7), aspect="auto")
        for row, column in np.argwhere(~np.isnan(ratios)):
            ratio = ratios[row, column]
            color = "white" if ratio > 20 else "black"
            axes.text(
                column, row, f"{ratio:.{int(ratio < 10)}f}", ha="center", va="center", color=color
            )
        axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes], fontsize="small")
        axes.set_yticks(range(len(table)), list(table))
        axes.set(title=name, xlabel="V")
    figure.suptitle("Times as fast as NumPy on one thread: the worse of flat and peaked rows")
    figure.savefig(path, dpi=90)
