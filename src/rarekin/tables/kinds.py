"""Judges what each column of a file holds: numbers, dates, times, booleans or text."""

import re
from collections.abc import Callable, Collection
from typing import cast

import polars as pl

from rarekin.notes import note
from rarekin.tables import dates, words
from rarekin.tables.cells import Cells, shown
from rarekin.tables.columns import Kind, kind_of
from rarekin.tables.numbers import parse_numbers

# With no more distinct numbers than this, a column such as 1, 2, 3, "more" may well be categories.
_FEW_VALUES = 10
_SAMPLE = 2000
# "Sales to date" are no dates.
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?<![^a-z]to[ _.-])(date|datum|fecha)(?![a-z]))|[a-z](?<!To)Date\b")
# A spreadsheet's count of days, from 2000 to 2040.
_RECENT_DAYS = (36_526, 51_136)
_READABLE: dict[Kind, Callable[[pl.Series], pl.Series]] = {
    "number": lambda text: parse_numbers(text).values.readable,
    "date": lambda text: dates.parse_dates(text).readable,
    "time": lambda text: dates.parse_times(text).is_not_null(),
}


def judge(cells: Cells, name: str, missing: Collection[str]) -> Kind:
    """`missing` are the user's own words for a gap."""
    column = cells.frame[name]
    if cells.origin.typed:
        if column.dtype == pl.String and _figures(column) is not None and column.n_unique() > 5 * _FEW_VALUES:
            note(
                f"{cells.origin.name} stores the numbers in column {name!r} as text, so they are categories. "
                f"To read them as numbers, give --number {name!r}."
            )
        return kind_of(column.dtype)
    figures = _figures(column)
    if figures is None or missing:
        column = words.trimmed(words.as_text(column), {*missing, *words.ALL_GAPS})
        figures = _figures(column)
    if column.count() == 0:
        # Text, so that whatever a later file holds here is accepted.
        return "text"
    if figures is None:
        return _kind_of_text(cells, name, column)
    if column.dtype == pl.String and _are_codes(cells, name, column):
        return "text"
    return "date" if _are_days(cells, name, figures) else "number"


def _figures(column: pl.Series) -> pl.Series | None:
    figures = column.cast(pl.Float64, strict=False)
    return figures if figures.null_count() == column.null_count() else None


def _are_codes(cells: Cells, name: str, numerals: pl.Series) -> bool:
    is_code = numerals.str.contains(r"^(?:0\d+|\+\d{9,}|\d{20,})$")
    if not is_code.any() or numerals.str.contains(".", literal=True).any():
        return False
    # One 05 among 7, 12 and 130 is a slip. Among postcodes, which have one length, it is not.
    if 20 * is_code.sum() < numerals.count() and numerals.str.len_bytes().drop_nulls().n_unique() > 1:
        return False
    note(
        f"{cells.quote(name, is_code)}, which looks like a code, so the column was read as text. "
        f"To read it as numbers, give --number {name!r}."
    )
    return True


def _are_days(cells: Cells, name: str, figures: pl.Series) -> bool:
    if _DATE_NAME.search(name):
        return dates.from_numbers(figures).count() == figures.count()
    low, high = _RECENT_DAYS
    ends = cast("tuple[float, float]", (figures.min(), figures.max()))
    if figures.count() > _FEW_VALUES and low <= ends[0] < ends[1] <= high:
        note(
            f"{cells.quote(name, figures.is_not_null())}, and was read as numbers. If these are a "
            "spreadsheet's dates, format them as dates, or put the word 'date' in the column's name."
        )
    return False


def _kind_of_text(cells: Cells, name: str, text: pl.Series) -> Kind:
    distinct = text.drop_nulls().unique()
    booleans = distinct.filter(distinct.str.contains("(?i)^(true|false)$"))
    if len(booleans):
        return "boolean" if _is_all(cells, name, text, text.is_in(booleans.implode()), "boolean") else "text"
    with_digits = text.filter(text.str.contains(r"\d").fill_null(False))
    sample = with_digits.gather_every(1 + len(with_digits) // _SAMPLE)
    if sample.is_empty():
        return "text"
    for kind, readable in _READABLE.items():
        if 2 * readable(sample).sum() >= len(sample):
            return kind if _is_all(cells, name, text, readable(text), kind) else "text"
    like_dates = text.str.contains(r"^.{6,20}\b\d\d?[:.]\d\d[:.]\d\d\b.{0,20}$")
    if 2 * like_dates.sum() > text.count():
        note(
            f"{cells.quote(name, like_dates)}, which is no spelling of a date that rarekin knows, so its "
            "values are categories. Write dates like 2024-01-31 17:30."
        )
    return "text"


def _is_all(cells: Cells, name: str, text: pl.Series, readable: pl.Series, kind: str) -> bool:
    """Whether every cell is of the kind. A few strays are refused, and many make it text, with a note."""
    is_stray = text.is_not_null() & ~readable
    strays, others = text.filter(is_stray), text.filter(readable)
    if strays.is_empty():
        return True
    are_slips = len(strays) == 1 < len(others) or (
        others.n_unique() > _FEW_VALUES and (strays.n_unique() <= 3 or 10 * len(strays) < len(others))
    )
    if are_slips:
        cells.refuse(
            name,
            is_stray,
            f"but {len(others):,} of its {text.count():,} values are {kind}s. Correct it; or give "
            f"--missing {shown(strays[0])} if it stands for a gap; or --text {name!r} for categories.",
        )
    if len(others) >= len(strays):
        note(f"{cells.quote(name, is_stray)} and other text beside {kind}s, so its values are categories.")
    return False
