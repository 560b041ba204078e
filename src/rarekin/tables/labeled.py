"""Labelled tables from files, frames and arrays, with each column in its role and the classes encoded."""

import re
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
from rarekin.tables.formats.opening import Location
from rarekin.tables.inputs import as_table, columns_of, take_rows
from rarekin.tables.keys import group_codes
from rarekin.tables.labels import choose_positive, positive_class
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing.raw import RawTable
from rarekin.tables.read import Table, infer_and_read
from rarekin.tables.roles import Roles, check_roles, same_column

_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})$"
# Digits with marks between them and perhaps a sign, a currency or a unit. A leading zero shows a code.
_AMOUNT = re.compile(r"\W{0,4}([A-Z]{1,3}\W{1,2})?(?!0\d)\d[\d.,'\s]*([eE][+-]?\d+)?(\s[A-Z]{3})?\W{0,3}")
_MANY_CLASSES = 20
_UNKNOWN = -1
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
        """Each sample's rank in time, or NaN."""
        if self.roles.time is None:
            return None
        return self.frame[self.roles.time].rank("dense").cast(pl.Float64).to_numpy()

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


def read_labeled(
    source: Location | list[Location],
    options: ReadOptions,
    roles: Roles,
    *,
    regression: bool = False,
    strict: bool = True,
) -> LabeledFile:
    """Read a file to learn from, or a list of files with the same columns.

    A `strict` reading needs two classes, and a target that is given or declared. Otherwise the last free
    column will do, and a single class is for the caller to report.
    """
    table = read_by_roles(source, options, roles, regression=regression, strict=strict)
    return labeled(table, roles, text=options.text, regression=regression, strict=strict)


def read_by_roles(
    source: Location | Sequence[Location | RawTable],
    options: ReadOptions,
    roles: Roles,
    *,
    regression: bool = False,
    strict: bool = True,
) -> Table:
    """The first half of `read_labeled`."""
    check_roles(roles, regression)
    if roles.weight is not None:
        options = replace(options, number=[*options.number, roles.weight])
    needed = (roles.time, roles.weight)
    table = infer_and_read(
        source,
        options,
        targets=list(roles.targets) or None,
        ids=roles.ids,
        drop=[name for name in roles.drop if not any(same_column(name, other) for other in needed)],
        numeric_targets=regression,
    )
    if strict and not (roles.targets or table.declared_target):
        example = option("target", table.targets[0])
        raise RarekinError(f"Say which column of {table.name} to predict, as in {example}.")
    return table


def labeled(
    table: Table, roles: Roles, *, text: Sequence[str] = (), regression: bool = False, strict: bool = True
) -> LabeledFile:
    """The samples of a table that has been read. `text` are the columns that were declared categorical."""
    named = (roles.id, roles.group, roles.time, roles.weight)
    id_, group, time, weight = (name and table.column(name) for name in named)
    entities = list(dict.fromkeys(map(table.column, roles.entities)))
    roles = Roles(table.targets, roles.positive, id_, roles.drop, group, time, weight, entities)
    if time is not None:
        _check_times(table, time)
    features = [name for name in table.features if name not in (time, weight)]
    if features or not entities:
        _check_features(table, features)
    rows = _labeled_rows(table, table.targets)
    if weight is not None:
        rows = _rows_with_weight(table, rows, weight)
    classes = None if regression else _classes_in_file(table, rows, roles.positive, text)
    if strict and classes is not None and len(classes.labels) < 2:
        raise RarekinError(
            f"The target {table.targets[0]!r} holds only one class ({classes.names[0]!r}), so there is "
            f"nothing to tell apart. Add rows of another class, or choose another {option('target')}."
        )
    data = samples_of(table, rows, features, roles, classes)
    if data.weights is None or classes is None or classes.positive is None or roles.positive is not None:
        return data
    rarest = choose_positive(classes.labels, classes.codes, data.weights)
    return replace(data, classes=replace(classes, positive=rarest))


