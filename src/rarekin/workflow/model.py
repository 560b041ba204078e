"""A fitted estimator together with what it must remember of its table, and its way to and from a file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rarekin.core import progress
from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note, option
from rarekin.core.state import SavedState
from rarekin.engine.threads import gen_batches
from rarekin.estimators.novelty import NoveltyDetector
from rarekin.scoring.out_of_fold import HeldOut
from rarekin.scoring.thresholds import DecisionRule, Goal, rule_for
from rarekin.storage.codec import export_frame, import_frame
from rarekin.storage.model_file import opened_model, write_model
from rarekin.tables.labeled import Totals
from rarekin.tables.labels import positive_class
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.convert import narrowed
from rarekin.tables.read import Batch, read_batches
from rarekin.tables.roles import Roles
from rarekin.tables.schema import ColumnSchema, TableSchema
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.history import History, continued, split_history
from rarekin.workflow.options import FitOptions, needs_a_positive_class

_MAX_PROBABILITIES = 1 << 21  # In one batch of predictions.


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The training samples as the user knows them: all of them or, of a large table, those that were kept."""

    frame: pl.DataFrame  # The features and every column that has a role, as they were read.
    numbers: Integers  # Each row's number in its table, counted from 1.
    codes: Integers | None  # Each row's index among the model's classes.
    weights: Floats  # How many rows each stands for, by the sampling, the weight column and the base rate.
    totals: Totals
    # Each row's position among those that the estimator was fitted on. None if it kept them all.
    positions: Integers | None = None
    # The rows outside the sample and their numbers, if they take little room. Only `update` needs them.
    others: tuple[pl.DataFrame, Integers] | None = None

    @property
    def n_rows(self) -> int:
        """Of the whole table."""
        return int(self.totals.rows.sum())

    @property
    def is_sample(self) -> bool:
        return self.n_rows > len(self.frame)

    @property
    def shares(self) -> Floats:
        """Each class's expected share of new rows."""
        assert self.codes is not None
        return np.asarray(np.bincount(self.codes, self.weights, len(self.totals.rows)) / self.weights.sum())

    def at(self, rows: ArrayLike) -> Self:
        """The samples that the estimator's `explain` means by these values of `row`."""
        index = np.asarray(rows, dtype=np.int64)
        if self.positions is not None:
            index = np.searchsorted(self.positions, index)
        codes = None if self.codes is None else self.codes[index]
        return type(self)(self.frame[index], self.numbers[index], codes, self.weights[index], self.totals)

    def with_same_dtypes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """New rows with integers and plain dates where the training rows have them, if nothing is lost."""
        columns = []
        for column in rows.iter_columns():
            dtype = self.frame[column.name].dtype
            columns.append(narrowed(column, dtype) if dtype in (pl.Int64, pl.Date) else column)
        return pl.DataFrame(columns)

    def are_most_of(self, rows: pl.DataFrame) -> bool:
        """Whether `rows` are mostly training rows. Where those repeat each other, new ones would as well."""
        own = self.frame[rows.columns]
        hashes = pl.concat([own, rows], how="vertical_relaxed").hash_rows()
        old, new = hashes[: len(own)], hashes[len(own) :]
        return old.is_unique().sum() > len(old) / 2 and new.is_in(old.implode()).sum() > len(new) / 2

    def export(self) -> dict[str, Any]:
        saved = {"columns": export_frame(self.frame), "numbers": self.numbers, "codes": self.codes}
        if self.is_sample or self.positions is not None or (self.weights != 1).any():
            saved |= {"weights": self.weights, "positions": self.positions}
            saved |= {"total_rows": self.totals.rows, "total_weights": self.totals.weights}
        if self.others is not None:
            saved |= {"others": self.others[0], "other_numbers": self.others[1]}
        return saved

    @classmethod
    def restore(cls, state: SavedState, columns: list[str], n_classes: int) -> Self:
        numbers = state.array("numbers", ("rows",), np.int64, low=1)
        frame = import_frame(state, "columns", len(numbers))
        state.require(frame.columns == columns, "columns", "are not those of the model")
        codes = state.indices("codes", ("rows",), n_classes) if n_classes else None
        counts = np.array([len(numbers)]) if codes is None else np.bincount(codes, minlength=n_classes)
        if not state.has("weights"):
            return cls(frame, numbers, codes, np.ones(len(numbers)), Totals(counts, counts.astype(float)))
        totals = Totals(
            state.array("total_rows", counts.shape, np.int64, low=0, high=2**53),
            state.array("total_weights", counts.shape, low=0, high=1e100),
        )
        positions = state.array("positions", ("rows",), np.int64, low=0) if state.has("positions") else None
        state.require(positions is None or (np.diff(positions) > 0).all(), "positions", "are out of order")
        weights = state.array("weights", ("rows",), low=5e-324, high=1e100)
        if (others := state.optional("others", pl.DataFrame)) is None:
            return cls(frame, numbers, codes, weights, totals, positions)
        state.require(others.schema == frame.schema, "others", "have other columns")
        other_numbers = state.array("other_numbers", (len(others),), np.int64, low=1)
        return cls(frame, numbers, codes, weights, totals, positions, (others, other_numbers))


