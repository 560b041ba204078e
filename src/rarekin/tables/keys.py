"""The columns that name things: when two ids are the same, and which columns are ids."""

import re

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.tables.inputs import Columns, columns_of


def group_names(groups: ArrayLike, n_rows: int) -> tuple[list[str], Array]:
    """Names in one letter case and without padding, and each row's index among them. They may repeat."""
    spellings, index = _one_column(groups, n_rows, "groups").coded(0)
    return [(name or "").strip().casefold() for name in spellings], index


def group_codes(groups: ArrayLike, n_rows: int) -> Integers:
    """A number for each row's group, whatever its letter case and padding. A row with none is its own group.

    Named groups are numbered by length and then by name. So their numbers don't depend on the order of the
    rows, and groups that are these numbers already keep them.
    """
    folded, index = group_names(groups, n_rows)
    names = sorted({"", *folded}, key=lambda name: (len(name), name))
    numbers = {name: number for number, name in enumerate(names, -1)}
    codes = np.array([numbers[name] for name in folded])[index]
    codes[codes < 0] = len(names) - 1 + np.arange((codes < 0).sum())
    return np.asarray(codes, dtype=np.int64)


def parse_times(time: ArrayLike, n_rows: int) -> Floats:
    """Numbers, dates or ISO text as numbers that grow with time. Missing ones come first."""
    column = _one_column(time, n_rows, "time")
    try:
        values = column.numbers([0])[:, 0] if column.kind(0) == "number" else column.days(0)
    except RarekinError as error:
        raise RarekinError(str(error).replace("Column 'x0'", "The time")) from None
    missing = np.isnan(values)
    if missing.all() or np.isinf(values).any():
        raise RarekinError("The time is missing in every row, or infinite in one. Give numbers or dates.")
    if missing.any():
        note(f"Rows with no time count as the earliest, so they are never held out: {missing.sum():,}.")
    return np.where(missing, np.nextafter(np.nanmin(values), -np.inf), values)


def _one_column(values: ArrayLike, n_rows: int, name: str) -> Columns:
    array = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise RarekinError(f"{name} has shape {array.shape}; give one value a row, ({n_rows},).")
    return columns_of(array.reshape(-1, 1))


_ROWS_TO_PROVE_SERIAL, _SAMPLED_VALUES = 500, 5_000


_ID_NAME = re.compile(r"(?i:(\b|_)(id|no|nr|number|key|ref|reference|code|index|serial)\W*$)|[a-z]I[dD]$")


_SERIAL = r"^[\w.:/#{}+=-]*\d[\w.:/#{}+=-]*$"


def looks_like_an_id(column: pl.Series) -> bool:
    """Prose and names have a value for each row too, but they are made of words."""
    filled = column.drop_nulls()
    if not (filled.dtype.is_integer() or filled.dtype == pl.String) or filled.n_unique() < 0.95 * len(column):
        return False
    if filled.dtype.is_integer():
        return bool(_counts_up(filled) or filled.is_sorted() or _ID_NAME.search(column.name))
    sample = filled.gather_every(1 + len(filled) // _SAMPLED_VALUES)
    is_serial = sample.str.contains(_SERIAL) & ~sample.str.contains(r"[^ -~]|[a-z]{4}.*[._/-].*[a-z]{3}")
    is_token = not sample.str.contains(r"[^!-~]").any() and sample.str.len_bytes().n_unique() == 1
    stems = sample.str.replace_all(r"\d+", "")  # As of Claim 17 and Claim 18.
    return is_token or is_serial.sum() > 0.8 * len(sample) or stems.n_unique() <= len(sample) / 10


def is_serial_number(column: pl.Series) -> bool:
    """Whether whole numbers count the rows. In a short table any might seem to, so its name must say so."""
    is_plausible = len(column) >= _ROWS_TO_PROVE_SERIAL or _ID_NAME.search(column.name)
    return bool(is_plausible and column.n_unique() >= 0.95 * len(column) and _counts_up(column.drop_nulls()))


def _counts_up(filled: pl.Series) -> bool:
    return bool(np.ptp(filled.cast(pl.Float64).to_numpy()) < 2 * len(filled))
