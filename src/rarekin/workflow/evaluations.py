"""How a model does on labelled rows that it has not seen: held out in `fit`, or from a later table."""

from abc import abstractmethod
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import betaincinv
from scipy.stats import hypergeom
from sklearn.isotonic import IsotonicRegression

from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.estimators.history.clock import DAY, Clock
from rarekin.scoring.amounts import AmountQuality, HeldOutAmounts
from rarekin.scoring.metrics import ConfusionCounts, Scores, ThresholdCurve, wilson_interval
from rarekin.scoring.out_of_fold import Basis, Estimate, HeldOut, Quality, quality_of
from rarekin.scoring.predictive import predictive_bounds
from rarekin.tables.write import unique_name
from rarekin.workflow.results import Result

ROUND_THRESHOLDS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)
CALIBRATION_EDGES = (0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)
MIN_ROWS_IN_A_BIN = 15
MAX_BUDGETS = 9
# Among very many rows, any shortfall is beyond chance. One under this share of the promise passes.
TOLERANCE = 0.05
_MIN_ALIKE = 25  # The highest risks are judged by at least so many held-out rows.
_ONE_IN_A_HUNDRED = 2.33  # Standard deviations.
_UNKNOWN = Estimate(np.nan, np.nan, np.nan)


class CalibrationCurve(NamedTuple):
    """For samples binned by probability: its mean, the share of positives, and a 90% interval for that."""

    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


class Gain(NamedTuple):
    """What reviewing the riskiest samples finds."""

    reviewed: float
    counts: ConfusionCounts
    amount: float | None
    amount_by_loss: float | None  # If they are ranked by probability times amount instead.


class Promise(NamedTuple):
    """What the held-out samples foretold for a batch."""

    scores: Scores
    bounds: Scores  # The least that chance explains.
    positive_share: float


class Verdicts(NamedTuple):
    """What the verdicts on a list show. Only its audit, a random sample, speaks for the other rows."""

    n_listed: int
    n_listed_right: int
    n_audited: int = 0
    n_audited_right: int = 0
    n_unseen: int | None = None  # The table's rows that nobody has looked at, if that is known.
    n_found_before: int = 0

    @property
    def rate(self) -> Estimate:
        """The share of positives among the rows that are not listed."""
        return share_estimate(self.n_audited_right, self.n_audited)

    @property
    def remaining(self) -> Estimate:
        """The number of positives among the unseen rows, with the exact hypergeometric interval."""
        if self.n_unseen is None or not self.n_audited:
            return _UNKNOWN
        found, n_rows, counts = self.n_audited_right, self.n_audited + self.n_unseen, range(self.n_unseen + 1)

        def at_most(n_found: int, count: int) -> float:
            return float(hypergeom.cdf(n_found, n_rows, found + count, self.n_audited))

        low = bisect(counts, False, key=lambda count: at_most(found - 1, count) < 0.95)
        high = bisect(counts, False, key=lambda count: at_most(found, count) <= 0.05) - 1
        return Estimate(self.rate.value * self.n_unseen, low, high)

    @property
    def recall(self) -> Estimate:
        """The share of the table's positives that are known by now."""
        found = self.n_found_before + self.n_listed_right + self.n_audited_right
        value, high, low = (found / (found + count) if found + count else np.nan for count in self.remaining)
        return Estimate(value, low, high)


