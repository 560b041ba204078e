"""Every figure of the pages, in one style, as inline SVG."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rarekin.core.arrays import Floats, Integers
from rarekin.core.formatting import shortened
from rarekin.scoring.amounts import HeldOutAmounts, lorenz_curve
from rarekin.workflow.evaluations import ClassEvaluation, RegressionErrors

P = ParamSpec("P")

# The same colours as in page.css. Orange against blue stays apart for colour-blind readers.
INK, MUTED, LINE = "#1c2530", "#5d6b7a", "#dde3ea"
RARE, COMMON = "#d1541d", "#2b6cb0"
PALETTE = [COMMON, RARE, "#2f855a", "#805ad5", "#b7791f", "#0e8a9a", "#b83280", "#718096"]

MAX_POINTS, MAPPED_POINTS_PER_CLASS = 600, 150
_SIZE = (4.9, 3.5)

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": LINE,
    "axes.grid": True,
    "axes.labelcolor": MUTED,
    "axes.prop_cycle": f"cycler(color={PALETTE})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "grid.color": LINE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays text, and the browser finds a font for any script.
    "svg.hashsalt": "rarekin",  # The same figure gives the same bytes.
    "text.color": INK,
    "text.parse_math": False,  # A `$` in a user's label is a dollar sign.
    "text.usetex": False,
    "xtick.color": LINE,
    "xtick.labelcolor": MUTED,
    "ytick.color": LINE,
    "ytick.labelcolor": MUTED,
}


def inline_svg(draw: Callable[P, Figure]) -> Callable[P, Markup]:
    """Run a function that builds a `Figure` in the shared style, and give the `<svg>` element instead."""

    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> Markup:
        svg = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing from")
            no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            draw(*args, **kwargs).savefig(svg, format="svg", transparent=True, metadata=no_metadata)
        return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])

    return drawn


@inline_svg
def precision_recall_plot(report: ClassEvaluation, code: int) -> Figure:
    recall, precision = report.precision_recall(code)
    # The start of the curve moves most, so it keeps the most points.
    drawn = np.unique(np.geomspace(1, len(recall), MAX_POINTS).round().astype(int) - 1)
    recall, precision = np.append(0, recall[drawn]), np.append(precision[0], precision[drawn])
    figure, axes = _percent_axes("Recall: share that is caught", "Precision: share of flags that are right")
    axes.fill_between(recall, precision, step="pre", color=COMMON, alpha=0.08, linewidth=0)
    axes.step(recall, precision, where="pre", color=COMMON, linewidth=2, label="the model")
    axes.axhline(precision[-1], color=MUTED, linestyle=":", label="flagging at random")
    axes.set_ylim(_up_to(precision.max()))
    counts = report.confusion(code)
    axes.plot(counts.recall, counts.precision, "o", color=RARE, markersize=9, label="as it is set now")
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1.2, handlelength=1.4)
    return figure


@inline_svg
def calibration_plot(report: ClassEvaluation, code: int) -> Figure:
    predicted, observed, low, high = report.calibration(code)
    label = shortened(report.labels[code], 16)
    figure, axes = _percent_axes("Probability that the model gave", f"Share that really was {label}")
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":", label="perfectly honest")
    axes.vlines(predicted, low, high, color=COMMON, alpha=0.35, linewidth=3)
    axes.plot(predicted, observed, "o-", color=COMMON, linewidth=1.5, label="the model")
    limits = _up_to(max(predicted.max(), high.max()))
    axes.set(xlim=limits, ylim=limits)
    figure.legend(loc="outside upper center", ncols=2, reverse=True, handlelength=1.4)
    return figure


@inline_svg
def prediction_error_plot(errors: RegressionErrors) -> Figure:
    figure = Figure(figsize=_SIZE)
    axes = figure.add_subplot(xlabel="Predicted", ylabel=f"True {shortened(errors.target)}")
    step = -(-len(errors.truth) // MAX_POINTS)
    axes.scatter(errors.predicted[::step], errors.truth[::step], s=14, color=COMMON, alpha=0.5, linewidths=0)
    axes.axline((float(errors.truth.mean()),) * 2, slope=1, color=MUTED, linestyle=":")
    return figure


@inline_svg
def lorenz_plot(scores: HeldOutAmounts) -> Figure:
    figure, axes = _percent_axes("Share of the rows, highest prediction first", "Share of the total amount")
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":", label="at random")
    for ranking, colour, label in (
        (scores.amounts, LINE, "with hindsight"),
        (scores.predicted, COMMON, "the model"),
    ):
        rows, amounts = (1 - each[::-1] for each in lorenz_curve(scores.amounts, ranking, scores.weights))
        drawn = np.unique(np.geomspace(1, len(rows), MAX_POINTS).round().astype(int) - 1)
        axes.plot(rows[drawn], amounts[drawn], color=colour, linewidth=2, label=label)
    figure.legend(loc="outside upper center", ncols=3, reverse=True, handlelength=1.4)
    return figure


def _up_to(largest: float) -> tuple[float, float]:
    """An axis of shares. With a very rare class they are all small, and it ends early."""
    end = next((end for end in (0.01, 0.02, 0.05, 0.1, 0.25, 0.5) if largest <= end), 1.0)
    return -0.02 * end, 1.04 * end


def _percent_axes(xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_SIZE)
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, xlim=_up_to(1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


@inline_svg
def mapping_plot(mapping: Any, codes: Integers, labels: Sequence[str], positive: int) -> Figure:
    """Draw `DNNClassifier.mapping`. `codes` and `positive` index `labels`."""
    rows, query, neighbourhood = mapping
    rows, query = _three_axes(rows), _three_axes(np.atleast_2d(query))
    names = (
        shortened(labels[positive]),
        shortened(labels[1 - positive]) if len(labels) == 2 else "other classes",
    )
    is_positive = np.asarray(codes) == positive
    voting = np.asarray(neighbourhood)[:MAPPED_POINTS_PER_CLASS]

    figure = Figure(figsize=(7.6, 4.6))
    axes: Any = figure.add_subplot(projection="3d", computed_zorder=False)
    marks = []
    for side, colour in ((is_positive, RARE), (~is_positive, COMMON)):
        members = np.flatnonzero(side)
        drawn = np.union1d(members[:: -(-len(members) // MAPPED_POINTS_PER_CLASS) or 1], voting[side[voting]])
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
    for text, label in zip(legend.get_texts(), [*names, "the rows that vote", "the row itself"], strict=True):
        text.set_text(label)
    return figure


def _three_axes(points: Floats) -> Floats:
    """The positive class's density, the greatest of the others, and the distance."""
    return np.column_stack([points[:, 0], points[:, 1:-1].max(axis=1), points[:, -1]])


@inline_svg
def box_plots(methods: Sequence[str], panels: Mapping[str, Sequence[Floats]]) -> Figure:
    """A panel for each score, and in it a box for each method's values."""
    figure = Figure(figsize=(10.4, 0.9 + 0.36 * len(methods)))
    all_axes = figure.subplots(1, len(panels), sharey=True, gridspec_kw={"wspace": 0.08})
    positions = range(len(methods))
    for axes, (score, samples) in zip(all_axes, panels.items(), strict=True):
        axes.boxplot(
            [100 * values for values in samples],
            positions=positions,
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
        axes.set_yticks(positions, [shortened(method, 32) for method in methods])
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

    for position, method in enumerate(order.tolist()):
        left = position < n_left
        x, y = (1 - margin, first_label + position) if left else (k + margin, first_label + k - 1 - position)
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
