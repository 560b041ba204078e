"""Works out what each column of a file holds, and converts it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import polars as pl

from rarekin.tables import dates, words
from rarekin.tables.cells import Cells, note, shown
from rarekin.tables.columns import MOST_CATEGORIES, Column, Kind, kind_of
from rarekin.tables.conversion import Converter
from rarekin.tables.numbers import parse_numbers, typical_size
from rarekin.tables.options import ReadOptions

# With no more distinct numbers than this, a column such as 1, 2, 3, "more" may well be categories.
_FEW_VALUES = 10
_SAMPLE = 2000
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(date|datum|fecha)(?![a-z]))|[a-z]Date\b")
_READABLE: dict[Kind, Callable[[pl.Series], pl.Series]] = {
    "number": lambda text: parse_numbers(text).values.readable,
    "date": lambda text: dates.parse_dates(text).readable,
    "time": lambda text: dates.parse_times(text).is_not_null(),
}


def infer(
    cells: Cells, roles: Mapping[str, Kind], options: ReadOptions
) -> tuple[pl.DataFrame, dict[str, Column]]:
    """The typed frame, and how each column was read. `roles` are the kinds that the user has fixed.

    The names in `roles` and in `options.text` are spelled as in the file.
    """
    missing = tuple(sorted({word.strip().lower() for word in options.missing}))
    columns = {
        name: Column(roles.get(name) or _kind(cells, name, missing), missing=missing)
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
        if column.kind == "number":
            columns[name] = replace(column, size=typical_size(values[name]))
    return pl.DataFrame([values[name] for name in columns]), columns


def _kind(cells: Cells, name: str, missing: tuple[str, ...]) -> Kind:
    stored = cells.frame[name]
    if cells.origin.typed:
        if stored.dtype == pl.String and _all_numerals(stored) and stored.n_unique() > 5 * _FEW_VALUES:
            note(
                f"{cells.origin.name} stores the numbers in column {name!r} as text, so they are categories."
            )
        return kind_of(stored.dtype)
    kind = _kind_of_text(cells, name, missing) if stored.dtype == pl.String else "number"
    if kind == "number" and _DATE_NAME.search(name):
        text = words.trimmed(words.as_text(stored), {*missing, *words.GAPS, *words.DOUBTFUL_GAPS})
        if 0 < dates.from_numbers(text.cast(pl.Float64, strict=False)).count() == text.count():
            return "date"
    return kind


def _all_numerals(text: pl.Series) -> bool:
    return text.cast(pl.Float64, strict=False).null_count() == text.null_count()


def _kind_of_text(cells: Cells, name: str, missing: tuple[str, ...]) -> Kind:
    text = cells.frame[name]
    if not _all_numerals(text):
        text = words.trimmed(text, {*missing, *words.GAPS, *words.DOUBTFUL_GAPS})
        if text.count() == 0:
            return "text" if words.trimmed(cells.frame[name], words.GAPS).count() else "number"
    if _all_numerals(text):
        is_code = text.str.contains(r"^0\d+$|^\d{20,}$")
        if not is_code.any() or text.str.contains(".", literal=True).any():
            return "number"
        note(f"{cells.quote(name, is_code)}, which looks like a code, so the column was read as text.")
        return "text"

    if text.str.to_lowercase().is_in(list(words.BOOLEANS)).all():
        return "boolean"
    with_digits = text.filter(text.str.contains(r"\d").fill_null(False))
    sample = with_digits.gather_every(1 + len(with_digits) // _SAMPLE)
    if sample.is_empty():
        return "text"
    for kind, readable in _READABLE.items():
        if 2 * readable(sample).sum() >= len(sample):
            return kind if _is_all(cells, name, text, readable(text), kind) else "text"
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
