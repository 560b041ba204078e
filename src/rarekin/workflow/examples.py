"""The labelled rows to learn from, with each column in its role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.errors import RarekinError
from rarekin.notes import note
from rarekin.tables.names import squeezed
from rarekin.tables.options import ReadOptions
from rarekin.tables.reading import Table, learn_table
from rarekin.workflow.classes import Classes


@dataclass(frozen=True)
class Roles:
    """Column names as the user typed them. With no targets, the file must declare its own."""

    targets: Sequence[str] = ()
    positive: str | None = None
    id: str | None = None
    drop: Sequence[str] = ()
    group: str | None = None
    time: str | None = None


@dataclass(frozen=True, eq=False)
class Examples:
    table: Table = field(repr=False)
    kept: NDArray[np.int64]  # The rows of the table that have a label.
    feature_names: list[str]
    id: str | None
    group: str | None
    time: str | None
    classes: Classes | None  # None when the targets are numbers.

    @property
    def targets(self) -> list[str]:
        return list(self.table.targets)

    @property
    def n_rows(self) -> int:
        return len(self.kept)

    @cached_property
    def frame(self) -> pl.DataFrame:
        return self.table.frame if self.n_rows == len(self.table.frame) else self.table.frame[self.kept]

    @property
    def features(self) -> pl.DataFrame:
        return self.frame[self.feature_names]

    @property
    def X(self) -> pl.DataFrame:
        """The features to fit on. Text is categorical, so that no estimator infers its type again."""
        return self.features.cast({pl.String: pl.Categorical})

    @property
    def y(self) -> NDArray[Any]:
        if self.classes is not None:
            return self.classes.labels[self.classes.codes]
        values = self.frame[self.targets].cast(pl.Float64).to_numpy()
        return values if len(self.targets) > 1 else values[:, 0]

    @property
    def groups(self) -> NDArray[np.int64] | None:
        """A number for each row's group, whatever its letter case. A row with none is a group by itself."""
        if self.group is None:
            return None
        numbers = self.frame[self.group].str.strip_chars().str.to_lowercase().replace("", None).rank("dense")
        alone = np.arange(self.n_rows) + self.n_rows + 1
        return np.where(numbers.is_null().to_numpy(), alone, numbers.fill_null(0).to_numpy())

    @property
    def times(self) -> NDArray[np.int64] | None:
        """Each row's rank in time. Rows with no time count as the earliest."""
        if self.time is None:
            return None
        return self.frame[self.time].rank("dense").fill_null(0).to_numpy().astype(np.int64)

    def place(self, row: int) -> str:
        return self.table.place(int(self.kept[row]))


def read_examples(source: Path, options: ReadOptions, roles: Roles, numeric_targets: bool) -> Examples:
    _check_roles(roles, numeric_targets)
    table = learn_table(
        source,
        options,
        targets=list(roles.targets) or None,
        ids=list(dict.fromkeys(name for name in (roles.id, roles.group) if name is not None)),
        drop=[name for name in roles.drop if not _alike(name, roles.time)],
        numeric_targets=numeric_targets,
    )
    if not roles.targets and table.declared_target is None:
        raise RarekinError(
            f"Say which column of {table.name} to predict, as in --target {table.targets[0]!r}."
        )
    id_, group, time = (name and table.column(name) for name in (roles.id, roles.group, roles.time))
    if time is not None:
        _check_times(table, time)
    features = [name for name in table.features if name != time]
    _check_features(table, features)

    kept = labelled_rows(table.frame[table.targets], table.name)
    classes = None
    if not numeric_targets:
        target = table.targets[0]
        positive = None if roles.positive is None else table.reading.label(target, roles.positive)
        classes = Classes.of(table.frame[target].gather(kept), positive)
    return Examples(table, kept, features, id_, group, time, classes)


def labelled_rows(targets: pl.DataFrame, table_name: str) -> NDArray[np.int64]:
    """The rows that have every target, with a note on the others."""
    kept = np.flatnonzero(np.all([column.is_not_null().to_numpy() for column in targets], axis=0))
    names = " or ".join(map(repr, targets.columns))
    if not len(kept):
        raise RarekinError(f"No row of {table_name} has a label in {names}. Fill that column in first.")
    if left_out := len(targets) - len(kept):
        rows = "1 row has" if left_out == 1 else f"{left_out:,} rows have"
        note(f"{rows} no label in {names}, and {'is' if left_out == 1 else 'are'} left out.")
    return kept


def _check_roles(roles: Roles, numeric_targets: bool) -> None:
    if len(roles.targets) > 1 and not numeric_targets:
        raise RarekinError("Give one --target. Only --method knn-regressor takes several.")
    if roles.positive is not None and numeric_targets:
        raise RarekinError("--positive names a class, but this method predicts numbers. Leave it out.")
    clashes = [
        *(("--group", roles.group, "--target", target) for target in roles.targets),
        ("--time", roles.time, "--id", roles.id),
        ("--time", roles.time, "--group", roles.group),
    ]
    for flag, name, other_flag, other_name in clashes:
        if _alike(name, other_name):
            raise RarekinError(f"Column {name!r} can't be both {flag} and {other_flag}. Leave one out.")


def _alike(name: str | None, other: str | None) -> bool:
    return name is not None and other is not None and squeezed(name) == squeezed(other)


def _check_features(table: Table, features: list[str]) -> None:
    if not features:
        raise RarekinError(f"No column of {table.name} is left to learn from. Add some, or drop fewer.")
    for name, dtype in table.frame[features].schema.items():
        if dtype.is_nested() or dtype == pl.Binary:
            what = "several values in each cell" if dtype.is_nested() else "raw bytes"
            raise RarekinError(
                f"Column {name!r} holds {what}. Leave it out with --drop, or give --text for categories."
            )


def _check_times(table: Table, time: str) -> None:
    column = table.frame[time]
    if time in table.targets or not (column.dtype.is_temporal() or column.dtype.is_numeric()):
        raise RarekinError(
            f"--time needs a column of dates or numbers, other than the target; {time!r} isn't."
        )
    if column.drop_nulls().n_unique() < 2:
        raise RarekinError(f"--time needs earlier and later rows, but {time!r} is the same in all of them.")