class Warnings(NamedTuple):
    """Under a horizon: the failures, and how long before each of them its entity was first flagged."""

    waits: Floats  # NaN if it was not. In days, or in the unit of a column of numbers.
    n_entities: int
    entity: str
    clock: Clock

    @property
    def n_warned(self) -> int:
        return int((~np.isnan(self.waits)).sum())

    @property
    def median_wait(self) -> float:
        return float(np.nanmedian(self.waits)) if self.n_warned else np.nan

    @property
    def lead(self) -> str:
        """`median_wait` in words."""
        return self.clock.duration(self.median_wait * (DAY if self.clock.is_dated else 1))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """How a model did. `quality` has each figure with its 90% interval, as has each of the `groups`."""

    groups: tuple[pl.Series, Sequence["Evaluation"]] | None = None

    @property
    @abstractmethod
    def n_rows(self) -> float: ...

    def table(self) -> pl.DataFrame:
        if self.groups is None:
            return pl.DataFrame(self._rows()).fill_nan(None)
        values, parts = self.groups
        rows = [[row | part._details() for row in part._rows()] for part in parts]
        figures = pl.DataFrame([row for part in rows for row in part], infer_schema_length=None).fill_nan(
            None
        )
        values = values.gather(np.repeat(np.arange(len(rows)), list(map(len, rows))))
        return figures.insert_column(0, values.alias(unique_name(values.name, figures.columns)))

    def by(self, values: pl.Series) -> Self:
        """With the figures for each of `values`, of which each scored row has one."""
        rows = values.alias("value").to_frame().with_row_index().group_by("value").agg("index")
        rows = rows.sort("value", nulls_last=True)
        parts = [self._take(index.to_numpy()) for index in rows["index"]]
        return replace(self, groups=(rows["value"].alias(values.name), parts))

    @abstractmethod
    def _take(self, rows: Integers) -> Self: ...

    @abstractmethod
    def _rows(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def _details(self) -> dict[str, float]:
        """The further columns of a group."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassEvaluation(Evaluation):
    labels: list[str]
    scores: HeldOut
    predicted: Integers
    rarest: int  # The class by which rows are ranked.
    is_calibrated: bool = True  # Whether the scores are probabilities.
    threshold: float | None = None
    goal: str | None = None
    own_quality: Quality | None = None  # The estimator's, if it validates itself.
    top: int | None = None  # How many of the riskiest samples are flagged, if the threshold isn't used.
    amounts: pl.Series | None = None
    promise: Promise | None = None
    verdicts: Verdicts | None = (
        None  # If only the rows of a list have outcomes, and so only precision is known.
    )
    lacks_negatives: bool = False  # If only positives were recorded, and so only recall is known.
    warnings: Warnings | None = None

    @property
    def positive(self) -> int | None:
        return self.rarest if len(self.labels) == 2 else None

    @cached_property
    def quality(self) -> Quality:
        if np.ptp(self.scores.codes) and self.verdicts is None:
            return self.own_quality or quality_of(self.scores, self.predicted, self.positive)
        # Such samples can't be ranked against others, but they can be counted.
        counts = self.confusion(self.scores.codes[0] if self.positive is None else self.positive)
        recall = share_estimate(counts.tp, counts.tp + counts.fn)
        return Quality(
            auc=_UNKNOWN,
            average_precision=_UNKNOWN,
            precision=_UNKNOWN if self.lacks_negatives else share_estimate(counts.tp, counts.flagged),
            recall=recall if self.verdicts is None else self.verdicts.recall,
            f1=_UNKNOWN,
            basis="rows",
            n_rows=round(self.n_rows),
            n_positive=round(counts.tp + counts.fn),
        )

    @property
    def basis(self) -> Basis:
        return self.scores.basis

    @property
    def n_rows(self) -> float:
        return float(self.scores.weights.sum())

    @property
    def accuracy(self) -> float:
        return float(np.average(self.predicted == self.scores.codes, weights=self.scores.weights))

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.scores.codes, self.scores.weights, len(self.labels)).astype(np.float64)

    def confusion(self, code: int, flagged: Booleans | None = None) -> ConfusionCounts:
        """Of one class. By default, the flagged samples are those that are predicted to have it."""
        flagged = self.predicted == code if flagged is None else flagged
        return ConfusionCounts.of(self.scores.codes == code, flagged, self.scores.weights)

    def thresholds(self, code: int) -> list[tuple[float, ConfusionCounts]]:
        """Falling thresholds: the one in use, and each round one that flags more, until none is missed."""
        found: list[tuple[float, ConfusionCounts]] = []
        in_use = 0.5 if self.threshold is None else self.threshold
        for threshold in sorted({*ROUND_THRESHOLDS, in_use}, reverse=True):
            is_in_use = threshold == self.threshold
            counts = self.confusion(code, None if is_in_use else self.scores.proba[:, code] > threshold)
            last = found[-1][1] if found else ConfusionCounts(0, 0, np.inf)
            if is_in_use or (counts.flagged > last.flagged and last.fn):
                found.append((threshold, counts))
        return found

    @cached_property
    def worse(self) -> list[str]:
        """The fields of `Scores` that are clearly below the promise."""
        if self.promise is None:
            return []
        (found,) = self._rows()
        return [
            name
            for name, promised, bound in zip(Scores._fields, *self.promise[:2], strict=True)
            if name != "accuracy" and found[name] < min(bound, (1 - TOLERANCE) * promised)
        ]

    @property
    def money(self) -> tuple[float, float]:
        """The amounts of the positive samples that are caught, and of those that are missed."""
        assert self.amounts is not None
        truth, flagged = self.scores.codes == self.positive, self.predicted == self.positive
        counts = ConfusionCounts.of(truth, flagged, self.amounts.to_numpy())
        return counts.tp, counts.fn

    def gains(self, code: int, budgets: Sequence[float] = ()) -> list[Gain]:
        """By default for round numbers of reviews, and for `top`."""
        if not budgets:
            rounds = [step * 10**power for power in range(12) for step in (5, 10, 20)]
            budgets = [budget for budget in rounds if budget < self.n_rows][-MAX_BUDGETS:]
            budgets = sorted({*budgets, *filter(None, [self.top])})
        risk, weights, truth = self.scores.proba[:, code], self.scores.weights, self.scores.codes == code

        def found(scores: Floats, gains: Floats) -> list[float]:
            # With `top`, as in a review list, equals are taken in the table's order.
            curve = ThresholdCurve(scores if self.top is None else -ranks_of(scores))
            return list(curve.within(budgets, weights, weights * truth * gains))

        amounts: list[tuple[float | None, float | None]] = [(None, None)] * len(budgets)
        if self.amounts is not None:
            stakes = self.amounts.to_numpy()
            amounts = list(zip(found(risk, stakes), found(risk * stakes, stakes), strict=True))
        return [
            Gain(budget, ConfusionCounts(tp, budget - tp, self.counts[code] - tp), *money)
            for budget, tp, money in zip(budgets, found(risk, np.ones(len(risk))), amounts, strict=True)
        ]

    def precision_recall(self, code: int) -> tuple[Floats, Floats]:
        """Recall and precision as the threshold falls."""
        curve, weights = ThresholdCurve(self.scores.proba[:, code]), self.scores.weights
        tp = curve.cumulative(weights * (self.scores.codes == code))
        return tp / tp[-1], tp / curve.cumulative(weights)

    def calibration(self, code: int) -> CalibrationCurve:
        proba, weights = self.scores.proba[:, code], self.scores.weights
        bins = np.searchsorted(CALIBRATION_EDGES, proba)
        sums = np.column_stack(
            [np.bincount(bins, weights * each) for each in (1, proba, self.scores.codes == code)]
        )
        merged = [np.zeros(3)]
        for totals in sums[::-1]:
            if merged[-1][0] >= MIN_ROWS_IN_A_BIN and totals[0]:
                merged.append(np.zeros(3))
            merged[-1] += totals
        rows, expected, observed = np.array(merged[::-1]).T
        return CalibrationCurve(expected / rows, observed / rows, *wilson_interval(observed, rows))

    def _rows(self) -> list[dict[str, Any]]:
        quality, is_partial = self.quality, self.verdicts is not None or self.lacks_negatives
        row: dict[str, Any] = {
            "auc": quality.auc.value,
            "ap": quality.average_precision.value,
            "f1": quality.f1.value,
            "accuracy": np.nan if is_partial else self.accuracy,
            "precision": quality.precision.value,
            "recall": quality.recall.value,
            "rows": int(self.n_rows),
        }
        if self.positive is not None:
            tp, fp, fn = map(int, self.confusion(self.positive))
            row |= {"caught": tp, "false_alarms": np.nan if self.lacks_negatives else fp}
            row["missed"] = fn if self.verdicts is None else self.verdicts.remaining.value
            if (found := self.warnings) is not None:
                row |= {
                    "failures": len(found.waits),
                    "warned": found.n_warned,
                    "warning_time": found.median_wait,
                }
                row["false_alarms_per_entity"] = fp / max(found.n_entities, 1)
        if self.verdicts is not None and self.verdicts.n_audited:
            row |= _with_intervals(recall=quality.recall, missed=self.verdicts.remaining)
        if self.amounts is not None:
            row["amount_caught"], row["amount_missed"] = self.money
            if self.top is not None and self.positive is not None:
                row["amount_caught_by_expected_loss"] = (
                    self.gains(self.positive, [self.top])[0].amount_by_loss or 0.0
                )
        return [row]

    def _take(self, rows: Integers) -> Self:
        scores = HeldOut(self.scores.proba[rows], self.scores.codes[rows], self.scores.weights[rows])
        amounts = None if self.amounts is None else self.amounts.gather(rows)
        verdicts = self.verdicts and Verdicts(len(rows), int((scores.codes == self.rarest).sum()))
        return replace(
            self,
            scores=scores,
            predicted=self.predicted[rows],
            amounts=amounts,
            verdicts=verdicts,
            top=None,
            promise=None,
        )

    def _details(self) -> dict[str, float]:
        quality, n_rows = self.quality, self.n_rows
        mean = self.scores.proba[:, self.rarest].mean()
        return {f"mean_{'risk' if self.is_calibrated else 'score'}": float(mean)} | _with_intervals(
            positive_rate=share_estimate(self.counts[self.rarest], n_rows),
            flag_rate=share_estimate(float((self.predicted == self.rarest).sum()), n_rows),
            auc=quality.auc,
            ap=quality.average_precision,
            precision=quality.precision,
            recall=quality.recall,
        )


class RegressionErrors(NamedTuple):
    target: str
    truth: Floats
    predicted: Floats

    @property
    def mae(self) -> float:
        return float(np.abs(self.predicted - self.truth).mean())

    @property
    def rmse(self) -> float:
        return _root_mean_square(self.predicted - self.truth)

    @property
    def r2(self) -> float:
        deviation = _root_mean_square(self.truth - self.truth.mean())
        return 1 - (self.rmse / deviation) ** 2 if np.ptp(self.truth) else np.nan


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AmountEvaluation(Evaluation):
    targets: list[RegressionErrors]
    basis: Basis = "rows"
    held_out: HeldOutAmounts | None = None  # The estimator's own, with their weights and groups.
    promise: AmountQuality | None = None

    @classmethod
    def of(cls, names: Sequence[str], truth: Floats, predicted: Floats, **fields: Any) -> Self:
        return cls(
            targets=list(map(RegressionErrors, names, truth.reshape(predicted.shape).T, predicted.T)),
            **fields,
        )

    @property
    def n_rows(self) -> int:
        return len(self.targets[0].truth) if self.held_out is None else round(self.held_out.weights.sum())

    @cached_property
    def scores(self) -> HeldOutAmounts:
        """Of the first target."""
        _, truth, predicted = self.targets[0]
        return self.held_out or HeldOutAmounts(
            predicted=predicted,
            amounts=truth,
            weights=np.ones(len(truth)),
            units=np.arange(len(truth)),
            basis=self.basis,
        )

    @cached_property
    def quality(self) -> AmountQuality:
        return self.scores.quality()

    @property
    def has_totals(self) -> bool:
        """Whether the model estimates amounts, so that the Gini, the deviance and the totals belong here."""
        return self.held_out is not None or self.promise is not None

    @property
    def totals(self) -> tuple[float, float]:
        """The true one, and the predicted one."""
        scores = self.scores
        return float(scores.weights @ scores.amounts), float(scores.weights @ scores.predicted)

    def _rows(self) -> list[dict[str, Any]]:
        rows = [
            {"target": each.target, "rows": self.n_rows, "mae": each.mae, "rmse": each.rmse, "r2": each.r2}
            for each in self.targets
        ]
        if self.has_totals:
            scores = {
                name: getattr(self.quality, name).value
                for name in ("mae", "r2", "gini", "deviance_explained")
            }
            rows[0] |= scores | dict(zip(("total", "predicted_total"), self.totals, strict=True))
        return rows

    def _take(self, rows: Integers) -> Self:
        return replace(
            self,
            targets=[RegressionErrors(name, truth[rows], own[rows]) for name, truth, own in self.targets],
        )

    def _details(self) -> dict[str, float]:
        return (
            {}
            if self.targets[1:]
            else _with_intervals(gini=self.quality.gini, total_ratio=self.quality.total_ratio)
        )


def share_estimate(count: float, total: float) -> Estimate:
    """A share, with Clopper and Pearson's 90% interval."""
    if not total:
        return _UNKNOWN
    low = betaincinv(count, total - count + 1, 0.05) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.95) if count < total else 1.0
    return Estimate(count / total, float(low), float(high))


