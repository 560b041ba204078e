"""DNN's mapping plot: the training rows and one query, by class density and distance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from rarekin.reports.figures import COMMON, INK, RARE, inline_svg, shortened

POINTS_PER_SIDE = 150


@inline_svg
def mapping_plot(mapping: Any, codes: NDArray[np.int64], labels: Sequence[str], positive: int) -> Figure:
    """Draw `DNNClassifier.mapping`. `codes` and `positive` are places in `labels`."""
    rows, query, neighbourhood = mapping
    rows, query = _three_axes(rows), _three_axes(np.atleast_2d(query))
    names = (
        shortened(labels[positive]),
        shortened(labels[1 - positive]) if len(labels) == 2 else "other classes",
    )
    is_positive = np.asarray(codes) == positive
    voting = np.asarray(neighbourhood)[:POINTS_PER_SIDE]

    figure = Figure(figsize=(7.6, 4.6))
    axes: Any = figure.add_subplot(projection="3d", computed_zorder=False)
    marks = []
    for side, colour in ((is_positive, RARE), (~is_positive, COMMON)):
        members = np.flatnonzero(side)
        drawn = np.union1d(members[:: -(-len(members) // POINTS_PER_SIDE) or 1], voting[side[voting]])
        marks.append(
            axes.scatter(*rows[drawn].T, s=16, color=colour, alpha=0.55, linewidths=0, depthshade=False)
        )
    marks.append(axes.scatter(*rows[voting].T, s=60, facecolors="none", edgecolors=INK, depthshade=False))
    marks.append(axes.scatter(*query.T, s=150, marker="*", color=INK, depthshade=False))

    axes.set(xlabel=f"density of {names[0]}", ylabel=f"density of {names[1]}", zlabel="distance from the row")
    axes.set_box_aspect(None, zoom=0.88)
    axes.view_init(elev=20, azim=-52)
    axes.locator_params(nbins=4)
    for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
        axis.set_pane_color((0, 0, 0, 0.02))
    legend = figure.legend(marks, ["-"] * len(marks), loc="outside right center")
    # Set afterwards, because matplotlib hides a label that starts with an underscore.
    for text, words in zip(legend.get_texts(), [*names, "the rows that vote", "the row itself"], strict=True):
        text.set_text(words)
    return figure


def _three_axes(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The positive class's density, the greatest of the others, and the distance."""
    return np.column_stack([points[:, 0], points[:, 1:-1].max(axis=1), points[:, -1]])
