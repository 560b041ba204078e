"""Which rows of a new table a model has already: by ids that their values bear out, or by values alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Array, Integers
from rarekin.tables.keys import id_keys, spelled_as
from rarekin.tables.roles import Roles

NEW = -1

_NEARLY_ALL = 0.9
_MIN_RUN = 10  # So many equal rows in the same order are no coincidence.
# Rows with one id are the same rows if their values agree this much of the way from chance to always.
_MIN_AGREEMENT = 0.25
_DIGITS = 12  # A spreadsheet keeps 15.


class Matches(NamedTuple):
    old: Integers  # For each new row, its position among the old ones, or `NEW`.
    n_reused_ids: int = 0  # Of rows that are new though their id is not, as when each export counts from 1.


class RowMatcher:
    """Finds rows among `rows`, which have these `numbers` in their table, by id and by `columns`."""

    def __init__(self, rows: pl.DataFrame, numbers: Integers, roles: Roles, columns: Sequence[str]) -> None:
        self._rows, self._numbers, self._roles, self._columns = rows, numbers, roles, list(columns)

    def find(self, new: pl.DataFrame, numbers: Integers | None = None, are_known: bool = False) -> Matches:
        """No old row is found twice. With `are_known`, the `numbers` are said to be those of old rows."""
        roles, columns = self._roles, [name for name in self._columns if name in new.columns]
        if self._rows.is_empty() or new.is_empty():
            return Matches(np.full(len(new), NEW))
        old_cells, cells = (_hashes(frame[columns]) for frame in (self._rows, new))
        if roles.id not in new.columns:
            old, own = _combined(old_cells), _combined(cells)
            if numbers is not None and (are_known or len(new) >= _MIN_RUN):
                found = _paired(self._numbers, numbers)
                is_same = (found != NEW) & (old[found] == own)
                if is_same.sum() >= max(_NEARLY_ALL * (found != NEW).sum(), 1 if are_known else _MIN_RUN):
                    return Matches(np.where(is_same, found, NEW))
            return Matches(_by_values(old, own))

        old_ids = self._rows[str(roles.id)]
        ids = spelled_as(new[str(roles.id)], old_ids)
        old_key, key = (each.hash().to_numpy()[:, None] for each in (old_ids, ids))
        found = _by_values(_combined(old_key, old_cells), _combined(key, cells))
        if (
            roles.id in (roles.group, *roles.entities)
            or old_ids.drop_nulls().is_unique().sum() < _NEARLY_ALL * old_ids.count()
        ):
            # The id is a customer's. With the time it may still name a row, though not in a log.
            if roles.time not in columns or roles.entities:
                return Matches(found)
            at = [columns.index(str(roles.time))]
            old_key, key = np.hstack([old_key, old_cells[:, at]]), np.hstack([key, cells[:, at]])
        by_id = _paired(_combined(old_key), _combined(key), only_unique=True)
        pairs = np.flatnonzero((by_id != NEW) & id_keys(ids).is_not_null().to_numpy())
        if not len(pairs):
            return Matches(found)
        agreement = (old_cells[by_id[pairs]] == cells[pairs]).mean(axis=1)
        others = np.random.default_rng(0).integers(len(old_cells), size=max(len(pairs), 1000))
        chance = (old_cells[others] == cells[np.resize(pairs, len(others))]).mean()
        is_same = np.full(len(pairs), agreement.mean() >= chance + _MIN_AGREEMENT * (1 - chance))
        is_same &= (agreement > 0) | (len(columns) < 3)
        found[pairs[is_same]] = by_id[pairs[is_same]]
        return Matches(found, int((found[pairs] == NEW).sum()))


def _hashes(frame: pl.DataFrame) -> Array:
    """(rows, columns): equal for equal values, however they are stored."""

    def comparable(column: pl.Series) -> pl.Series:
        if column.dtype in (pl.Date, pl.Datetime):
            return column.dt.epoch("ms")
        if column.dtype.is_numeric():
            return column.cast(pl.Float64).fill_nan(None).round_sig_figs(_DIGITS) + 0.0
        return column if column.dtype.is_temporal() else id_keys(column)

    columns = (column.hash().set(column.is_null(), 0).to_numpy() for column in map(comparable, frame))
    return np.column_stack([*columns] or [np.zeros(len(frame), np.uint64)])


def _combined(*parts: Array) -> Array:
    cells = np.hstack(parts)
    factors = np.random.default_rng(0).integers(2**63, size=cells.shape[1], dtype=np.uint64) * 2 + 1
    return np.asarray(cells @ factors)


def _paired(old: Array, new: Array, only_unique: bool = False) -> Integers:
    """For each new value, the position of an equal old one: the first copy's for the first, and so on."""
    copy = pl.int_range(pl.len()).over("key").alias("copy")
    theirs, ours = (pl.DataFrame({"key": each}).with_row_index() for each in (old, new))
    if only_unique:
        theirs, ours = (each.filter(pl.col("key").is_unique()) for each in (theirs, ours))
    pairs = ours.with_columns(copy).join(theirs.with_columns(copy), ["key", "copy"])
    found = np.full(len(new), NEW)
    found[pairs["index"].to_numpy()] = pairs["index_right"].to_numpy()
    return found


def _by_values(old: Array, new: Array) -> Integers:
    """Where the old rows repeat each other, new ones would too. Then only a whole run of rows counts."""
    found, repeated = _paired(old, new), 1 - len(np.unique(old)) / len(old)
    if (found != NEW).mean() >= 4 * repeated:
        return found
    found[:] = NEW
    if (at := old.tobytes().rfind(new.tobytes()) // 8) >= 0 and (
        len(new) >= _MIN_RUN or at + len(new) == len(old)
    ):
        found = at + np.arange(len(new))
    elif (at := new.tobytes().find(old.tobytes()) // 8) >= 0:
        found[at : at + len(old)] = np.arange(len(old))
    return found
