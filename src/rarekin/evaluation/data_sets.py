"""The labelled tables that a comparison runs on, from files, frames or arrays."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin import limits
from rarekin.errors import RarekinError, did_you_mean
from rarekin.estimators.labels import positive_class
from rarekin.estimators.rivals.rows import Integers, as_table, take_rows
from rarekin.notes import note
from rarekin.tables.inputs import columns_of
from rarekin.tables.options import ReadOptions
from rarekin.tables.reading import learn_table

_MANY_CLASSES = 20


@dataclass(frozen=True)
class Roles:
    """What each table's columns are for."""

    target: str | None = None
    positive: Any = None
    group: str | None = None
    drop: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class DataSet:
    name: str
    X: Any
    y: NDArray[Any]
    positive: Any  # None with more than two classes, whose scores are macro averages.
    groups: Integers | None


def gather(tables: Any, roles: Roles, options: ReadOptions) -> list[DataSet]:
    """One table, a list of them or a mapping by name. A table is a path, a frame or a tuple of arrays."""
    if isinstance(tables, Mapping):
        named = [(str(name), table) for name, table in tables.items()]
    else:
        several = isinstance(tables, Iterable) and not (
            _is_path(tables) or _is_arrays(tables) or hasattr(tables, "shape")
        )
        listed = _each_file_once(tables if several else [tables])
        named = list(zip(_names(listed), listed, strict=True))
    if not named:
        raise RarekinError("There is no table to compare the methods on. Give at least one.")
    return [_data_set(name, table, roles, options) for name, table in named]


def _is_path(table: Any) -> bool:
    return isinstance(table, str | os.PathLike)


def _is_arrays(table: Any) -> bool:
    if not (isinstance(table, tuple) and len(table) in (2, 3)) or isinstance(table[1], tuple):
        return False
    return not (_is_path(table[1]) or nw.dependencies.is_into_dataframe(table[1]))


def _each_file_once(tables: Iterable[Any]) -> list[Any]:
    """Overlapping patterns can name a file twice, which the rank tests would take for further evidence."""
    distinct: dict[object, Any] = {}
    for table in tables:
        key = os.path.realpath(table) if _is_path(table) else object()
        if key in distinct:
            note(f"{table} was given twice, and counts once.")
        distinct.setdefault(key, table)
    return list(distinct.values())


def _names(tables: list[Any]) -> list[str]:
    """Each file's name without its extension or, where that repeats, its path. Other tables are numbered."""
    stems = [Path(os.fspath(t).removesuffix(".gz")).stem if _is_path(t) else "table" for t in tables]
    return [
        stem if stems.count(stem) == 1 else os.fspath(table) if _is_path(table) else f"table {number}"
        for number, (table, stem) in enumerate(zip(tables, stems, strict=True), 1)
    ]


def _data_set(name: str, table: Any, roles: Roles, options: ReadOptions) -> DataSet:
    if _is_path(table):
        return _from_file(name, table, roles, options)
    if nw.dependencies.is_into_dataframe(table):
        return _from_frame(name, nw.from_native(table, eager_only=True), roles)
    if not _is_arrays(table):
        raise RarekinError(
            f"A table is a path, a data frame or a tuple (X, y); got {type(table).__name__} for {name!r}."
        )
    if roles.target is not None or roles.group is not None or roles.drop:
        raise RarekinError(
            "target, group and drop name columns of a file or frame. For arrays, give (X, y, groups)."
        )
    return _labelled(name, as_table(table[0]), table[1], table[2] if len(table) > 2 else None, roles.positive)


