"""What a model is asked: a class, an amount, or which rows are suspect while most labels are unknown.

A task encodes the target, gives the one score by which rows are ranked, and makes the predictions and the
evaluation. The verbs ask it, and never ask which it is.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from scipy.special import expit

from rarekin.core import notes
from rarekin.core.arrays import Booleans, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_amount, format_share
from rarekin.core.notes import note, option
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.thresholds import DecisionRule, Goal, rule_for
from rarekin.tables.labeled import (
    UNKNOWN,
    Classes,
    LabeledFile,
    classes_in,
    labeled_rows,
    note_unlabeled,
    rows_that_count,
    samples_of,
)
from rarekin.tables.options import ReadOptions
from rarekin.tables.read import Table
from rarekin.tables.roles import Roles
from rarekin.tables.targets import meaning, says_unknown
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.evaluations import (
    AmountEvaluation,
    ClassEvaluation,
    Evaluation,
    Verdicts,
    promise_for,
    ranks_of,
)
from rarekin.workflow.training_rows import AUDITED, GIVEN, LISTED, TrainingRows
from rarekin.workflow.wording import format_points, were

PREDICTION, RISK, SCORE = "prediction", "risk", "score"
LISTED_BY_DEFAULT = 50
MIN_LABELED_SHARE = 0.5  # With fewer labels, those that there are count as a biased sample.

_MANY_CASES = 50  # So many are told as a share.
_OPPOSITES = {"yes": "no", "y": "n", "true": "false", "t": "f", "1": "0", "positive": "negative"}


class LaterRows(NamedTuple):
    """Rows by which to evaluate a model, some of which may lack an outcome."""

    outputs: Floats  # From `Task.outputs`.
    outcomes: pl.DataFrame
    origins: Integers  # How each came by its outcome.
    earlier: Floats  # 1 or 0 for a row that was decided before and has no outcome now, and else NaN.
    n_rows: int | None  # Of their table, if that is known.


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    name: ClassVar[str]
    rare_method: ClassVar[str]  # What the default method stands for.
    score_name: ClassVar[str] = SCORE
    needs_labels: ClassVar[bool] = True  # If not, a row without a label is learned from too.

    targets: tuple[str, ...]
    labels: tuple[Any, ...] = ()  # The classes.
    rarest: int = 0  # The index of the class by which rows are ranked.
    rest: str | None = None  # The label that stands for all but the positive one, if there is such.
    rule: DecisionRule | None = None  # From probabilities to predictions.
    goal: str | None = None  # What the rule was set for.
    held_out: HeldOut | None = None  # The out-of-fold probabilities behind a goal and a promise.

    @property
    def positive(self) -> int | None:
        """The index of the positive class, when there are two."""
        return self.rarest if len(self.labels) == 2 else None

    @property
    def threshold(self) -> float | None:
        """Of two classes, the positive one's probability above which a row is flagged."""
        if self.rule is None or self.positive is None:
            return None
        return 0.5 if self.rule.threshold is None else self.rule.threshold

    @property
    def rank_column(self) -> int:
        """Which column of the predictions holds the score."""
        return 0

    @property
    @abstractmethod
    def classes(self) -> Classes | None:
        """What the estimator is given as labels, without rows. None for numbers."""

    @abstractmethod
    def codes(self, rows: pl.DataFrame) -> Integers:
        """Each row's index in `classes`, or 0 for a number. `UNKNOWN` for a row that is not learned from."""

    @abstractmethod
    def labels_of(self, targets: Any) -> pl.Series:
        """The user's labels or amounts, from those of a `FitSummary`."""

    @abstractmethod
    def past_labels(self, training: TrainingRows) -> pl.Series: ...

    @abstractmethod
    def scores(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        """Higher for the rows to look at first."""

    @abstractmethod
    def outputs(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        """What `evaluate` needs of the rows: a column for each class or target. `rarest` has the scores."""

    @abstractmethod
    def predictions(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> list[pl.Series]: ...

    @abstractmethod
    def evaluate(
        self, adapter: EstimatorAdapter, rows: LaterRows, top: int | None
    ) -> tuple[Evaluation, Integers]:
        """The evaluation, and which of the rows it is of. `top` flags that many of them."""

    @abstractmethod
    def describe_similar(self, outcomes: Floats, counts: Floats, whom: str, usual: float | None) -> str:
        """How some past cases ended. Each stands for `counts` rows; `usual` is the mean of all outcomes."""

    @abstractmethod
    def describe_category(self, n_rows: int, outcome: float, n_all: int, is_sample: bool) -> str:
        """How the past cases of one category ended, given the sum of their outcomes."""

    def samples(self, table: Table, roles: Roles, features: list[str]) -> LabeledFile:
        """The rows to learn from."""
        codes = self.codes(table.frame)
        if not len(rows := np.flatnonzero(codes != UNKNOWN)):
            raise RarekinError(
                f"No row of {table.name} has a label in {self.targets[0]!r}. Fill that in first."
            )
        note_unlabeled(len(codes) - len(rows), table.name, " in " + " or ".join(map(repr, self.targets)))
        rows = rows_that_count(table, rows, roles)
        return samples_of(
            table, rows, features, roles, self.classes and replace(self.classes, codes=codes[rows])
        )

    def fitted(self, adapter: EstimatorAdapter) -> Self:
        """Deciding as the estimator does."""
        return self

    def estimate(self, adapter: EstimatorAdapter) -> Evaluation | None:
        """From the held-out rows, if there are any."""
        return None

    def following(self, table: Table, origins: Integers) -> "Task":
        """The task for an updated table. It asks the same question."""
        return self

    def with_goal(self, adapter: EstimatorAdapter, goal: str) -> Self:
        raise self._no_decision()

    def with_threshold(self, threshold: float) -> Self:
        raise self._no_decision()

    def outcomes(self, labels: pl.Series) -> Floats:
        """What the scores estimate: 1 for the rare class and 0 for another, or the amount. NaN if unknown."""
        return np.asarray((labels == self.labels[self.rarest]).cast(pl.Float64))

    def respelled(self, labels: pl.Series) -> pl.Series:
        """New labels, as the classes are spelled."""
        return labels

    def outcomes_in(self, rows: pl.DataFrame) -> Floats:
        """`outcomes`, from the target's column as it was read."""
        return self.outcomes(rows[self.targets[0]])

    def contributions(self, own: Floats, base: float) -> tuple[Floats, float]:
        """An estimator's contributions and its expected value, in the unit of `scores`."""
        return own, base

    def format_score(self, score: float) -> str:
        return format_share(score)

    def format_effect(self, contribution: float) -> str:
        points = format_points(contribution)
        return f"{points} point{'s' * (points[1:] != '1')}"

    def _no_decision(self) -> RarekinError:
        what = "gives a score that is no probability" if self.labels else "predicts numbers"
        return RarekinError(f"This model {what}, so it has no goal or threshold. Leave that option out.")


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClassTask(Task, ABC):
    def class_codes(self, labels: pl.Series) -> Integers:
        """Each label's index among the classes. One that is none of them is `UNKNOWN`, with a note."""
        labels = self.respelled(labels)
        index: dict[str | None, int] = {str(label): code for code, label in enumerate(self.labels)}
        others = [each for each in labels.drop_nulls().unique(maintain_order=True) if each not in index]
        index |= dict.fromkeys(filter(says_unknown, others), UNKNOWN)
        others = [each for each in others if each not in index]
        index |= dict.fromkeys(others, UNKNOWN if self.rest is None else 1 - self.rarest)
        if others and self.rest is None:
            found, count = ", ".join(map(repr, others[:5])), labels.is_in(others).sum()
            if count == labels.count():
                known = ", ".join(repr(str(label)) for label in self.labels[:12])
                raise RarekinError(
                    f"Column {labels.name!r} holds {found}, but the model's classes are {known}."
                )
            note(f"Rows left out because the model doesn't know their label ({found}): {count:,}.")
        return labels.cast(pl.String).replace_strict(index, default=UNKNOWN, return_dtype=pl.Int64).to_numpy()

    def outcomes_in(self, rows: pl.DataFrame) -> Floats:
        codes = self.class_codes(rows[self.targets[0]])
        return np.where(codes == UNKNOWN, np.nan, codes == self.rarest)

    def _evaluation(self, rows: LaterRows, top: int | None) -> tuple[ClassEvaluation, Integers]:
        codes = self.class_codes(rows.outcomes.to_series())
        is_known, is_right, verdicts = codes != UNKNOWN, codes == self.rarest, None
        scored = np.flatnonzero(is_known)
        if self.positive is not None and (rows.origins != GIVEN).any():
            listed, audited = (is_known & (rows.origins == origin) for origin in (LISTED, AUDITED))
            n_seen = (is_known | (rows.origins == LISTED) | ~np.isnan(rows.earlier)).sum()
            verdicts = Verdicts(
                n_listed=int(listed.sum()),
                n_listed_right=int((listed & is_right).sum()),
                n_audited=int(audited.sum()),
                n_audited_right=int((audited & is_right).sum()),
                n_unseen=rows.n_rows and int(rows.n_rows - n_seen),
                n_found_before=int(np.nansum(rows.earlier)),
            )
            top = min(top or len(codes), verdicts.n_listed)
        elif not np.ptp(codes[scored]):
            note(
                f"Every row is {str(self.labels[codes[scored[0]]])!r}, so AUC and average precision are "
                "undefined."
            )
        proba = rows.outputs if is_known.all() else rows.outputs[scored]
        if self.rule is None or top is not None:
            top = min(LISTED_BY_DEFAULT if top is None else top, len(scored))
            risks = np.where(rows.origins[scored] == AUDITED, -1, proba[:, self.rarest])
            fields: dict[str, Any] = {
                "predicted": np.where(ranks_of(risks) < top, self.rarest, 1 - self.rarest)
            }
        else:
            fields = {"predicted": self.rule.decide(proba), "threshold": self.threshold, "goal": self.goal}
        found = ClassEvaluation(
            labels=list(map(str, self.labels)),
            scores=HeldOut(proba, codes[scored], np.ones(len(scored))),
            rarest=self.rarest,
            is_calibrated=self.rule is not None,
            top=top,
            verdicts=verdicts,
            lacks_negatives=verdicts is None and len(scored) < len(codes) and bool(is_right[scored].all()),
            **fields,
        )
        return found, scored

    def _were_rare(self, count: int) -> str:
        return were(self.targets[0] if self.targets else "class", str(self.labels[self.rarest]), count == 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Classification(_ClassTask):
    name = "classification"
    rare_method = "rare"
    score_name = RISK

    @property
    def rank_column(self) -> int:
        return 1 + self.rarest

    @property
    def classes(self) -> Classes:
        labels = np.array(self.labels, object if isinstance(self.labels[0], str) else None)
        return Classes(labels, np.arange(0), self.positive, self.rest)

    def codes(self, rows: pl.DataFrame) -> Integers:
        return self.class_codes(rows[self.targets[0]])

    def samples(self, table: Table, roles: Roles, features: list[str]) -> LabeledFile:
        data = super().samples(table, roles, features)
        if len(present := np.unique(data.codes)) < 2:
            raise RarekinError(
                f"The target {self.targets[0]!r} holds only one class ({str(self.labels[present[0]])!r}), "
                "so there is nothing to tell apart. Add rows of another class, or choose another "
                f"{option('target')}."
            )
        return data

    def following(self, table: Table, origins: Integers) -> Task:
        """A class whose rows have all been forgotten is gone."""
        codes = np.unique(self.codes(table.frame))
        if self.positive is not None or (codes != UNKNOWN).sum() < 2:
            return self
        labels = tuple(self.labels[code] for code in codes if code != UNKNOWN)
        return replace(
            self, labels=labels, rarest=labels.index(self.labels[self.rarest]) if self.rarest in codes else 0
        )

    def labels_of(self, targets: Any) -> pl.Series:
        return pl.Series("label", self.labels).gather(targets)

    def past_labels(self, training: TrainingRows) -> pl.Series:
        return self.labels_of(training.codes)

    def fitted(self, adapter: EstimatorAdapter) -> Self:
        own = adapter.final if adapter.validates_itself else None
        return replace(
            self,
            rule=adapter.own_rule(self.rarest),
            goal=own and str(own.goal),
            held_out=own and own.held_out_,
        )

    def estimate(self, adapter: EstimatorAdapter) -> ClassEvaluation | None:
        is_own = adapter.validates_itself and self.goal and self.held_out is adapter.final.held_out_
        if (
            self.held_out is None
            or self.rule is None
            or (is_own and (quality := adapter.final.quality_) is None)
        ):
            return None
        return ClassEvaluation(
            labels=list(map(str, self.labels)),
            scores=self.held_out,
            predicted=self.rule.decide(self.held_out.decisive),
            rarest=self.rarest,
            threshold=self.threshold,
            goal=self.goal,
            own_quality=quality if is_own else None,
        )

    def with_goal(self, adapter: EstimatorAdapter, goal: str) -> Self:
        check_goal(goal, self.positive)
        if adapter.validates_itself:
            rule = adapter.own_rule(self.rarest, goal)
        elif self.held_out is None:
            raise RarekinError(
                f"This model has no held-out scores by which to aim at a goal. Give {option('threshold')} "
                f"instead, or fit it again with {option('goal')}."
            )
        else:
            counts = np.bincount(self.held_out.codes, self.held_out.weights, minlength=len(self.labels))
            rule = rule_for(Goal.parse(goal), self.held_out, self.rarest, counts / counts.sum())
        if rule.shortfall is not None:
            note(rule.shortfall)
        return replace(self, rule=rule, goal=goal)

    def with_threshold(self, threshold: float) -> Self:
        if not 0 <= threshold <= 1:
            raise RarekinError(f"{option('threshold')} is a probability, from 0 to 1; got {threshold}.")
        if self.positive is None:
            raise needs_a_positive_class(option("threshold"))
        return replace(self, rule=DecisionRule.at(float(threshold), 2, self.positive), goal=None)

    def scores(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        return adapter.predict_proba(features)[:, self.rarest]

    def outputs(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        return adapter.predict_proba(features)

    def predictions(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> list[pl.Series]:
        assert self.rule is not None
        proba = adapter.predict_proba(features)
        codes = self.rule.decide(proba)
        # For one row, polars' `gather` alone would cost a third of the estimator's call.
        decisions = pl.Series(PREDICTION, self.labels if len(codes) > 1 else [self.labels[codes[0]]])
        decisions = decisions.gather(codes) if len(codes) > 1 else decisions
        return [decisions, *map(pl.Series, [f"p_{label}" for label in self.labels], proba.T)]

    def evaluate(
        self, adapter: EstimatorAdapter, rows: LaterRows, top: int | None
    ) -> tuple[Evaluation, Integers]:
        found, scored = self._evaluation(rows, top)
        if self.held_out is not None and self.rule is not None:
            found = replace(
                found, promise=promise_for(self.held_out, self.rule.decide(self.held_out.decisive), found)
            )
        return found, scored

    def describe_similar(self, outcomes: Floats, counts: Floats, whom: str, usual: float | None) -> str:
        n_rare, against = (
            round(float(counts @ outcomes)),
            "" if usual is None else f", against {format_share(usual)} of all",
        )
        return f"{n_rare:,} of the {whom} {self._were_rare(n_rare)}{against}"

    def describe_category(self, n_rows: int, outcome: float, n_all: int, is_sample: bool) -> str:
        n_rare = round(outcome)
        if n_rows >= _MANY_CASES:
            return f"{format_share(n_rare / n_rows)} of such cases {self._were_rare(n_rows)}"
        cases = f"{'roughly ' * is_sample}{n_rows} such case{'s' * (n_rows != 1)}"
        return f"{n_rare} of {cases} {self._were_rare(1 if n_rows == 1 else n_rare)}"


@dataclass(frozen=True, eq=False, kw_only=True)
class Detection(_ClassTask):
    """Two classes, of which most rows' is unknown. The score ranks the rows, and is no probability."""

    name = "detection"
    rare_method = "detector"
    needs_labels = False

    @classmethod
    def of(cls, targets: tuple[str, ...], labels: list[Any], positive: Any = None) -> Self:
        """From the two, one or no labels that are known. Beside a single one, any other is the rest."""
        if len(labels) == 2:
            return cls(targets=targets, labels=tuple(labels), rarest=labels.index(positive))
        yes, no = str(labels[0]) if labels else "yes", None
        if positive is None and meaning(yes) is False:
            yes, no = (
                next((word for word, opposite in _OPPOSITES.items() if opposite == yes.lower()), "yes"),
                yes,
            )
        named = no or _OPPOSITES.get(yes.lower(), "other" if yes.lower() == "no" else "no")
        rest = None if no or yes.lower() in _OPPOSITES else named
        return cls(targets=targets, labels=tuple(sorted([yes, named])), rarest=int(yes > named), rest=rest)

    @property
    def classes(self) -> Classes:
        return Classes(np.array([-1, 0, 1]), np.arange(0), 2)

    def codes(self, rows: pl.DataFrame) -> Integers:
        codes = self.class_codes(rows[self.targets[0]])
        return np.where(codes == UNKNOWN, 0, 1 + (codes == self.rarest))

    def following(self, table: Table, origins: Integers) -> Task:
        """Once most labels were not picked by a model, or all are known, they can give probabilities."""
        codes = self.codes(table.frame)
        is_fair = (codes > 0).all() or ((codes > 0) & (origins != LISTED)).mean() >= MIN_LABELED_SHARE
        if not (is_fair and {1, 2} <= set(codes.tolist())):
            return self
        return Classification(targets=self.targets, labels=self.labels, rarest=self.rarest, rest=self.rest)

    def labels_of(self, targets: Any) -> pl.Series:
        return pl.Series("label", [None, self.labels[1 - self.rarest], self.labels[self.rarest]]).gather(
            targets + 1
        )

    def past_labels(self, training: TrainingRows) -> pl.Series:
        return self.labels_of(training.codes - 1)

    def respelled(self, labels: pl.Series) -> pl.Series:
        """Its classes may be named `yes` and `no` for want of better, so other words for those count too."""
        names = list(map(str, self.labels))
        meant = {
            label: names[self.rarest if says else 1 - self.rarest]
            for label in labels.drop_nulls().unique()
            if label not in names and (says := meaning(label)) is not None
        }
        return labels.replace(meant)

    def scores(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        return np.asarray(adapter.final.suspicion(adapter.transform(features)), np.float64)

    def predictions(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> list[pl.Series]:
        return [pl.Series(SCORE, self.scores(adapter, features))]

    def evaluate(
        self, adapter: EstimatorAdapter, rows: LaterRows, top: int | None
    ) -> tuple[Evaluation, Integers]:
        return self._evaluation(rows, top)

    def outputs(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        scores = self.scores(adapter, features)[:, None]
        return np.where(np.arange(2) == self.rarest, scores, 1 - scores)

    def contributions(self, own: Floats, base: float) -> tuple[Floats, float]:
        """They add up to the score's logit, so each row's are scaled by the slope from base to score."""
        change, start = own.sum(axis=1, keepdims=True), float(expit(base))
        slope = np.full_like(change, start * (1 - start))
        return own * np.divide(
            expit(base + change) - start, change, out=slope, where=np.abs(change) > 1e-9
        ), start

    def format_score(self, score: float) -> str:
        return f"{score:.3f}"

    def format_effect(self, contribution: float) -> str:
        return (
            f"{contribution:+.2f}"
            if abs(contribution) >= 0.0095
            else f"{float(f'{contribution:.1g}'):+f}".rstrip("0")
        )

    def describe_similar(self, outcomes: Floats, counts: Floats, whom: str, usual: float | None) -> str:
        n_known, n_rare = int((~np.isnan(outcomes)).sum()), int(np.nansum(outcomes))
        whom = f"the {len(outcomes)} most similar past cases"
        if not n_known:
            return f"None of {whom} has a verdict yet"
        return (
            f"{n_known} of {whom} {'has' if n_known == 1 else 'have'} a verdict, and {n_rare} "
            f"{self._were_rare(n_rare)}"
        )

    def describe_category(self, n_rows: int, outcome: float, n_all: int, is_sample: bool) -> str:
        return f"as in {format_share(n_rows / n_all)} of past cases"


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Task):
    name = "regression"
    rare_method = "rare-regressor"

    @property
    def classes(self) -> None:
        return None

    def codes(self, rows: pl.DataFrame) -> Integers:
        return np.where(has_labels(rows[list(self.targets)]), 0, UNKNOWN)

    def labels_of(self, targets: Any) -> pl.Series:
        return pl.Series("label", targets)

    def past_labels(self, training: TrainingRows) -> pl.Series:
        return training.frame[self.targets[0]].alias("label")

    def outcomes(self, labels: pl.Series) -> Floats:
        return labels.cast(pl.Float64).to_numpy()

    def estimate(self, adapter: EstimatorAdapter) -> Evaluation | None:
        if not adapter.validates_itself or (own := adapter.final.held_out_) is None:
            return None
        return AmountEvaluation.of(
            self.targets, own.amounts, own.predicted[:, None], basis=own.basis, held_out=own
        )

    def scores(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        return adapter.predict_values(features)[:, 0]

    def outputs(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> Floats:
        return adapter.predict_values(features)

    def predictions(self, adapter: EstimatorAdapter, features: pl.DataFrame) -> list[pl.Series]:
        values = adapter.predict_values(features).T
        several = [f"{PREDICTION}_{target}" for target in self.targets or range(1, len(values) + 1)]
        return list(map(pl.Series, several if several[1:] else [PREDICTION], values))

    def evaluate(
        self, adapter: EstimatorAdapter, rows: LaterRows, top: int | None
    ) -> tuple[Evaluation, Integers]:
        scored = np.flatnonzero(has_labels(rows.outcomes))
        truth, predicted = (
            rows.outcomes[scored].cast(pl.Float64).to_numpy(),
            rows.outputs[scored],
        )
        if predicted.shape != truth.shape:
            raise RarekinError(
                f"The model predicts {predicted.shape[1]} numbers. Give a {option('target')} for each."
            )
        promise = adapter.final.quality_ if adapter.validates_itself else None
        return AmountEvaluation.of(rows.outcomes.columns, truth, predicted, promise=promise), scored

    def format_score(self, score: float) -> str:
        return format_amount(score)

    def format_effect(self, contribution: float) -> str:
        return f"{'+' * (contribution > 0)}{format_amount(contribution)}"

    def describe_similar(self, outcomes: Floats, counts: Floats, whom: str, usual: float | None) -> str:
        mean, largest = map(format_amount, (counts @ outcomes / counts.sum(), outcomes.max()))
        against = "" if usual is None else f", against {format_amount(usual)} for all"
        return f"The {whom} had {mean} on average{against}, and {largest} at most"

    def describe_category(self, n_rows: int, outcome: float, n_all: int, is_sample: bool) -> str:
        cases = (
            "such cases"
            if n_rows >= _MANY_CASES
            else f"{'roughly ' * is_sample}{n_rows} such case{'s' * (n_rows != 1)}"
        )
        return f"{cases} had {format_amount(outcome / n_rows)} on average"


def task_of_table(
    table: Table, roles: Roles, options: ReadOptions, may_detect: bool, must_detect: bool
) -> Task:
    """What a table asks. With `may_detect`, one whose labels are few or of one class is a `Detection`."""
    targets, labels = tuple(table.targets), table.frame[table.targets[0]]
    if table.schema.columns[targets[0]].kind == "number":
        return Regression(targets=targets)
    if may_detect and not labels.count():
        return Detection.of(targets, [] if roles.positive is None else [roles.positive], roles.positive)
    with notes.collected():  # `samples` counts the rows that it leaves out.
        rows = rows_that_count(table, labeled_rows(table, targets), roles)
    classes = classes_in(table, rows, roles, options)
    names, positive = classes.labels.tolist(), classes.positive
    is_few = labels.count() < (len(labels) if len(names) == 1 else MIN_LABELED_SHARE * len(labels))
    if must_detect and positive is None:
        raise needs_a_positive_class("The detector")
    if not (may_detect and (is_few or must_detect) and positive is not None):
        rarest = len(names) - 1 - int(classes.counts[::-1].argmin()) if positive is None else positive
        return Classification(targets=targets, labels=tuple(names), rarest=rarest, rest=classes.rest)
    # Among the rows that somebody chose to look at, the rare class may be the larger one.
    if (
        roles.positive is None
        and len(names) == 2
        and (meaning(names[positive]) is False or meaning(names[1 - positive]))
    ):
        positive = 1 - positive
    is_named = len(names) == 2 or roles.positive is not None
    found = Detection.of(targets, names, names[positive] if is_named else None)
    return replace(found, rest=classes.rest or found.rest)


def task_of_estimator(adapter: EstimatorAdapter) -> Task:
    """For one that was fitted in Python, which knows no target's name."""
    if adapter.detects:
        return Detection(targets=(), labels=(0, 1), rarest=1)
    if not adapter.labels:
        return Regression(targets=())
    return Classification(targets=(), labels=tuple(adapter.labels), rarest=adapter.default_positive).fitted(
        adapter
    )


def has_labels(outcomes: pl.DataFrame) -> Booleans:
    return np.asarray(np.all([column.is_not_null().to_numpy() for column in outcomes], axis=0))


def check_goal(goal: str, positive: int | None) -> None:
    if Goal.parse(goal).needs_positive and positive is None:
        raise needs_a_positive_class(f"The goal {goal}")


def needs_a_positive_class(what: str) -> RarekinError:
    return RarekinError(
        f"{what} is about one class against the rest. Name that class to fit with {option('positive')}."
    )
