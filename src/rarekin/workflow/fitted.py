"""A fitted estimator together with what it must remember of its table. `Model` adds the verbs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from rarekin.core.arrays import Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.files import PUBLIC, Access
from rarekin.core.notes import command
from rarekin.estimators.novelty import NoveltyDetector
from rarekin.tables.roles import Roles
from rarekin.tables.schema import TableSchema
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.history import History, outcomes_in
from rarekin.workflow.matching import NEW, RowMatcher
from rarekin.workflow.options import FitOptions
from rarekin.workflow.tasks import Task
from rarekin.workflow.training_rows import TrainingRows

M = TypeVar("M", bound="FittedModel")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel:
    """A model of an estimator that was fitted in Python lacks the fields from `roles` on."""

    adapter: EstimatorAdapter
    task: Task
    schema: TableSchema  # Of the features, and of every column that has a role.
    history: History | None = None  # It makes some of the features, from the earlier rows of a log.
    access: Access = PUBLIC  # Who may read its rows.
    # The files that it was read from or written to, each with its state then, by which `save` tells a change.
    files: dict[str, tuple[int, ...]] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    options: FitOptions | None = None
    lost_role: str | None = None  # One whose column an early file didn't keep.
    training: TrainingRows | None = None
    novelty: NoveltyDetector | None = None
    last_update: str | None = None  # The digest of what it was given, by which a retry is told.

    @property
    def id(self) -> str | None:
        return self.roles.id

    @property
    def targets(self) -> list[str]:
        return list(self.task.targets)

    @property
    def labels(self) -> list[Any]:
        """The classes; none for a model of amounts."""
        return list(self.task.labels)

    @property
    def threshold(self) -> float | None:
        """Of two classes, the positive one's probability above which a row is flagged."""
        return self.task.threshold

    @property
    def method(self) -> str | None:
        return None if self.options is None else self.options.method_for(self.task)

    @property
    def features(self) -> list[str]:
        """The columns that it learns from."""
        return self.adapter.features

    @cached_property
    def inputs(self) -> list[str]:
        """The features that are columns of the user's table."""
        made = set(self.history.names if self.history else ())
        return [name for name in self.features if name not in made]

    @cached_property
    def row_schema(self) -> TableSchema:
        """Of the id and the features."""
        return self.schema.select([*filter(None, [self.id]), *self.features])

    @property
    def log_keys(self) -> list[str]:
        """An event log's time and entities."""
        return [] if self.history is None else [self.history.time, *self.history.entities]

    @property
    def looks_ahead(self) -> bool:
        """Whether it has a horizon, so that a row's outcome comes from the later rows of its entity."""
        return self.history is not None and self.history.horizon > 0

    def outcomes_in(self, rows: pl.DataFrame, targets: Sequence[str]) -> pl.DataFrame:
        """What it predicts of rows that have their history."""
        return outcomes_in(rows, self.task).to_frame() if self.looks_ahead else rows[list(targets)]

    def scores(self, features: pl.DataFrame) -> Floats:
        return self.task.scores(self.adapter, features)

    def require_training(self, purpose: str) -> TrainingRows:
        if self.training is None:
            raise RarekinError(
                f"This model was saved from Python as a bare estimator, so it lacks the training table "
                f"{purpose}. Make it with {command('fit')}."
            )
        return self.training

    def matcher(self, rows: pl.DataFrame, numbers: Integers) -> RowMatcher:
        columns = dict.fromkeys(
            filter(None, [*self.inputs, *self.log_keys, self.roles.time, self.roles.group])
        )
        return RowMatcher(rows, numbers, self.roles, [name for name in columns if name != self.id])

    def known_outcomes(self, rows: pl.DataFrame, numbers: Integers | None) -> tuple[Floats, Integers]:
        """Each row's outcome if the model has one, else NaN; and its index in `training`, else `NEW`."""
        outcomes, own = np.full(len(rows), np.nan), np.full(len(rows), NEW)
        for index, (frame, kept_numbers) in enumerate(self._kept_tables(rows)):
            found = self.matcher(frame, kept_numbers).find(rows, numbers).old
            own = own if index else found
            if (is_found := found != NEW).any():
                outcomes[is_found] = self.task.outcomes_in(frame[found[is_found]])
        return outcomes, own

    def _kept_tables(self, like: pl.DataFrame) -> Sequence[tuple[pl.DataFrame, Integers]]:
        if (training := self.training) is None:
            return []
        others = [] if training.others is None else [training.others]
        rows = [] if self.history is None else [self.history.decided_rows(self.task, like)]
        log = [(each, np.zeros(len(each), np.int64)) for each in rows]
        return [(training.frame, training.numbers), *others, *log]
