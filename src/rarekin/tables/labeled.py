"""Labelled tables from files, frames and arrays, with each column in its role and the classes encoded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from rarekin.core import limits
from rarekin.core.arrays import Array, Floats, Integers, Label
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.tables.inputs import as_table, columns_of, take_rows
from rarekin.tables.keys import group_codes, id_keys
from rarekin.tables.labels import choose_positive, positive_class
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.patterns import refuse_packed_times
from rarekin.tables.read import Table, infer_and_read
from rarekin.tables.roles import Roles, check_roles, same_column
from rarekin.tables.sources import Source
from rarekin.tables.targets import MANY_CLASSES, are_amounts

_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"
UNKNOWN = -1  # In place of a class's index.
_MAX_BLANK_KEYS = 0.2
_HEAVIEST = 1e50


class Totals(NamedTuple):
    """For each class, or once for a regression: the whole table's rows, and the sum of their weights."""

    rows: Integers
    weights: Floats


@dataclass(frozen=True, eq=False)
class Classes:
    labels: Array  # Sorted. From a file: integers if every label is written as one, else strings.
    codes: Integers  # Each sample's index in `labels`.
    positive: int | None  # None when more than two classes count equally.
    rest: str | None = None  # The label that stands for all but the positive one, if several were merged.

    @classmethod
    def of(cls, labels: Array, codes: Integers, positive: int | None) -> Self:
        """From distinct labels in any order. A positive class is set against the rest."""
        rest = None
        if positive is not None and len(labels) > 2:
            name = str(labels[positive])
            rest = "rest" if name != "rest" else "other"
            labels = np.where(np.arange(len(labels)) == positive, name, rest).astype(object)
        labels, index = np.unique(labels, return_inverse=True)
        codes = index[codes].astype(np.int64)
        if positive is not None:
            positive = int(index[positive])
        elif len(labels) <= 2:
            positive = positive_class(labels, np.bincount(codes))
        return cls(labels, codes, positive, rest)

    @property
    def names(self) -> list[str]:
        return [str(label) for label in self.labels]

    @property
    def counts(self) -> Integers:
        return np.bincount(self.codes, minlength=len(self.labels))

    @property
    def positive_label(self) -> Label | None:
        return None if self.positive is None else self.labels.tolist()[self.positive]


@dataclass(frozen=True, eq=False)
class LabeledTable:
    """The samples that have a label."""

    name: str
    X: Any  # In the kind of frame or array that was given; from a file, a polars frame.
    y: Array
    classes: Classes | None  # None when the targets are numbers.
    groups: Integers | None

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def positive(self) -> Label | None:
        """The positive class's label, if there is one."""
        return None if self.classes is None else self.classes.positive_label


@dataclass(frozen=True, eq=False)
class LabeledFile(LabeledTable):
    """A labelled table that also knows its other columns, how each was read, and where its rows stand."""

    table: Table
    rows: Integers  # The rows of `table` that are samples.
    roles: Roles  # As the file spells them.
    weights: Floats | None  # From the weight column, and from `take`. None if every sample counts once.
    numbers: Integers  # Each sample's number in the whole table, counted from 1.
    totals: Totals

    @cached_property
    def frame(self) -> pl.DataFrame:
        """Every column of the samples, as it was read."""
        return _take(self.table.frame, self.rows)

    @property
    def features(self) -> pl.DataFrame:
        return self.frame.select(self.X.columns)

    @property
    def times(self) -> Floats | None:
        return None if self.roles.time is None else times_of(self.frame[self.roles.time])

    def location(self, sample: int) -> str:
        return self.table.place(int(self.rows[sample]))

    @property
    def codes(self) -> Integers:
        """Each sample's index in `totals`."""
        return np.zeros(self.n_rows, np.int64) if self.classes is None else self.classes.codes

    @property
    def is_sample(self) -> bool:
        return bool(self.totals.rows.sum() > self.n_rows)

    def take(self, samples: Integers, weights: Floats | None = None) -> Self:
        """These samples as a table of their own or, with `weights`, standing for the whole table.

        The weights are scaled so that each class keeps its total.
        """
        part = replace(
            self,
            X=self.X[samples],
            y=self.y[samples],
            classes=self.classes and replace(self.classes, codes=self.classes.codes[samples]),
            groups=None if self.groups is None else self.groups[samples],
            rows=self.rows[samples],
            weights=None if self.weights is None else self.weights[samples],
            numbers=self.numbers[samples],
        )
        if weights is None:
            return replace(part, totals=totals_of(part.codes, part.weights, len(self.totals.rows)))
        sums = np.bincount(part.codes, weights, len(self.totals.rows))
        return replace(part, weights=weights * self.totals.weights[part.codes] / sums[part.codes])


def times_of(column: pl.Series) -> Floats:
    """Dates as days since 1970, other times as their own numbers, and NaN for none."""
    if column.dtype in (pl.Date, pl.Datetime):
        return (column.dt.epoch("us") / 86_400e6).to_numpy()
    return column.to_physical().cast(pl.Float64).to_numpy()


def read_labeled(source: Source, options: ReadOptions, roles: Roles) -> LabeledFile:
    """Read a file of classes. The default target is the declared one, or else the last free column."""
    table = read_by_roles(source, options, roles, list(roles.targets) or None)
    roles = roles_in(table, roles)
    rows = rows_that_count(table, labeled_rows(table, table.targets), roles)
    return samples_of(table, rows, features_in(table, roles), roles, classes_in(table, rows, roles, options))


def read_by_roles(
    source: Source,
    options: ReadOptions,
    roles: Roles,
    targets: list[str] | None,
    regression: bool | None = False,
) -> Table:
    """Read a table to learn from, or a list of tables. With `regression=None`, the target's cells decide."""
    check_roles(roles, bool(regression))
    if roles.weight is not None:
        options = replace(options, number=[*options.number, roles.weight])
    needed = (roles.time, roles.weight)
    return infer_and_read(
        source,
        options,
        targets=targets,
        ids=roles.ids,
        drop=[name for name in roles.drop if not any(same_column(name, other) for other in needed)],
        numeric_targets=regression,
        positive=roles.positive,
    )


def roles_in(table: Table, roles: Roles) -> Roles:
    """As the table spells them. A column that doesn't suit its role is refused."""
    spelled = {
        role: (name := getattr(roles, role)) and table.column(name)
        for role in ("id", "group", "time", "weight")
    }
    entities = list(dict.fromkeys(map(table.column, roles.entities)))
    roles = replace(roles, targets=table.targets, entities=entities, **spelled)
    if roles.time is not None:
        _check_times(table, roles.time)
    for name in filter(None, [roles.group, *entities]):
        _check_filled_down(table, name)
    return roles


def features_in(table: Table, roles: Roles) -> list[str]:
    features = [name for name in table.features if name not in (roles.time, roles.weight)]
    if features or not roles.entities:
        _check_features(table, features)
    return features


def from_frame(name: str, native: Any, roles: Roles) -> LabeledTable:
    """Split a pandas, polars or Arrow table by its roles. The default target is the last free column."""
    check_roles(roles, regression=False)
    frame = nw.from_native(native, eager_only=True)
    others = [*roles.targets, *roles.drop, *([] if roles.group is None else [roles.group])]
    for column in others:
        if column not in frame.columns:
            hint = did_you_mean(str(column), map(str, frame.columns))
            raise RarekinError(f"The table {name!r} has no column {column!r}.{hint}")
    features = [column for column in frame.columns if column not in others]
    if len(features) < 2 - len(roles.targets):
        raise RarekinError(f"The table {name!r} needs a target and at least one column to learn it from.")
    target = roles.targets[0] if roles.targets else features.pop()
    X = frame.drop([column for column in frame.columns if column not in features]).to_native()
    groups = None if roles.group is None else frame.get_column(roles.group)
    return from_arrays(name, X, frame.get_column(target), groups, roles.positive)


def from_arrays(name: str, X: Any, y: Any, groups: Any, positive: Label | None) -> LabeledTable:
    X = as_table(X)
    values = _values(y, len(X), f"labels of {name!r}")
    rows = _rows_with_labels(np.array([value is not None for value in values]), name, "")
    labels, codes = np.unique(np.array([values[row] for row in rows]), return_inverse=True)
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise RarekinError(f"The target of {name!r} holds fractions, not classes. Choose another target.")
    known = labels.tolist()
    if positive is None:
        remedy = "give them as strings" if labels.dtype.kind in "iuf" else None
        _check_classes(known, len(rows), f"The target of {name!r}", remedy)
    elif positive not in known:
        hint = did_you_mean(str(positive), map(str, known))
        raise RarekinError(f"{positive!r} is not one of the classes of {name!r}.{hint}")
    classes = Classes.of(labels, codes, None if positive is None else known.index(positive))
    if groups is not None:
        groups = _values(groups, len(X), f"groups of {name!r}")
        groups = group_codes([groups[row] for row in rows], len(rows))
    return LabeledTable(name, take_rows(X, rows), classes.labels[classes.codes], classes, groups)


def samples_of(
    table: Table, rows: Integers, features: list[str], roles: Roles, classes: Classes | None
) -> LabeledFile:
    """These rows of a table, whose labels `classes` encodes."""
    frame = _take(table.frame, rows)
    if classes is None:
        y = frame[list(roles.targets)].cast(pl.Float64).to_numpy()
        y = y if y.shape[1] > 1 else y[:, 0]
    else:
        y = classes.labels[classes.codes]
    groups = None if roles.group is None else group_codes(frame[roles.group], len(rows))
    # Text is categorical, so that no estimator infers its type again.
    X = frame.select(features).cast({pl.String: pl.Categorical})
    weights = None if roles.weight is None else frame[roles.weight].cast(pl.Float64).to_numpy()
    if classes is None:
        totals = totals_of(np.zeros(len(rows), np.int64), weights, 1)
    else:
        totals = totals_of(classes.codes, weights, len(classes.labels))
    return LabeledFile(
        name=table.name,
        X=X,
        y=y,
        classes=classes,
        groups=groups,
        table=table,
        rows=rows,
        roles=roles,
        weights=weights,
        numbers=rows + 1,
        totals=totals,
    )


def totals_of(codes: Integers, weights: Floats | None, n_classes: int) -> Totals:
    return Totals(np.bincount(codes, None, n_classes), np.bincount(codes, weights, n_classes).astype(float))


def _take(frame: pl.DataFrame, rows: Integers) -> pl.DataFrame:
    return frame if len(rows) == len(frame) else frame[rows]


def _values(column: Any, n_rows: int, what: str) -> list[Any]:
    """Python values, with None for every missing one."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    values = np.array(series.to_list() if isinstance(series, nw.Series) else column, dtype=object)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise RarekinError(f"The {what} have shape {values.shape}; give one for each of its {n_rows:,} rows.")
    return columns_of(values.reshape(n_rows, 1)).cells(0)


def labeled_rows(table: Table, targets: Sequence[str]) -> Integers:
    has_label = np.all([table.frame[name].is_not_null().to_numpy() for name in targets], axis=0)
    return _rows_with_labels(has_label, table.name, " in " + " or ".join(map(repr, targets)))


def checked_weights(table: Table, rows: Integers, name: str) -> Floats:
    weights = table.frame[name].gather(rows).cast(pl.Float64).to_numpy()
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights <= _HEAVIEST)))):
        found = "is empty" if np.isnan(weights[wrong[0]]) else f"holds {weights[wrong[0]]:g}"
        raise RarekinError(
            f"{table.name}, {table.place(rows[wrong[0]])}: the weight column {name!r} {found}. Give every "
            f"labelled row a weight from 0 to {_HEAVIEST:g}."
        )
    return weights


def rows_that_count(table: Table, rows: Integers, roles: Roles) -> Integers:
    """Those of `rows` that weigh more than 0."""
    if (name := roles.weight) is None:
        return rows
    weights = checked_weights(table, rows, name)
    if not weights.any():
        raise RarekinError(f"The weight column {name!r} is 0 in every labelled row. Some row must count.")
    note_weightless(int((weights == 0).sum()), name)
    return rows[weights > 0]


def note_weightless(left_out: int, name: str) -> None:
    if left_out:
        note(f"Rows left out because their {name!r} is 0: {left_out:,}.")


def _rows_with_labels(has_label: Array, name: str, where: str) -> Integers:
    if not has_label.any():
        raise RarekinError(f"No row of {name} has a label{where}. Fill that column in first.")
    note_unlabeled(int((~has_label).sum()), name, where)
    return np.flatnonzero(has_label)


def note_unlabeled(left_out: int, name: str, where: str) -> None:
    if left_out:
        rows, are = ("1 row has", "is") if left_out == 1 else (f"{left_out:,} rows have", "are")
        note(f"In {name}, {rows} no label{where}, and {are} left out.")


def classes_in(table: Table, rows: Integers, roles: Roles, options: ReadOptions) -> Classes:
    """The classes of these rows, which have labels. The positive one is the given one, or else the rarer."""
    target, positive = table.frame[table.targets[0]].gather(rows), roles.positive
    labels = target.unique().sort()
    codes, index = labels.search_sorted(target).to_numpy().astype(np.int64), None
    if positive is None:
        is_text = any(same_column(name, target.name) for name in options.text)
        remedy = None if is_text else f"give {option('text', [target.name])}"
        _check_classes(labels.to_list(), len(rows), f"The target {target.name!r} of {table.name}", remedy)
    else:
        try:
            index = labels.to_list().index(table.schema.label(target.name, str(positive)))
        except RarekinError as error:
            raise RarekinError(f"{table.name}: {error}") from None
    if labels.str.contains(_WHOLE_NUMBER).all():
        labels = labels.cast(pl.Int64)
    classes = Classes.of(labels.to_numpy(), codes, index)
    if roles.weight is None or classes.positive is None or positive is not None:
        return classes
    weights = checked_weights(table, rows, roles.weight)
    return replace(classes, positive=choose_positive(classes.labels, classes.codes, weights))


def _check_classes(labels: list[Any], n_rows: int, target: str, remedy: str | None) -> None:
    """Refuse ids and amounts. `remedy` says how to declare numbers to be classes, unless that is done."""
    advice = "Choose a target with a few labels or, to predict a number, fit it with the default method."
    if len(labels) > max(MANY_CLASSES, n_rows / 2):
        raise RarekinError(
            f"{target} has {len(labels):,} different values in {n_rows:,} rows, so they are no classes. "
            + advice
        )
    if remedy is not None and len(labels) > MANY_CLASSES and are_amounts(pl.Series([*map(str, labels)] * 2)):
        raise RarekinError(
            f"{target} holds {len(labels):,} different numbers, such as {labels[len(labels) // 2]}, which "
            f"look like amounts and not like classes. {advice} If they are the codes of classes, {remedy}."
        )
    limits.require(len(labels), limits.CLASSES, "The number of classes", advice)


def _check_features(table: Table, features: list[str]) -> None:
    if not features:
        raise RarekinError(f"No column of {table.name} is left to learn from. Add some, or drop fewer.")
    for name, dtype in table.frame[features].schema.items():
        if dtype.is_nested():
            raise RarekinError(
                f"Column {name!r} holds several values in each cell. Leave it out with {option('drop')}, "
                f"or give {option('text')} for categories."
            )


def _check_times(table: Table, time: str) -> None:
    column, flag = table.frame[time], option("time")
    if time in table.targets or not (column.dtype.is_temporal() or column.dtype.is_numeric()):
        raise RarekinError(
            f"{flag} needs a column of dates or numbers, other than the target; {time!r} isn't."
        )
    if column.dtype.is_numeric():
        refuse_packed_times(column, time)
    if column.drop_nulls().n_unique() < 2:
        raise RarekinError(f"{flag} needs earlier and later rows, but {time!r} is the same in all of them.")


def _check_filled_down(table: Table, name: str) -> None:
    """Refuse keys that stand only on the first of their rows, as in a pivot table."""
    keys = id_keys(table.frame[name])
    if keys.null_count() > _MAX_BLANK_KEYS * len(keys) and keys.drop_nulls().is_unique().all():
        raise RarekinError(
            f"Column {name!r} is empty in {keys.null_count():,} of {len(keys):,} rows, and no value of it "
            "repeats, so it links no rows. If a value stands for the rows below it, fill it down."
        )