def promise_for(held_out: HeldOut, decisions: Integers, found: ClassEvaluation) -> Promise | None:
    """What the held-out rows, with their `decisions`, foretell for the rows of `found`."""
    shared = np.intersect1d(held_out.codes, found.scores.codes).tolist()
    if not (codes := shared if found.positive is None else [found.positive]):
        return None
    share = float(np.average(held_out.codes == found.rarest, weights=held_out.weights))
    if found.verdicts is None:
        return Promise(*predictive_bounds(held_out, decisions, codes, found.n_rows, found.top), share)
    # Rows that were picked by their risk are held against the held-out rows that had such risks.
    old, risks = (
        held_out.proba[:, found.rarest],
        found.scores.proba[found.predicted == found.rarest, found.rarest],
    )
    if not len(risks):
        return None
    ceiling = np.sort(old)[-_MIN_ALIKE:][0]
    old, risks = np.minimum(old, ceiling), np.minimum(risks, ceiling)
    rates = IsotonicRegression(out_of_bounds="clip").fit(
        old, held_out.codes == found.rarest, held_out.weights
    )
    n_alike = (old >= risks.min()).sum()
    precision = (n_alike * rates.predict(risks).mean() + 0.5) / (n_alike + 1)
    deviation = np.sqrt(precision * (1 - precision) * (1 / len(risks) + 1 / (n_alike + 1)))
    bound = precision - _ONE_IN_A_HUNDRED * deviation - 0.5 / len(risks)
    unknown = Scores(*[np.nan] * len(Scores._fields))
    return Promise(
        unknown._replace(precision=float(precision)), unknown._replace(precision=float(bound)), share
    )


def ranks_of(scores: Floats) -> Integers:
    """From 0 for the highest; equals in their order."""
    return np.argsort(np.argsort(-scores, kind="stable"))


def _root_mean_square(values: Floats) -> float:
    """Without squaring, which could overflow."""
    return float(np.hypot.reduce(values, initial=0) / np.sqrt(len(values)))


def _with_intervals(**estimates: Estimate) -> dict[str, float]:
    ends = (("", "value"), ("_low", "low"), ("_high", "high"))
    return {name + suffix: getattr(each, end) for name, each in estimates.items() for suffix, end in ends}