def labeled_like(
    table: Table, features: list[str], targets: list[str], classes: Classes | None
) -> LabeledFile:
    """The labelled rows of a table that was read by a model's schema, encoded as the model's `classes`."""
    rows = _labeled_rows(table, targets)
    if classes is not None:
        codes = known_codes(table.frame[targets[0]].gather(rows), classes)
        rows, classes = rows[codes != _UNKNOWN], replace(classes, codes=codes[codes != _UNKNOWN])
    return samples_of(table, rows, features, Roles(targets), classes)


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
    return LabeledFile(table.name, X, y, classes, groups, table, rows, roles, weights, rows + 1, totals)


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


def _labeled_rows(table: Table, targets: list[str]) -> Integers:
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


def _rows_with_weight(table: Table, rows: Integers, name: str) -> Integers:
    """Those of `rows` that weigh more than 0."""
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


def _classes_in_file(table: Table, rows: Integers, positive: Label | None, text: Sequence[str]) -> Classes:
    target = table.frame[table.targets[0]].gather(rows)
    labels = target.unique().sort()
    codes, index = labels.search_sorted(target).to_numpy().astype(np.int64), None
    if positive is None:
        is_text = any(same_column(name, target.name) for name in text)
        remedy = None if is_text else f"give {option('text', [target.name])}"
        _check_classes(labels.to_list(), len(rows), f"The target {target.name!r} of {table.name}", remedy)
    else:
        try:
            index = labels.to_list().index(table.schema.label(target.name, str(positive)))
        except RarekinError as error:
            raise RarekinError(f"{table.name}: {error}") from None
    if labels.str.contains(_WHOLE_NUMBER).all():
        labels = labels.cast(pl.Int64)
    return Classes.of(labels.to_numpy(), codes, index)


def known_codes(labels: pl.Series, classes: Classes) -> Integers:
    """Each label's index among `classes`, or -1, with a note, if it is none of them."""
    index = {name: code for code, name in enumerate(classes.names)}
    default = _UNKNOWN if classes.rest is None else index[classes.rest]
    codes = labels.replace_strict(index, default=default, return_dtype=pl.Int64).to_numpy()
    if unknown := labels.filter(codes == _UNKNOWN).to_list():
        found = ", ".join(map(repr, list(dict.fromkeys(unknown))[:5]))
        if len(unknown) == len(labels):
            known = ", ".join(map(repr, classes.names[:12]))
            raise RarekinError(f"Column {labels.name!r} holds {found}, but the model's classes are {known}.")
        note(f"Rows left out because the model doesn't know their label ({found}): {len(unknown):,}.")
    return codes


def _check_classes(labels: list[Any], n_rows: int, target: str, remedy: str | None) -> None:
    """Refuse ids and amounts. `remedy` says how to declare numbers to be classes, unless that is done."""
    advice = "Choose a target with a few labels or, to predict a number, fit the method knn-regressor."
    if len(labels) > max(_MANY_CLASSES, n_rows / 2):
        raise RarekinError(
            f"{target} has {len(labels):,} different values in {n_rows:,} rows, so they are no classes. "
            + advice
        )
    if remedy is not None and len(labels) > _MANY_CLASSES and _are_amounts(labels):
        raise RarekinError(
            f"{target} holds {len(labels):,} different numbers, such as {labels[len(labels) // 2]}, which "
            f"look like amounts and not like classes. {advice} If they are the codes of classes, {remedy}."
        )
    limits.require(len(labels), limits.CLASSES, "The number of classes", advice)


def _are_amounts(labels: list[Any]) -> bool:
    """Whether nearly all are numbers, other than the consecutive ones by which classes are often numbered."""
    texts = [str(label).removesuffix(".0") for label in labels]
    counted = set(map(str, range(len(texts) + len(texts) // 10 + 1)))
    n_numbers = sum(bool(_AMOUNT.fullmatch(text)) for text in texts)
    return n_numbers > 0.9 * len(texts) and not counted.issuperset(texts)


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
    if column.drop_nulls().n_unique() < 2:
        raise RarekinError(f"{flag} needs earlier and later rows, but {time!r} is the same in all of them.")
