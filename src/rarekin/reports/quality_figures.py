"""The figures that show how good a model is."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rarekin.reports.figures import COMMON, MUTED, RARE, inline_svg, shortened
from rarekin.workflow.assessment import Assessment, Misses

MOST_POINTS = 600
_SIZE = (4.9, 3.5)


@inline_svg
def precision_recall_plot(assessment: Assessment, code: int) -> Figure:
    recall, precision = assessment.precision_recall(code)
    # The start of the curve moves most, so it keeps the most points.
    drawn = np.unique(np.geomspace(1, len(recall), MOST_POINTS).round().astype(int) - 1)
    recall, precision = np.append(0, recall[drawn]), np.append(precision[0], precision[drawn])
    figure, axes = _shares("Recall: share that is caught", "Precision: share of flags that are right")
    axes.fill_between(recall, precision, step="pre", color=COMMON, alpha=0.08, linewidth=0)
    axes.step(recall, precision, where="pre", color=COMMON, linewidth=2, label="the model")
    axes.axhline(precision[-1], color=MUTED, linestyle=":", label="flagging at random")
    axes.set_ylim(_up_to(precision.max()))
    outcome = assessment.outcome(code)
    axes.plot(outcome.recall, outcome.precision, "o", color=RARE, markersize=9, label="as it is set now")
    figure.legend(loc="outside upper center", ncols=3, columnspacing=1.2, handlelength=1.4)
    return figure


@inline_svg
def calibration_plot(assessment: Assessment, code: int) -> Figure:
    predicted, observed, low, high = assessment.calibration(code)
    label = shortened(assessment.labels[code], 16)
    figure, axes = _shares("Probability that the model gave", f"Share that really was {label}")
    axes.plot([0, 1], [0, 1], color=MUTED, linestyle=":", label="perfectly honest")
    axes.vlines(predicted, low, high, color=COMMON, alpha=0.35, linewidth=3)
    axes.plot(predicted, observed, "o-", color=COMMON, linewidth=1.5, label="the model")
    limits = _up_to(max(predicted.max(), high.max()))
    axes.set(xlim=limits, ylim=limits)
    figure.legend(loc="outside upper center", ncols=2, reverse=True, handlelength=1.4)
    return figure


@inline_svg
def misses_plot(misses: Misses) -> Figure:
    figure = Figure(figsize=_SIZE)
    axes = figure.add_subplot(xlabel="Predicted", ylabel=f"True {shortened(misses.target)}")
    step = -(-len(misses.truth) // MOST_POINTS)
    axes.scatter(misses.predicted[::step], misses.truth[::step], s=14, color=COMMON, alpha=0.5, linewidths=0)
    axes.axline((float(misses.truth.mean()),) * 2, slope=1, color=MUTED, linestyle=":")
    return figure


def _up_to(largest: float) -> tuple[float, float]:
    """An axis of shares. With a very rare class they are all small, and it ends early."""
    end = next((end for end in (0.01, 0.02, 0.05, 0.1, 0.25, 0.5) if largest <= end), 1.0)
    return -0.02 * end, 1.04 * end


def _shares(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=_SIZE)
    axes = figure.add_subplot(xlabel=across, ylabel=up, xlim=_up_to(1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes
