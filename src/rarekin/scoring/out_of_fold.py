"""Out-of-fold probabilities, and the quality that they foretell for new samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, cast, get_args

import numpy as np
from scipy.special import chdtri

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.state import SavedState
from rarekin.scoring.metrics import BinaryMetrics

Basis = Literal["rows", "groups", "time"]

_TAIL = 0.05
# The number of bootstrap draws, at least and at most, and the work that they may take in all.
_DRAWS = (30, 400)
_CELLS_DRAWN = 50_000_000
_DRAWS_IN_A_PERIOD = 40
# The least standard deviation of a measure between periods, on the logit scale.
_LEAST_BETWEEN_PERIODS = 0.06


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Probabilities for labelled rows, from a model that didn't use those rows.

    Attributes
    ----------
    proba : ndarray of shape (n_rows, n_classes)
    codes : ndarray of int, shape (n_rows,)
        Each row's true class, as an index into `classes_`.
    weights : ndarray of shape (n_rows,)
        How many times each row counts.
    basis : {"rows", "groups", "time"}
        What was held out: single rows, whole groups, or later rows.
    units : ndarray of int, shape (n_rows,), or None
        The same number for rows that are not independent, such as those of one group.
    copies : ndarray of shape (n_rows,), or None
        Where rows repeat naturally, how many independent ones each row is. `units` then plays no part.
    periods : ndarray of int, shape (n_rows,), or None
        Under the basis "time", the period that each row lies in.
    tied : ndarray of shape (n_rows, n_classes), or None
        `proba`, but with the final model's own answer for any row that is very common. See `decisive`.
    """

    proba: Floats
    codes: Integers
    weights: Floats
    basis: Basis = "rows"
    units: Integers | None = None
    copies: Floats | None = None
    periods: Integers | None = None
    tied: Floats | None = None

    @property
    def decisive(self) -> Floats:
        """The probabilities to set and judge a threshold by.

        Equal rows get different scores in different folds, and one score in use. A threshold within that
        noise would seem to flag some of them, and flag all or none.
        """
        return self.proba if self.tied is None else self.tied

    def _resampled(self, random: np.random.Generator) -> Floats:
        """The weights in one draw of a Bayesian bootstrap."""
        if self.copies is not None:
            return np.asarray(self.weights * random.gamma(self.copies) / self.copies)
        units = np.arange(len(self.codes)) if self.units is None else self.units
        return np.asarray(self.weights * random.exponential(size=units.max() + 1)[units])

    def _n_independent(self, rows: Booleans) -> float:
        if self.copies is not None:
            return float(self.copies[rows].sum())
        return float(rows.sum() if self.units is None else len(np.unique(self.units[rows])))

    def export(self) -> dict[str, Any]:
        names = ("proba", "codes", "weights", "basis", "units", "copies", "periods", "tied")
        return {f"held_out.{name}": getattr(self, name) for name in names}

    @classmethod
    def restore(cls, state: SavedState, n_classes: int) -> Self:
        basis = state.value("held_out.basis", str)
        state.require(basis in get_args(Basis), "held_out.basis", "is unknown")
        codes = state.indices("held_out.codes", ("held out",), n_classes)
        state.require(len(np.unique(codes)) > 1, "held_out.codes", "hold fewer than two classes")

        def numbered(name: str) -> Integers | None:
            return state.indices(name, ("held out",), len(codes)) if state.has(name) else None

        def proba(name: str) -> Floats:
            return state.array(name, ("held out", n_classes), low=0, high=1)

        has_copies = state.has("held_out.copies")
        return cls(
            proba=proba("held_out.proba"),
            codes=codes,
            weights=state.array("held_out.weights", ("held out",), low=1e-300, high=1e100),
            basis=cast(Basis, basis),
            units=numbered("held_out.units"),
            copies=state.array("held_out.copies", ("held out",), low=1e-3, high=1e100)
            if has_copies
            else None,
            periods=numbered("held_out.periods"),
            tied=proba("held_out.tied") if state.has("held_out.tied") else None,
        )


class Estimate(NamedTuple):
    """A figure from 0 to 1, and its 90% interval.

    Attributes
    ----------
    value : float
    low : float
    high : float
    """

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Quality:
    """Held-out scores for the positive class or, where there is none, macro averages.

    Attributes
    ----------
    auc, average_precision, precision, recall, f1 : Estimate
    basis : {"rows", "groups", "time"}
        What was held out.
    n_rows : int
        The number of rows that were scored.
    n_positive : int
        How many of those are positive or, with no positive class, of the rarest one.
    """

    auc: Estimate
    average_precision: Estimate
    precision: Estimate
    recall: Estimate
    f1: Estimate
    basis: Basis
    n_rows: int
    n_positive: int

    def _repr_html_(self) -> str:
        estimates = {name: value for name, value in vars(self).items() if isinstance(value, Estimate)}
        rows = "".join(
            f"<tr><th>{name}</th><td>{value:.3f}</td><td>{low:.3f} to {high:.3f}</td></tr>"
            for name, (value, low, high) in estimates.items()
        )
        return (
            f"<table><caption>{self.n_rows:,} rows held out by {self.basis}, {self.n_positive:,} of them "
            "positive</caption><thead><tr><th></th><th>value</th><th>90% interval</th></tr></thead>"
            f"<tbody>{rows}</tbody></table>"
        )


def quality_of(held_out: HeldOut, decisions: Integers, positive: int | None) -> Quality:
    """Score decisions (indices into the classes) on samples of at least two classes.

    The intervals come from a Bayesian bootstrap, which never draws a resample without a rare sample. If
    there are periods, the intervals also hold how much another period would differ.
    """
    codes = np.unique(held_out.codes).tolist() if positive is None else [positive]
    scores = _scorer(held_out, decisions, codes)
    random = np.random.default_rng(0)
    n_draws = int(np.clip(_CELLS_DRAWN // (len(decisions) * len(codes)), *_DRAWS))
    draws = np.array([scores(held_out._resampled(random)) for _ in range(n_draws)])
    values = scores(held_out.weights)
    if held_out.periods is not None:
        draws += _between_periods(held_out, decisions, codes, values) * random.normal(size=(n_draws, 1))

    # A bootstrap can't draw what it never saw: five rare samples, all found, don't prove a recall of 1. So
    # each end gets one more sample, of the worst kind. For a share, that is Clopper and Pearson's interval.
    def sizes(code: int) -> list[float]:
        truth, flagged = held_out.codes == code, decisions == code
        counted = truth, truth, flagged if flagged.any() else truth, truth, truth | flagged
        return list(map(held_out._n_independent, counted))

    exponents = 1 / np.array(list(map(sizes, codes)))
    seen = (random.random((n_draws, 1, 1)) ** exponents).mean(axis=1)
    # The two ranking measures are no shares. They get only the bound for a perfect score.
    seen[:, :2] = 1
    low, high = np.quantile(draws * seen, _TAIL, axis=0), 1 - np.quantile((1 - draws) * seen, _TAIL, axis=0)
    bound = (_TAIL**exponents).mean(axis=0)
    low, high = np.minimum(low, values * bound), np.maximum(high, 1 - (1 - values) * bound)
    auc, average_precision, precision, recall, f1 = (
        Estimate(*figures) for figures in np.clip([values, low, high], 0, 1).T.tolist()
    )
    n_positive = min(held_out.weights[held_out.codes == code].sum() for code in codes)
    n_rows = round(held_out.weights.sum())
    return Quality(auc, average_precision, precision, recall, f1, held_out.basis, n_rows, round(n_positive))


def _scorer(held_out: HeldOut, decisions: Integers, codes: list[int]) -> Callable[[Floats], Floats]:
    """From weights to the five measures of `Quality`, as means over these classes."""
    problems = [BinaryMetrics(held_out.codes == c, decisions == c, held_out.proba[:, c]) for c in codes]

    def scores(weights: Floats) -> Floats:
        each = (problem.scores(weights) for problem in problems)
        return np.asarray(np.mean([(s.auc, s.ap, s.precision, s.recall, s.f1) for s in each], axis=0))

    return scores


def _between_periods(held_out: HeldOut, decisions: Integers, codes: list[int], pooled: Floats) -> Floats:
    """For each measure, the standard deviation of a new period's true value around the periods' mean.

    It is a random-effects model. A few periods show their variance only roughly, so what counts is the part
    that clearly exceeds chance; and a little is always assumed.
    """
    random, values, noise = np.random.default_rng(0), [], []
    for period in np.unique(cast(Integers, held_out.periods)).tolist():
        rows = held_out.periods == period
        own = HeldOut(held_out.proba[rows], held_out.codes[rows], held_out.weights[rows])
        present = [code for code in codes if 0 < (own.codes == code).sum() < len(own.codes)]
        if present:
            scores = _scorer(own, decisions[rows], present)
            values.append(scores(own.weights))
            noise.append(np.var([scores(own._resampled(random)) for _ in range(_DRAWS_IN_A_PERIOD)], axis=0))
    variances = (_LEAST_BETWEEN_PERIODS * pooled * (1 - pooled)) ** 2
    if (freedom := len(values) - 1) > 0:
        chance = np.mean(noise, axis=0) * chdtri(freedom, _TAIL) / freedom
        variances = np.maximum(variances, np.var(values, axis=0, ddof=1) - chance)
    return np.asarray(np.sqrt(variances * (1 + 1 / max(len(values), 1))))
