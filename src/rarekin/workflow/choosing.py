"""Picks the rows that the user asks about out of a table of any length."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from rarekin.errors import RarekinError, did_you_mean
from rarekin.tables.reading import Batch
from rarekin.workflow.predictions import apart, named_predictions, riskiest, row_names
from rarekin.workflow.table_model import TableModel

_IDS_SEARCHED_FOR_A_HINT = 5_000


class Chosen(NamedTuple):
    features: pl.DataFrame
    predictions: pl.DataFrame


def choose_rows(model: TableModel, batches: Iterable[Batch], ids: Sequence[str], top: int | None) -> Chosen:
    """The rows with these ids, or all if there are none; with `top`, only the riskiest of those."""
    parts: Iterable[tuple[pl.Series, pl.DataFrame]] = (
        (row_names(model, batch.frame, batch.start), batch.frame[model.features]) for batch in batches
    )
    if ids:
        parts = [_rows_named(parts, ids)]
    answered = (_with_features(named_predictions(model, names, rows), rows) for names, rows in parts)
    kept = pl.concat(answered) if top is None else riskiest(model, answered, top)
    return Chosen(kept.to_series(-1).struct.unnest(), kept[:, :-1])


def _with_features(predictions: pl.DataFrame, features: pl.DataFrame) -> pl.DataFrame:
    """The features go along as one column, since they may have any names."""
    return predictions.hstack([features.to_struct(apart("features", predictions.columns))])


def _rows_named(
    parts: Iterable[tuple[pl.Series, pl.DataFrame]], ids: Sequence[str]
) -> tuple[pl.Series, pl.DataFrame]:
    """In the order asked. Case and stray spaces are forgiven when no id matches exactly."""
    wanted = _folded(pl.Series(ids)).to_list()
    found_names, found_rows, n_rows = [], [], 0
    first_names: list[str] = []
    for names, rows in parts:
        matching = _folded(names).is_in(wanted)
        found_names.append(names.filter(matching))
        found_rows.append(rows.filter(matching))
        first_names += names.drop_nulls().head(_IDS_SEARCHED_FOR_A_HINT - len(first_names)).to_list()
        n_rows += len(names)

    names = pl.concat(found_names)
    order: list[int] = []
    for typed, folded in zip(ids, wanted, strict=True):
        places = (names.cast(pl.String) == typed).arg_true().to_list()
        places = places or (_folded(names) == folded).arg_true().to_list()
        if not places:
            numbered = f" Rows are numbered from 1 to {n_rows:,}."
            hint = did_you_mean(typed, first_names) if names.dtype == pl.String else numbered
            raise RarekinError(f"The table has no {names.name} {typed!r}.{hint}")
        order += places
    order = list(dict.fromkeys(order))
    return names.gather(order), pl.concat(found_rows)[order]


def _folded(names: pl.Series) -> pl.Series:
    return names.cast(pl.String).str.strip_chars().str.to_lowercase()
