"""The box plots and the critical-difference diagram of a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rarekin.reports.figures import COMMON, INK, MUTED, RARE, inline_svg, shortened

Floats = NDArray[np.float64]


@inline_svg
def box_plots(methods: Sequence[str], panels: Mapping[str, Sequence[Floats]]) -> Figure:
    """A panel for each score, and in it a box for each method's values."""
    figure = Figure(figsize=(10.4, 0.9 + 0.36 * len(methods)))
    all_axes = figure.subplots(1, len(panels), sharey=True, gridspec_kw={"wspace": 0.08})
    places = range(len(methods))
    for axes, (score, samples) in zip(all_axes, panels.items(), strict=True):
        axes.boxplot(
            [100 * values for values in samples],
            positions=places,
            orientation="horizontal",
            widths=0.55,
            patch_artist=True,
            boxprops={"facecolor": (COMMON, 0.15), "edgecolor": COMMON},
            whiskerprops={"color": COMMON},
            capprops={"color": COMMON},
            medianprops={"color": RARE, "linewidth": 2},
            flierprops={"markersize": 4, "markerfacecolor": COMMON, "markeredgewidth": 0},
        )
        axes.set_title(score, fontweight="bold", fontsize=11)
        axes.set_yticks(places, [shortened(method, 32) for method in methods])
        axes.set_ylim(len(methods) - 0.5, -0.5)
        axes.tick_params(axis="y", labelcolor=INK)
        axes.grid(axis="y", visible=False)
    return figure


@inline_svg
def critical_difference_diagram(methods: Sequence[str], ranks: Floats, difference: float) -> Figure:
    """Demšar's diagram: the methods along an axis of mean rank, with bars joining those that don't differ."""
    k, order = len(methods), np.argsort(ranks, kind="stable")
    bars, n_left = indistinguishable(ranks[order], difference), (k + 1) // 2
    first_label = 0.7 + 0.35 * len(bars)
    depth = first_label + n_left - 0.4
    figure = Figure(figsize=(8.6, 0.3 * (depth + 2.4)))
    axes = figure.add_subplot()
    axes.set_axis_off()
    end, margin = max(k, 1 + difference), 0.04 * (k - 1)
    axes.set(xlim=(1 - margin, end + margin), ylim=(depth, -2.4))

    axes.hlines(0, 1, k, color=MUTED, linewidth=1)
    axes.vlines(range(1, k + 1), 0, -0.2, color=MUTED, linewidth=1)
    for rank in range(1, k + 1):
        axes.text(rank, -0.3, str(rank), ha="center", va="bottom", color=MUTED)
    axes.plot([1, 1 + difference], [-1.4, -1.4], color=RARE, marker="|", linewidth=2)
    axes.text(1, -1.65, f"critical difference {difference:.2f}", va="bottom", color=RARE)

    for place, method in enumerate(order.tolist()):
        left = place < n_left
        x, y = (1 - margin, first_label + place) if left else (k + margin, first_label + k - 1 - place)
        axes.plot([ranks[method], ranks[method], x], [0, y, y], color=COMMON, linewidth=1)
        label = f"{shortened(methods[method], 32)} ({ranks[method]:.2f})"
        offset, side = ((-4, 0), "right") if left else ((4, 0), "left")
        axes.annotate(
            label, (x, y), offset, textcoords="offset points", annotation_clip=False, ha=side, va="center"
        )
    for level, (low, high) in enumerate(bars):
        axes.hlines(0.4 + 0.35 * level, low - margin / 5, high + margin / 5, color=INK, linewidth=3, zorder=3)
    return figure


def indistinguishable(sorted_ranks: Floats, difference: float) -> list[tuple[float, float]]:
    """The ends of each longest run of two or more ranks that spans less than the critical difference."""
    lasts = np.searchsorted(sorted_ranks, sorted_ranks + difference) - 1
    return [
        (float(sorted_ranks[first]), float(sorted_ranks[last]))
        for first, last in enumerate(lasts.tolist())
        if last > first and (first == 0 or last > lasts[first - 1])
    ]
