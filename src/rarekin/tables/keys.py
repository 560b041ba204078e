"""The columns that name things: when two ids are the same, and which columns are ids."""

import re

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.notes import note
from rarekin.tables.inputs import Columns, columns_of
from rarekin.tables.parsing.strings import as_text, trimmed

_ROWS_TO_PROVE_SERIAL, _SAMPLED_VALUES = 500, 5_000
_ID_NAME = re.compile(r"(?i:(\b|_)(id|no|nr|number|key|ref|reference|code|index|serial)\W*$)|[a-z]I[dD]$")
_SERIAL = r"^[\w.:/#{}+=-]*\d[\w.:/#{}+=-]*$"


def id_keys(ids: pl.Series) -> pl.Series:
    """The one meaning of "the same id": text that is equal for all its spellings, and null for a blank.

    Spellings differ in letter case, in Unicode form, in spacing, in the zeros that a spreadsheet drops or
    adds, and in the apostrophe that keeps a spreadsheet from taking a cell for a formula.
    """
    text = as_text(ids)
    if text.str.contains(r"[^!-~]").any():
        text = trimmed(text.str.normalize("NFKC")).str.replace_all(r"\s+", " ").str.replace_all("[ßẞ]", "ss")
    text = text.str.strip_prefix("'").str.to_lowercase()
    is_padded = text.str.starts_with("0") | text.str.ends_with(".0") | text.str.ends_with(".00")
    if is_padded.any():
        text = text.str.replace(r"^0*([0-9]+?)(?:\.0+)?$", "$1")
    return text.replace("", None)


def spelled_as(ids: pl.Series, known: pl.Series) -> pl.Series:
    """Each id as `known` spells it, where its key leaves no doubt. Other ids stay as they are.

    So ids that differ by case alone, as base64 ones can, stay apart wherever one table holds both.
    """
    ids, known = as_text(ids), as_text(known).drop_nulls().unique()
    if (is_exact := ids.is_in(known.implode())).all():
        return ids
    keys = id_keys(known)
    is_clear = keys.is_unique() & keys.is_not_null()
    clear = keys.filter(is_clear), known.filter(is_clear)
    respelled = id_keys(ids).replace_strict(*clear, default=None, return_dtype=pl.String)
    return ids.zip_with(is_exact.fill_null(True), respelled.fill_null(ids))


def group_names(groups: ArrayLike, n_rows: int) -> tuple[list[str], Array]:
    """The groups' keys, with "" for none, and each row's index among them. They may repeat."""
    spellings, index = _one_column(groups, n_rows, "groups").coded(0)
    text = pl.Series(
        [name and name.encode(errors="backslashreplace").decode() for name in spellings], dtype=pl.String
    )
    return id_keys(text).fill_null("").to_list(), index


def group_codes(groups: ArrayLike, n_rows: int) -> Integers:
    """A number for each row's group, however that is spelled. A row with none is its own group.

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