def _from_file(name: str, path: Any, roles: Roles, options: ReadOptions) -> DataSet:
    targets, groups = (None if column is None else [column] for column in (roles.target, roles.group))
    table = learn_table(path, options, targets=targets, ids=groups or (), drop=list(roles.drop))
    target = table.targets[0]
    try:
        positive = None if roles.positive is None else table.reading.label(target, str(roles.positive))
    except RarekinError as error:
        raise RarekinError(f"{table.name}: {error}") from None
    if not table.features:
        raise RarekinError(f"{table.name} has no column left to learn {target!r} from.")
    members = table.frame[table.ids[0]] if groups else None
    X = table.frame.select(table.features).cast({pl.String: pl.Categorical})
    return _labelled(name, X, table.frame[target], members, positive)


def _from_frame(name: str, frame: nw.DataFrame[Any], roles: Roles) -> DataSet:
    others = [*roles.drop, *([] if roles.group is None else [roles.group])]
    for column in [*others, *([] if roles.target is None else [roles.target])]:
        if column not in frame.columns:
            hint = did_you_mean(str(column), map(str, frame.columns))
            raise RarekinError(f"The table {name!r} has no column {column!r}.{hint}")
    features = [column for column in frame.columns if column not in others and column != roles.target]
    target = features.pop() if roles.target is None and features else roles.target
    if target is None or not features:
        raise RarekinError(f"The table {name!r} needs a target and at least one column to learn it from.")
    X = frame.drop([column for column in frame.columns if column not in features]).to_native()
    groups = None if roles.group is None else frame.get_column(roles.group)
    return _labelled(name, X, frame.get_column(target), groups, roles.positive)


def _labelled(name: str, X: Any, y: Any, groups: Any, positive: Any) -> DataSet:
    cells = _cells(y, len(X), f"labels of {name!r}")
    known = np.flatnonzero([cell is not None for cell in cells])
    if not len(known):
        raise RarekinError(f"No row of {name!r} has a label.")
    if len(known) < len(X):
        message = f"{name}: left out {len(X) - len(known):,} of the {len(X):,} rows, which have no label."
        note(message)
    members = None if groups is None else _numbered(_cells(groups, len(X), f"groups of {name!r}"))[known]
    labels = np.array([cells[row] for row in known])
    if labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise RarekinError(f"The target of {name!r} holds fractions, not classes. Choose another target.")
    return _with_positive(DataSet(name, take_rows(X, known), labels, positive, members))


def _cells(column: Any, n_rows: int, what: str) -> list[Any]:
    """Python values, with None for every gap."""
    series = nw.from_native(column, series_only=True, pass_through=True)
    values = np.array(series.to_list() if isinstance(series, nw.Series) else column, dtype=object)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise RarekinError(f"The {what} have shape {values.shape}; give one for each of its {n_rows:,} rows.")
    return columns_of(values.reshape(n_rows, 1)).cells(0)


def _numbered(groups: list[Any]) -> Integers:
    """A row with no group is a group of its own."""
    numbers: dict[Any, int] = {}
    return np.array([numbers.setdefault(object() if key is None else key, len(numbers)) for key in groups])


def _with_positive(data: DataSet) -> DataSet:
    classes, sizes = np.unique(data.y, return_counts=True)
    if data.positive is not None and data.positive not in classes.tolist():
        hint = did_you_mean(str(data.positive), map(str, classes.tolist()))
        raise RarekinError(f"{data.positive!r} is not one of the classes of {data.name!r}.{hint}")
    if len(classes) <= 2:
        return replace(
            data, positive=classes.tolist()[positive_class(classes, sizes.astype(float), data.positive)]
        )
    if data.positive is None:
        advice = "Is it a column of numbers or ids? Name the one that holds the classes as the target."
        if len(classes) > max(_MANY_CLASSES, len(data.y) / 2):
            raise RarekinError(
                f"The target of {data.name!r} has {len(classes):,} different values in {len(data.y):,} rows, "
                f"so they are no classes. {advice}"
            )
        limits.require(len(classes), limits.CLASSES, f"The number of classes in {data.name!r}", advice)
        return data
    label = str(data.positive)
    rest = "rest" if label != "rest" else "others"
    return replace(data, y=np.where(data.y == data.positive, label, rest), positive=label)
