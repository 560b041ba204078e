"""What to expect on new rows, with intervals, judged from held-out scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarekin.estimators.rare.curves import Floats, Ranking
from rarekin.estimators.rare.held_out import Basis, HeldOut

_TAIL = 0.05
_DRAWS = (30, 400)
_CELLS_DRAWN = 50_000_000


class Estimate(NamedTuple):
    """A figure from 0 to 1, and its 90% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Quality:
    """Scores for the positive class or, where there is none, means over the classes.

    `n_rows` and `n_positive` count the rows that were scored. With no positive class, `n_positive` counts the
    rarest one.
    """

    auc: Estimate
    average_precision: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    basis: Basis
    n_rows: int
    n_positive: int


def quality_of(held_out: HeldOut, decisions: NDArray[np.int64], positive: int | None) -> Quality:
    """Score decisions (places among the classes) on rows of at least two classes.

    The intervals come from a Bayesian bootstrap, which never draws a sample without a rare row.
    """
    judged = np.unique(held_out.codes).tolist() if positive is None else [positive]
    contests = [_Contest(held_out.proba[:, c], held_out.codes == c, decisions == c) for c in judged]
    units = np.arange(len(decisions)) if held_out.units is None else held_out.units

    def scores(weights: Floats) -> Floats:
        return np.asarray(np.mean([contest.scores(weights) for contest in contests], axis=0))

    random = np.random.default_rng(0)
    n_draws = int(np.clip(_CELLS_DRAWN // (len(units) * len(judged)), *_DRAWS))
    draws = [
        scores(held_out.weights * random.exponential(size=units.max() + 1)[units]) for _ in range(n_draws)
    ]
    values = scores(held_out.weights)
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL], axis=0)

    # A bootstrap can't draw what it never saw: five rare rows, all caught, don't prove a recall of 1.
    seen = np.mean([_TAIL ** (1 / len(np.unique(units[contest.truth]))) for contest in contests])
    low, high = np.minimum(low, values * seen), np.maximum(high, 1 - (1 - values) * seen)
    auc, average_precision, precision, recall, f1 = (
        Estimate(*figures) for figures in np.clip([values, low, high], 0, 1).T.tolist()
    )
    n_positive = min(held_out.weights[contest.truth].sum() for contest in contests)
    n_rows = round(held_out.weights.sum())
    return Quality(auc, average_precision, precision, recall, f1, held_out.basis, n_rows, round(n_positive))


class _Contest:
    """One class against the rest."""

    def __init__(self, proba: Floats, truth: NDArray[np.bool_], flagged: NDArray[np.bool_]) -> None:
        self.truth = truth
        self._flagged = flagged
        self._ranking = Ranking(proba)

    def scores(self, weights: Floats) -> list[float]:
        """AUC, average precision, precision, recall and F1."""
        positives = weights * self.truth
        hits, alarms = self._ranking.flagged(positives), self._ranking.flagged(weights - positives)
        new_hits, new_alarms = np.diff(hits, prepend=0), np.diff(alarms, prepend=0)
        caught, flagged = positives[self._flagged].sum(), weights[self._flagged].sum()
        return [
            (new_alarms * (hits - new_hits / 2)).sum() / (hits[-1] * alarms[-1]),
            (new_hits * hits / (hits + alarms)).sum() / hits[-1],
            caught / flagged if flagged else 0.0,
            caught / hits[-1],
            2 * caught / (flagged + hits[-1]),
        ]
