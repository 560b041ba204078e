"""Converts the first file of a kind, and learns how each of its columns is to be read."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from rarekin.notes import note
from rarekin.tables import words
from rarekin.tables.cells import Cells, shown
from rarekin.tables.columns import MOST_CATEGORIES, Column, Kind
from rarekin.tables.conversion import Converter
from rarekin.tables.kinds import judge
from rarekin.tables.numbers import sizes
from rarekin.tables.options import ReadOptions


def infer(
    cells: Cells, roles: Mapping[str, Kind], options: ReadOptions
) -> tuple[pl.DataFrame, dict[str, Column]]:
    """The typed frame, and how each column was read. `roles` are the kinds that the user has fixed.

    The names in `roles` and in `options.text` are spelled as in the file.
    """
    missing = options.gap_words
    columns = {
        name: Column(roles.get(name) or judge(cells, name, missing), missing=missing)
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


def _gaps_in_use(cells: Cells, converted: Mapping[str, pl.Series]) -> set[str]:
    """The words that stand for a gap among this file's numbers and dates."""
    found: set[str] = set()
    for name, values in converted.items():
        if values.null_count() > cells.frame[name].null_count() and cells.frame[name].dtype == pl.String:
            found.update(words.trimmed(cells.frame[name].filter(values.is_null())).drop_nulls().unique())
    return found


def _categories(
    cells: Cells, name: str, column: Column, exact: bool, gaps_in_file: set[str]
) -> tuple[pl.Series, Column]:
    text = words.as_text(cells.frame[name])
    advice = f"To keep the column as written, give --text {name!r}."
    if column.missing or not cells.origin.typed:
        text = words.trimmed(text, column.missing if exact else {*column.missing, *words.GAPS})
    if not exact:
        text = text.str.normalize("NFC")
    if not exact and (gaps := _doubtful_gaps(text, column.kind, gaps_in_file)):
        is_gap = text.is_in(gaps).fill_null(False)
        note(f"{cells.quote(name, is_gap)}, which was read as a gap. {advice}")
        text = text.set(is_gap, None)
        column = replace(column, missing=tuple(sorted({*column.missing, *map(str.lower, gaps)})))
    spellings = words.spellings(text)
    odd = spellings.filter(pl.col("word") != pl.col("usual"))
    if len(odd) and not exact and (column.kind == "label" or not _are_identifiers(spellings)):
        where = cells.quote(name, text == odd["word"][0])
        more = f", and {len(odd) - 1:,} more were respelled" if len(odd) > 1 else ""
        note(f"{where}, which was read as {shown(odd['usual'][0])}{more}. {advice}")
        text = text.replace(odd["word"], odd["usual"])
        spellings = words.spellings(text)
    return text, replace(column, categories=tuple(spellings["word"].head(MOST_CATEGORIES)))


def _doubtful_gaps(text: pl.Series, kind: Kind, gaps_in_file: set[str]) -> list[str]:
    """Those of the words such as NA and None that are gaps in this column."""
    distinct = text.drop_nulls().unique()
    is_doubtful = distinct.str.to_lowercase().is_in(sorted(words.DOUBTFUL_GAPS))
    others = distinct.filter(~is_doubtful)
    gaps = set(distinct.filter(is_doubtful)) & gaps_in_file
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


def _narrowest(stored: pl.Series, values: pl.Series, column: Column) -> pl.Series:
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
