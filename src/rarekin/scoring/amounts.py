"""Scores of predicted amounts, the Lorenz curve, and the quality that held-out rows foretell."""

from dataclasses import dataclass
from typing import Any, Self, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from rarekin.core.arrays import Floats, Integers, check_weights
from rarekin.core.errors import RarekinError
from rarekin.core.state import SavedState
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.out_of_fold import Basis, Estimate

# In the deviance, a prediction counts as at least this share of the mean. At 0 it would be infinite.
_LEAST_PREDICTION = 1e-3
# Amounts of both signs have no useful total if it is under this share of the total of their sizes.
_CANCELLED = 0.2
_TAIL = 0.05
# The number of bootstrap draws, at least and at most, and the work that they may take in all.
_DRAWS, _CELLS_DRAWN = (50, 400), 10_000_000


def amount_scores(y: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None) -> dict[str, float]:
    """Score predicted amounts against the true ones.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
    weights : array-like of shape (n_samples,), default=None

    Returns
    -------
    dict of str to float
        The five scores of `AmountQuality`. One that is undefined, as the Gini of equal amounts is, is NaN.
    """
    y, predicted, weights = _checked(y, predicted, weights)
    return _AmountMetrics(y, predicted, weights).scores(weights)


def lorenz_curve(
    y: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """The share of the total amount in the rows with the lowest predictions.

    Parameters
    ----------
    y, predicted : array-like of shape (n_samples,)
        Amounts whose total is negative, or mostly cancels, are measured from the lowest of them.
    weights : array-like of shape (n_samples,), default=None

    Returns
    -------
    row_shares, amount_shares : ndarray of shape (n_distinct_predictions + 1,)
        Both run from 0 to 1. If there is no amount to share, the curve is the diagonal.
    """
    y, predicted, weights = _checked(y, predicted, weights)
    if weights @ y < _CANCELLED * (weights @ np.abs(y)):
        y = y - y.min()
    curve = ThresholdCurve(-predicted)
    rows, amounts = (np.r_[0, curve.cumulative(own)] for own in (weights, weights * (y if y.any() else 1)))
    return rows / rows[-1], amounts / amounts[-1]


@dataclass(frozen=True)
class AmountQuality:
    """Held-out scores of expected amounts, each with a 90% interval.

    Attributes
    ----------
    gini : Estimate
        The normalised Gini coefficient: 1 for the true order of the amounts, and 0 for a random one.
    deviance_explained : Estimate
        The share of the Tweedie deviance, of power 1.5, that the predictions remove. If any amount is
        negative, the deviance is the squared error, and this equals `r2`.
    total_ratio : Estimate
        The predicted total over the true one. NaN where amounts of both signs mostly cancel.
    r2 : Estimate
        The share of the squared error that the predictions remove.
    mae : Estimate
        The mean absolute error, in the target's unit.
    basis : {"rows", "groups", "time"}
        What was held out.
    n_rows : int
        The number of rows that were scored.
    n_nonzero : int
        How many of those have an amount other than 0.
    """

    gini: Estimate
    deviance_explained: Estimate
    total_ratio: Estimate
    r2: Estimate
    mae: Estimate
    basis: Basis
    n_rows: int
    n_nonzero: int


@dataclass(frozen=True, eq=False)
class HeldOutAmounts:
    """Expected amounts for rows with known ones, from a model that didn't use those rows.

    Attributes
    ----------
    predicted, amounts, weights : ndarray of shape (n_rows,)
    units : ndarray of int, shape (n_rows,)
        The same number for rows that are not independent, such as those of one group.
    basis : {"rows", "groups", "time"}
        What was held out: single rows, whole groups, or later rows.
    periods : ndarray of int, shape (n_rows,), or None
        Under the basis "time", the period that each row lies in.
    """

    predicted: Floats
    amounts: Floats
    weights: Floats
    units: Integers
    basis: Basis
    periods: Integers | None = None

    def quality(self) -> AmountQuality:
        """The scores, with intervals from a Bayesian bootstrap of the units and of the periods."""
        metrics = _AmountMetrics(self.amounts, self.predicted, self.weights)
        random, n_units = np.random.default_rng(0), self.units.max() + 1
        draws = []
        for _ in range(np.clip(_CELLS_DRAWN // len(self.units), *_DRAWS)):
            weights = self.weights * random.exponential(size=n_units)[self.units]
            if self.periods is not None:
                weights *= random.exponential(size=self.periods.max() + 1)[self.periods]
            draws.append(list(metrics.scores(weights).values()))
        scores = metrics.scores(self.weights)
        values = np.array(list(scores.values()))
        low, high = np.quantile(draws, [_TAIL, 1 - _TAIL], axis=0)
        estimates = map(Estimate, *np.array([values, np.fmin(low, values), np.fmax(high, values)]).tolist())
        return AmountQuality(
            **dict(zip(scores, estimates, strict=True)),
            basis=self.basis,
            n_rows=round(self.weights.sum()),
            n_nonzero=round(self.weights @ (self.amounts != 0)),
        )

    def export(self) -> dict[str, Any]:
        return {f"held_out.{name}": value for name, value in vars(self).items()}

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        basis, amounts = state.value("held_out.basis", str), state.array("held_out.amounts", ("held out",))
        state.require(basis in get_args(Basis) and len(amounts), "held_out", "is empty or of no known basis")
        return cls(
            predicted=state.array("held_out.predicted", amounts.shape),
            amounts=amounts,
            weights=state.array("held_out.weights", amounts.shape, low=1e-300, high=1e100),
            units=state.indices("held_out.units", amounts.shape, len(amounts)),
            basis=cast(Basis, basis),
            periods=state.indices("held_out.periods", amounts.shape, len(amounts))
            if basis == "time"
            else None,
        )


class _AmountMetrics:
    """Amounts and predictions, sorted once, to be scored under any weights."""

    def __init__(self, y: Floats, predicted: Floats, weights: Floats) -> None:
        # In units of the largest amount, so that squares neither overflow nor vanish.
        self._unit = float(np.abs(y).max() or 1)
        self._y, self._predicted = y / self._unit, predicted / self._unit
        self._curves = ThresholdCurve(predicted), ThresholdCurve(y)
        self._has_total = abs(weights @ self._y) > _CANCELLED * (weights @ np.abs(self._y))

    def scores(self, weights: Floats) -> dict[str, float]:
        y, predicted, shares = self._y, self._predicted, weights / weights.sum()
        mean, varies = shares @ y, len(self._curves[1].scores) > 1
        gini = r2 = explained = np.nan
        if varies:
            found, best = (_area(curve, shares, y - mean) for curve in self._curves)
            gini = found / best
            r2 = explained = 1 - shares @ (y - predicted) ** 2 / (shares @ (y - mean) ** 2)
        if varies and y.min() >= 0:
            floored = np.maximum(predicted, _LEAST_PREDICTION * mean)
            explained = 1 - shares @ _tweedie_deviance(y, floored) / (shares @ _tweedie_deviance(y, mean))
        return {
            "gini": float(gini),
            "deviance_explained": float(explained),
            "total_ratio": float(shares @ predicted / mean) if self._has_total else np.nan,
            "r2": float(r2),
            "mae": float(shares @ np.abs(y - predicted)) * self._unit,
        }


def _area(curve: ThresholdCurve, shares: Floats, centred: Floats) -> Any:
    """Under the cumulative sum of centred amounts, from the highest score down."""
    return np.trapezoid(np.r_[0, curve.cumulative(shares * centred)], np.r_[0, curve.cumulative(shares)])


def _tweedie_deviance(y: Floats, predicted: Any) -> Floats:
    """Of power 1.5, in a form without cancellation."""
    return np.asarray(4 * (np.sqrt(y) - np.sqrt(predicted)) ** 2 / np.sqrt(predicted))


def _checked(y: ArrayLike, predicted: ArrayLike, weights: ArrayLike | None) -> tuple[Floats, Floats, Floats]:
    """Float arrays of the rows that weigh something."""
    y, predicted = np.asarray(y, np.float64), np.asarray(predicted, np.float64)
    if y.ndim != 1 or y.shape != predicted.shape or not len(y) or not np.isfinite([y, predicted]).all():
        raise RarekinError("Give a finite amount and a finite prediction for each row, and at least one row.")
    weights = check_weights(weights, len(y))
    return y[weights > 0], predicted[weights > 0], weights[weights > 0]