@dataclass(frozen=True, eq=False)
class TableModel:
    """What the commands work with. A model that was saved from Python lacks the fields from `method` on."""

    adapter: EstimatorAdapter
    features: list[str]
    schema: TableSchema  # Of the features, and of every column that has a role.
    rule: DecisionRule | None  # From probabilities to predictions, for every method. None for a regressor.
    goal: str | None  # What the rule was set for.
    held_out: HeldOut | None  # The out-of-fold probabilities from which a goal sets the rule.
    history: History | None = None  # It makes some of the features, from the earlier rows of a log.
    method: str | None = None
    roles: Roles = field(default_factory=Roles)
    options: FitOptions | None = None
    lost_role: str | None = None
    rest: str | None = None  # The label that stands for all but the positive one, if several were merged.
    training: TrainingRows | None = None
    novelty: NoveltyDetector | None = None

    @classmethod
    def of(cls, adapter: EstimatorAdapter, schema: TableSchema, positive: int | None, **fields: Any) -> Self:
        """A model that decides as its estimator does. The default `positive` is the rarest class."""
        rule, training = None, fields.get("training")
        if adapter.labels:
            if positive is None and training is not None:
                positive = positive_class(np.array(adapter.labels), np.bincount(training.codes))
            rule = adapter.own_rule(adapter.default_positive if positive is None else positive)
        return cls(adapter, adapter.features or [], schema, rule, adapter.goal, adapter.held_out, **fields)

    @property
    def id(self) -> str | None:
        return self.roles.id

    @property
    def targets(self) -> list[str]:
        return list(self.roles.targets)

    @property
    def inputs(self) -> list[str]:
        """The features that are columns of the user's table."""
        made = set(self.history.names if self.history else ())
        return [name for name in self.features if name not in made]

    @property
    def log_keys(self) -> list[str]:
        """An event log's time and entities."""
        return [] if self.history is None else [self.history.time, *self.history.entities]

    @property
    def labels(self) -> list[Any]:
        """The classes; none for a regressor."""
        return self.adapter.labels

    @property
    def rarest(self) -> int:
        """The index of the class by which rows are ranked."""
        return 0 if self.rule is None else self.rule.positive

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

    def with_goal(self, goal: str) -> Self:
        """The same model, deciding by another goal."""
        check_goal(goal, self.positive)
        if self.adapter.validates_itself:
            return replace(self, rule=self.adapter.own_rule(self.rarest, goal), goal=goal)
        if self.held_out is None:
            raise RarekinError(
                f"This model has no held-out scores by which to aim at a goal. Give {option('threshold')} "
                f"instead, or fit it again with {option('goal')}."
            )
        counts = np.bincount(self.held_out.codes, self.held_out.weights, minlength=len(self.labels))
        rule = rule_for(Goal.parse(goal), self.held_out, self.rarest, counts / counts.sum())
        return replace(self, rule=rule, goal=goal)

    def with_threshold(self, threshold: float) -> Self:
        """The same model, flagging the rows whose probability is above `threshold`."""
        if not 0 <= threshold <= 1:
            raise RarekinError(f"{option('threshold')} is a probability, from 0 to 1; got {threshold}.")
        if self.positive is None:
            raise needs_a_positive_class(option("threshold"))
        return replace(self, rule=DecisionRule.at(threshold, 2, self.positive), goal=None)

    def with_history(self, source: Path | None, options: ReadOptions) -> Self:
        """The same model, which also knows the rows of its log in this file."""
        return self if source is None else replace(self, history=continued(self.history, source, options))

    def note_shortfall(self) -> None:
        if self.rule is not None and self.rule.shortfall is not None:
            note(self.rule.shortfall)

    def note_if_trained_on(self, frame: pl.DataFrame) -> None:
        if self.training is not None and self.training.are_most_of(frame[self.features]):
            note(
                "Most of these rows are training rows. The model has seen their labels, so it will look "
                "better on them than on new rows."
            )

    def batches(
        self,
        source: Path,
        options: ReadOptions,
        extra: Mapping[str, ColumnSchema] | None = None,
        others: bool = False,
    ) -> Iterator[Batch]:
        """A file's rows, read as the training table was, in constant memory where its format allows.

        `extra` are further columns to read if the file has them. With `others`, its remaining ones come too.
        """
        ids = [] if self.id is None else [self.id]
        schema = self.schema.select(ids + self.features)
        optional = set(extra or ()) - set(schema.names)
        schema = replace(schema, columns=schema.columns | dict(extra or {}) | schema.columns)
        read = read_batches if self.history is None else self.history.read_batches
        with progress.task("Predicting", 1) as advance:
            for batch in read(source, schema, options, [*ids, *optional], others):
                if not batch.start:
                    if ids and self.id not in batch.frame.columns:
                        note(f"The table has no id column {self.id!r}, so its rows are numbered instead.")
                    self.note_if_trained_on(batch.frame)
                for rows in gen_batches(len(batch.frame), _MAX_PROBABILITIES // max(len(self.labels), 1)):
                    share = batch.share * (rows.stop - rows.start) / len(batch.frame)
                    yield Batch(batch.frame[rows], batch.start + rows.start, share)
                    advance(share)

    def save(self, path: Path) -> None:
        record = {
            "method": self.method,
            "targets": self.targets,
            "id": self.id,
            "positive": self.positive,
            "rest": self.rest,
            "options": self.options and self.options.export(),
            "roles": {
                "positive": self.roles.positive,
                "drop": list(self.roles.drop),
                "group": self.roles.group,
                "time": self.roles.time,
                "weight": self.roles.weight,
                "entities": list(self.roles.entities),
            },
            "history": self.history and self.history.export(),
            "reading": self.schema.to_json(),
            "past": self.training and self.training.export(),
            "familiarity": self.novelty and self.novelty.export(),
        } | dict.fromkeys(["held_out", "threshold", "factors", "goal"])
        if not self.adapter.validates_itself:  # Otherwise the estimator saves them.
            record["held_out"] = self.held_out and self.held_out.export()
            if self.rule is not None and self.goal is not None:
                factors = self.rule.factors if self.rule.threshold is None else None
                record |= {"threshold": self.rule.threshold, "factors": factors, "goal": self.goal}
        estimator = self.adapter.estimator
        write_model(path, estimator if self.history is None else self.history.before(estimator), record)


def open_table_model(path: Path, goal: str | None = None, threshold: float | None = None) -> TableModel:
    """The model in a file. It decides as it was saved, unless a goal or a threshold is given."""
    with opened_model(path) as (estimator, record):
        history, estimator = split_history(estimator)
        adapter = EstimatorAdapter(estimator)
        model = record and _restore(adapter, history, record)
    model = model or replace(_wrap_estimator(adapter, path), history=history)
    if goal is not None and threshold is not None:
        raise RarekinError(
            f"A goal sets the threshold, so give {option('goal')} or {option('threshold')}, not both."
        )
    if model.rule is None and (goal, threshold) != (None, None):
        raise RarekinError(
            "This model predicts numbers, so it has no goal or threshold. Leave that option out."
        )
    if goal is not None:
        model = model.with_goal(goal)
    elif threshold is not None:
        model = model.with_threshold(threshold)
    model.note_shortfall()
    return model


def check_goal(goal: str, positive: int | None) -> None:
    if Goal.parse(goal).needs_positive and positive is None:
        raise needs_a_positive_class(f"The goal {goal}")


def _restore(adapter: EstimatorAdapter, history: History | None, record: SavedState) -> TableModel:
    def part(name: str) -> SavedState:
        return SavedState(record.value(name, dict))

    features, n_classes = adapter.features or [], len(adapter.labels)
    record.require(adapter.predicts and features, "model", "makes no predictions from named columns")
    targets = record.values("targets", str)
    record.require(len(targets) == 1 or (targets and not n_classes), "targets", "are too many or too few")
    id_, rest, goal = (record.optional(name, str) for name in ("id", "rest", "goal"))
    roles = Roles(targets, id=id_)
    if record.has("roles"):
        saved = part("roles")
        positive, group, time, weight = (
            saved.optional(n, str) for n in ("positive", "group", "time", "weight")
        )
        drop, entities = saved.values("drop", str), saved.values("entities", str)
        roles = Roles(targets, positive, id_, drop, group, time, weight, entities)
    record.require(rest is None or rest in adapter.labels, "rest", "is no class")
    columns = roles.columns(features)
    schema = TableSchema.from_json(record.value("reading", object))
    record.require(sorted(schema.names) == sorted(columns), "reading", "is of other columns")
    model = TableModel.of(
        adapter,
        schema,
        record.integer("positive", high=1) if n_classes == 2 else None,
        history=history and history.restore(part("history"), schema),
        method=record.value("method", str),
        roles=roles,
        options=FitOptions.restore(part("options")) if record.has("options") else None,
        lost_role=record.optional("lost_role", str),
        rest=rest,
        training=TrainingRows.restore(part("past"), columns, n_classes),
        novelty=NoveltyDetector.restore(part("familiarity"), features) if record.has("familiarity") else None,
    )
    if record.has("held_out"):
        model = replace(model, held_out=HeldOut.restore(part("held_out"), n_classes))
    if record.has("threshold") and n_classes == 2:
        return replace(model.with_threshold(record.number("threshold", 0, 1)), goal=goal)
    if record.has("factors") and n_classes:
        factors = record.array("factors", (n_classes,), low=0)
        return replace(model, rule=DecisionRule(model.rarest, None, factors), goal=goal)
    return model


def _wrap_estimator(adapter: EstimatorAdapter, path: Path) -> TableModel:
    """What can be told of the table from an estimator that was saved from Python."""
    if not adapter.predicts:
        raise RarekinError(
            f"{path} holds a {type(adapter.final).__name__}, and the commands need a regressor, or a "
            "classifier with one target. Open it in Python with rarekin.load."
        )
    if adapter.features is None:
        raise RarekinError(
            f"The model in {path} was fitted on an array, so its columns have no names to match. Fit it on a "
            "data frame, or open it in Python with rarekin.load."
        )
    return TableModel.of(adapter, adapter.schema, None)
