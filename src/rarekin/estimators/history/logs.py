"""A log's ids, and its rows where two logs overlap. `features.py` says what a log is."""

from typing import Any

import numpy as np
import polars as pl

from rarekin.estimators.history.features import LABEL, ROW, TIME
from rarekin.tables.inputs import columns_of
from rarekin.tables.keys import id_keys

_COPY = "copy"


def keys_of(column: Any, exact_spelling: bool = False) -> pl.Series:
    """A table's one column as `id_keys`. With `exact_spelling`, only 7, 7.0 and "007" are one value."""
    codes = None
    if isinstance(column, pl.DataFrame) and column.dtypes[0] == pl.String:
        text = column.to_series()
    elif isinstance(column, pl.DataFrame) and column.dtypes[0].is_integer():
        return column.to_series().cast(pl.String).alias("key")
    elif isinstance(column, pl.DataFrame) and not (
        column.dtypes[0].is_temporal() or column.dtypes[0] == pl.Object
    ):
        cells = column.to_series().alias("cells").to_frame()
        first = cells.with_row_index().select(pl.col("index").first().over("cells")).to_series().to_numpy()
        is_first = first == np.arange(len(first))
        text, codes = columns_of(cells.filter(is_first)).string_series(0), (is_first.cumsum() - 1)[first]
    else:
        values, codes = columns_of(column).coded(0)
        text = pl.Series(values, dtype=pl.String)
    if not exact_spelling:
        keys = id_keys(text)
    else:
        distinct = text.drop_nulls().unique()
        tidy = distinct.str.strip_chars().str.replace(r"^0*([0-9]+?)(\.0+)?$", "$1").replace("", None)
        keys = text if tidy.equals(distinct) else text.replace(distinct, tidy)
    return (keys if codes is None else keys.gather(codes)).alias("key")


def by_time(log: pl.DataFrame) -> pl.DataFrame:
    return log if log[TIME].is_sorted() else log.sort(TIME, maintain_order=True)


def between(log: pl.DataFrame, first: float, last: float) -> pl.DataFrame:
    """The rows of a sorted log from one time up to and including another."""
    return log[log[TIME].search_sorted(first, "left") : log[TIME].search_sorted(last, "right")]


def as_categories(log: pl.DataFrame) -> pl.DataFrame:
    """A quarter of the size, to keep."""
    return log.with_columns(column.cast(pl.Categorical) for column in log if column.dtype == pl.String)


def as_strings(log: pl.DataFrame) -> pl.DataFrame:
    """Comparable with new rows, and in other processes."""
    return log.with_columns(column.cast(pl.String) for column in log if column.dtype == pl.Categorical)


def paired(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """The positions, `old` and `new`, of the rows that two sorted logs share.

    Rows are the same if all that the history uses of them is. Repeats within either are real, and stay.
    """
    none = pl.DataFrame(schema={"old": pl.UInt32, "new": pl.UInt32})
    if not (len(old) and len(new)) or new[TIME][0] > old[TIME][-1]:
        return none
    shared = pl.col(TIME).is_between(max(old[TIME][0], new[TIME][0]), min(old[TIME][-1], new[TIME][-1]))
    columns = [name for name in old.columns if name not in (LABEL, ROW)]
    # In single precision, since a file may have been saved in that.
    same = [pl.col(n).cast(pl.Float32) if n != TIME and old[n].dtype.is_float() else n for n in columns]
    old_rows, new_rows = (
        log.lazy()
        .with_row_index(name)
        .filter(shared)
        .sort(LABEL, descending=True, nulls_last=True, maintain_order=True)
        .select(name, *same)
        .with_columns(pl.int_range(pl.len()).over(columns).alias(_COPY))
        for name, log in (("old", old), ("new", new))
    )
    return (
        new_rows.join(old_rows, on=[*columns, _COPY], nulls_equal=True)
        .sort("new")
        .select(none.columns)
        .collect()
    )


def merged(old: pl.DataFrame, new: pl.DataFrame, pairs: pl.DataFrame | None = None) -> pl.DataFrame:
    """One log of two sorted ones. A row that both have counts once, with the new label if it has one."""
    if len(pairs := paired(old, new) if pairs is None else pairs):
        labels = new[LABEL].gather(pairs["new"]).fill_null(old[LABEL].gather(pairs["old"]))
        new = new.with_columns(new[LABEL].clone().scatter(pairs["new"], labels))
        old = old.filter(~np.isin(np.arange(len(old)), pairs["old"].to_numpy()))
    return by_time(pl.concat([new, old], how="diagonal")) if len(old) else new
