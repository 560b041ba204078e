"""Converts the first file of a kind, and learns how each of its columns is to be read."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import cast

import polars as pl

from rarekin.notes import note
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, strings
from rarekin.tables.parsing.convert import Converter
from rarekin.tables.parsing.numbers import parse_numbers, sizes
from rarekin.tables.parsing.raw import RawTable, shown
from rarekin.tables.schema import MAX_CATEGORIES, ColumnKind, ColumnSchema, kind_of


def infer(
    cells: RawTable, roles: Mapping[str, ColumnKind], options: ReadOptions
) -> tuple[pl.DataFrame, dict[str, ColumnSchema]]:
    """The typed frame, and how each column was read. `roles` are the kinds that the user has fixed.

    The names in `roles` and in `options.text` are spelled as in the file.
    """
    missing = options.missing_tokens
    columns = {
        name: ColumnSchema(roles.get(name) or infer_kind(cells, name, missing), missing=missing)
        for name in cells.frame.columns
    }
    wordy = [name for name, column in columns.items() if column.kind in ("text", "label")]
    converter = Converter(
        {name: column for name, column in columns.items() if column.kind not in ("text", "label")}, options
    )
    values = converter.convert(cells).to_dict()
    columns |= converter.seen

    gaps_in_file = _gaps_in_use(cells, values) if wordy else set()
    for name in wordy:
        exact = cells.origin.typed or name in options.text
        values[name], columns[name] = _categories(cells, name, columns[name], exact, gaps_in_file)
    for name, column in columns.items():
        values[name] = _narrowest(cells.frame[name], values[name], column)
        if column.kind == "number" and (found := sizes(values[name])):
            columns[name] = replace(column, size=found.median, largest=found.largest)
    return pl.DataFrame([values[name] for name in columns]), columns


def _gaps_in_use(cells: RawTable, converted: Mapping[str, pl.Series]) -> set[str]:
    """The words that stand for a gap among this file's numbers and dates."""
    found: set[str] = set()
    for name, values in converted.items():
        if values.null_count() > cells.frame[name].null_count() and cells.frame[name].dtype == pl.String:
            found.update(strings.trimmed(cells.frame[name].filter(values.is_null())).drop_nulls().unique())
    return found


def _categories(
    cells: RawTable, name: str, column: ColumnSchema, exact: bool, gaps_in_file: set[str]
) -> tuple[pl.Series, ColumnSchema]:
    text = strings.as_text(cells.frame[name])
    advice = f"To keep the column as written, give --text {name!r}."
    if column.missing or not cells.origin.typed:
        text = strings.trimmed(text, column.missing if exact else {*column.missing, *strings.MISSING})
    if not exact:
        text = text.str.normalize("NFC")
    if not exact and (gaps := _doubtful_gaps(text, column.kind, gaps_in_file)):
        is_gap = text.is_in(gaps).fill_null(False)
        note(f"{cells.quote(name, is_gap)}, which was read as a gap. {advice}")
        text = text.set(is_gap, None)
        column = replace(column, missing=tuple(sorted({*column.missing, *map(str.lower, gaps)})))
    spellings = strings.spellings(text)
    odd = spellings.filter(pl.col("word") != pl.col("usual"))
    if len(odd) and not exact and (column.kind == "label" or not _are_identifiers(spellings)):
        where = cells.quote(name, text == odd["word"][0])
        more = f", and {len(odd) - 1:,} more were respelled" if len(odd) > 1 else ""
        note(f"{where}, which was read as {shown(odd['usual'][0])}{more}. {advice}")
        text = text.replace(odd["word"], odd["usual"])
        spellings = strings.spellings(text)
    return text, replace(column, categories=tuple(spellings["word"].head(MAX_CATEGORIES)))


def _doubtful_gaps(text: pl.Series, kind: ColumnKind, gaps_in_file: set[str]) -> list[str]:
    """Those of the words such as NA and None that are gaps in this column."""
    distinct = text.drop_nulls().unique()
    is_ambiguous = distinct.str.to_lowercase().is_in(sorted(strings.AMBIGUOUS_MISSING))
    others = distinct.filter(~is_ambiguous)
    gaps = set(distinct.filter(is_ambiguous)) & gaps_in_file
    if kind == "label":
        return sorted(gap for gap in gaps if gap.lower() != "none" and len(others) > 1)
    if (others.str.contains("^[A-Z]{2}$") & ~others.is_in(["NO", "OK"])).any():
        gaps.discard("NA")
    elif "NA" in distinct and not others.str.contains("^[A-Z]{2,5}$").any():
        gaps.add("NA")
    return sorted(gaps)


def _are_identifiers(spellings: pl.DataFrame) -> bool:
    """Where hardly a value repeats, aB1 and Ab1 are two things."""
    rows = spellings["count"].sum()
    return 2 * spellings["usual"].n_unique() > rows and (
        rows > 20 or spellings["word"].str.contains(r"\d").all()
    )


def _narrowest(stored: pl.Series, values: pl.Series, column: ColumnSchema) -> pl.Series:
    """Whole numbers as integers and whole days as dates, and a stored type as it was."""
    same_gaps = stored.null_count() == values.null_count()
    if column.kind == "date" and stored.dtype != pl.Datetime:
        return values.cast(pl.Date) if (values == values.dt.truncate("1d")).all() else values
    if column.kind != "number" or values.count() == 0:
        return values
    if stored.dtype != pl.String:
        return stored if same_gaps and (stored.dtype.is_integer() or stored.dtype.is_float()) else values
    whole = stored.cast(pl.Int64, strict=False)
    if whole.null_count() == values.null_count() and (whole.is_null() == values.is_null()).all():
        return whole
    is_whole = ((values == values.floor()) & (values.abs() < 2**53)).all()
    return values.cast(pl.Int64) if is_whole and not stored.str.contains(r"\d[.,]0{1,2}\b").any() else values


# With no more distinct numbers than this, a column such as 1, 2, 3, "more" may well be categories.
_FEW_VALUES = 10
_SAMPLE = 2000
# "Sales to date" are no dates.
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?<![^a-z]to[ _.-])(date|datum|fecha)(?![a-z]))|[a-z](?<!To)Date\b")
# A spreadsheet's count of days, from 2000 to 2040.
_RECENT_DAYS = (36_526, 51_136)
_READABLE: dict[ColumnKind, Callable[[pl.Series], pl.Series]] = {
    "number": lambda text: parse_numbers(text).values.readable,
    "date": lambda text: dates.parse_dates(text).readable,
    "time": lambda text: dates.parse_times(text).is_not_null(),
}


def infer_kind(cells: RawTable, name: str, missing: Collection[str]) -> ColumnKind:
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
        column = strings.trimmed(strings.as_text(column), {*missing, *strings.ALL_MISSING})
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


def _are_codes(cells: RawTable, name: str, numerals: pl.Series) -> bool:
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


def _are_days(cells: RawTable, name: str, figures: pl.Series) -> bool:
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


def _kind_of_text(cells: RawTable, name: str, text: pl.Series) -> ColumnKind:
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


def _is_all(cells: RawTable, name: str, text: pl.Series, readable: pl.Series, kind: str) -> bool:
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
