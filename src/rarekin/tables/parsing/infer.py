"""Infers what each column of a training table holds, and converts it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import cast

import polars as pl

from rarekin.core import notes
from rarekin.core.notes import note, option
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, patterns, strings
from rarekin.tables.parsing.convert import Converter, exact_integers
from rarekin.tables.parsing.numbers import CURRENCY, is_same_unit, magnitudes, parse_numbers
from rarekin.tables.parsing.raw import CellError, RawTable, shown
from rarekin.tables.schema import MAX_CATEGORIES, ColumnKind, ColumnSchema, kind_of

# With no more distinct numbers than this, a column such as 1, 2, 3, "more" may well be categories.
_FEW_VALUES = 10
# Up to this many, whole numbers that are stored as strings are taken for codes. One-hot encoding keeps all.
_FEW_CODES = 64
_SAMPLE = 2000
# "Sales to date" are no dates.
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?<![^a-z]to[ _.-])(date|datum|fecha)(?![a-z]))|[a-z](?<!To)Date\b")
_CALENDAR_NAME = re.compile(r"(?i)(?<![a-z])(day|month|period|time|timestamp|dt|dob|ymd|yy+mm(dd)?)(?![a-z])")
_BIRTH_NAME = re.compile(r"(?i)birth|geb(urt|oren|oorte)|naissance|nacimiento|(?<![a-z])(dob|born)(?![a-z])")
# A spreadsheet's count of days, from 2000 to 2040.
_RECENT_DAYS = (36_526, 51_136)
_READABLE: dict[ColumnKind, Callable[[pl.Series], pl.Series]] = {
    # The dash in 3-day is no minus.
    "number": lambda text: parse_numbers(text).values.readable & ~text.str.contains(r"\d-[a-z]"),
    "date": lambda text: dates.parse_dates(text, dates.starts_with_short_year(text)).readable,
    "time": lambda text: dates.parse_times(text).is_not_null(),
    "duration": lambda text: dates.parse_durations(text).is_not_null(),
}
_YEAR = r"(?:19|20)\d\d"
_UNKNOWN_DATE = (
    r"^.{6,20}\b\d\d?[:.]\d\d[:.]\d\d\b.{0,20}$|^\d{1,4}[-/]\d\d?[-/]\d\d\d?\d?\b.{2,20}:"
    rf"|^{_YEAR}(-?W\d\d(-?\d)?$| ?(\p{{Lo}}|\. )\D{{0,3}}\d)|^\d\d?[./-]\d\d?[./-]{_YEAR}\b"
    rf"|(?i)^(\d\d?\W+({'|'.join(dates.MONTHS)})|({'|'.join(dates.MONTHS)})\W+\d\d?)$"
)
# Cells that look like dates, and why they can't be read. The first that applies is told.
_UNREAD_DATES = {
    r"^\p{L}{0,4} ?\d{1,3} ?(\p{Lo} ?\d\d? ?){2}\p{Lo}": "whose short year may count from an era",
    rf"^({_YEAR}(\D{{1,3}}\d\d?){{2}}|(\d\d?\D{{1,3}}){{2}}{_YEAR})(\D*\p{{L}}\D*\d|\D+\d.*\p{{L}})": (
        "whose words beside the time may mean a zone or a half of the day"
    ),
    rf"^(\d\d?\W*[\p{{L}}\p{{M}}. ]{{3,20}}\W*{_YEAR}\b|{_YEAR}\W+\p{{L}}{{3,12}}\W+\d\d?\W*$)": (
        "whose word may be a month in a language that rarekin doesn't know"
    ),
    _UNKNOWN_DATE: "which is no spelling of a date that rarekin knows",
}
_WORDS = "|".join([*dates.MONTHS, "mon|tue|wed|thu|fri|sat|sun"])
_CURRENCY = CURRENCY.replace(r"\p{Sc}", "[$£€¥₹]")
# How anything that the parsers can read starts. In Python's dialect, to spare plain text their cost.
MAY_BE_VALUE = re.compile(
    rf"[\W_]*(?:\d|{_CURRENCY}\W*\d|(?i:(?:{_WORDS})\D*\d|q\d\W\d{{4}}|p(t|-?\d+d))"
    r"|[^\W\d]{1,5}(?: ?\d+ ?[a-z]*[^\0-\x7f]|\.? \d+[.,]\d))"
)

Inferred = tuple[dict[str, pl.Series], dict[str, ColumnSchema]]


def infer(
    raw: RawTable, roles: Mapping[str, ColumnKind], options: ReadOptions, keep_types: bool
) -> tuple[pl.DataFrame, dict[str, ColumnSchema]]:
    """The typed frame, and the schema of each column.

    `roles` are the kinds that the user has fixed. Their names, and those in `options.text`, are spelled as in
    the file. With `keep_types`, the columns of a typed format keep the types that it declares.
    """
    missing, kinds = options.missing_tokens, {}
    for column in raw.frame:
        if column.name in roles:
            kinds[column.name] = roles[column.name]
        elif not raw.origin.typed:
            kinds[column.name] = infer_kind(raw, column.name, options)
        elif keep_types:
            kinds[column.name] = "other" if column.dtype == pl.Binary else kind_of(column.dtype)
        elif column.dtype.is_numeric() and _packed_pattern(raw, column.name, options):
            kinds[column.name] = "date"
        else:
            # An empty column is text, so that whatever a later file holds there is accepted.
            kinds[column.name] = kind_of(column.dtype) if column.count() else "text"
    values, columns = _convert(raw, {n: k for n, k in kinds.items() if k not in ("text", "label")}, options)
    if raw.origin.typed and not keep_types:
        free = [column for column in raw.frame if column.dtype == pl.String and column.name not in roles]
        found = infer_stored_strings(replace(raw, frame=pl.DataFrame(free)), options)
        values, columns = values | found[0], columns | found[1]

    textual = [name for name in kinds if name not in columns]
    markers = _markers_in_use(raw, values) if textual else set()
    for name in textual:
        exact = raw.origin.typed or name in options.text
        schema = ColumnSchema(kinds[name], missing=missing)
        values[name], columns[name] = _categories(raw, name, schema, exact, markers)
    frame = pl.DataFrame([_narrowest(raw.frame[name], values[name], columns[name]) for name in kinds])
    if not keep_types:  # NumPy has no such integers.
        frame = frame.cast({pl.Int128: pl.Float64, pl.UInt128: pl.Float64})
    return frame, {name: columns[name] for name in kinds}


def infer_stored_strings(raw: RawTable, options: ReadOptions) -> Inferred:
    """The values and schemas of those string columns of a frame or a typed file that hold numbers or dates.

    The rules are a text file's, except that these strings may have been meant as text: a column that a text
    file would be refused for stays text, with a note.
    """
    kinds: dict[str, ColumnKind] = {}
    for column in raw.frame:
        try:
            if (kind := _kind_of_strings(raw, column, options)) != "text":
                kinds[column.name] = kind
        except CellError as error:
            note(f"{error.finding} As it is, each of its values is taken as a category.")
    while True:
        try:
            with notes.collected() as messages:
                inferred = _convert(raw, kinds, options)
            break
        except CellError as error:
            note(f"{error} As it is, each of its values is taken as a category.")
            del kinds[error.column]
    for message in messages:
        note(message)
    return inferred


def infer_kind(raw: RawTable, name: str, options: ReadOptions) -> ColumnKind:
    """What a column of text holds."""
    column = raw.frame[name]
    numbers = _as_floats(column)
    if numbers is None or options.missing:
        column = strings.trimmed(strings.as_text(column), _gaps(options))
        numbers = _as_floats(column)
    if column.count() == 0:
        return "text"
    if numbers is None:
        return _kind_of_text(raw, name, column, options.dates)
    if _packed_pattern(raw, name, options, numbers):
        return "date"
    if column.dtype == pl.String and _are_codes(raw, name, column):
        return "text"
    return "date" if _are_days(raw, name, numbers) else "number"


def _kind_of_strings(raw: RawTable, column: pl.Series, options: ReadOptions) -> ColumnKind:
    """No reader leaves plain numbers as strings, so these may be codes that were made strings on purpose."""
    name, filled = column.name, column.is_not_null()
    if not column.str.contains(r"\d").any() or column.str.contains(r"^\d{16,}$").any():
        return "text"
    kind = infer_kind(raw, name, options)
    if kind != "number" or _as_floats(column) is None:
        return kind
    if column.drop_nulls().n_unique() <= _FEW_CODES and column.str.contains(r"^\d+$").all():
        remark = "and other whole numbers as strings, which were taken for categories."
        note(raw.message(name, filled, remark, f"To read them as numbers, give {option('number', [name])}."))
        return "text"
    remark = "and other numbers as strings, which were read as numbers."
    note(raw.message(name, filled, remark, f"If they are codes, give {option('text', [name])}."))
    return kind


def _convert(raw: RawTable, kinds: Mapping[str, ColumnKind], options: ReadOptions) -> Inferred:
    columns = {name: ColumnSchema(kind, missing=options.missing_tokens) for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if kind == "date":
            pattern = _packed_pattern(raw, name, options)
            columns[name] = replace(
                columns[name], century=century_of(raw.origin.label(name)), pattern=pattern
            )
            if pattern:
                remark = f"and was read as a {columns[name].describe()}."
                advice = f"If it is no date, give {option('number', [name])}."
                note(raw.message(name, raw.frame[name].is_not_null(), remark, advice))
    converter = Converter(columns, options)
    values = converter.convert(raw).to_dict()
    for name, kind in kinds.items():
        if kind == "number":
            converter.context.record(name, **magnitudes(values[name].to_numpy()))
    return values, converter.context.seen


def century_of(name: str) -> str | None:
    """A date column's `century` before any of its cells is seen."""
    return "past" if _BIRTH_NAME.search(name) else None


def _as_floats(column: pl.Series) -> pl.Series | None:
    numbers = column.cast(pl.Float64, strict=False)
    return numbers if numbers.null_count() == column.null_count() else None


def _are_codes(raw: RawTable, name: str, numerals: pl.Series) -> bool:
    is_code = numerals.str.contains(r"^(?:0\d+|\+\d{9,}|\d{20,})$")
    if (is_long := numerals.str.contains(r"^\d{19}$")).any():
        is_code |= is_long & numerals.cast(pl.Int64, strict=False).is_null()
    if not is_code.any() or numerals.str.contains(".", literal=True).any():
        return False
    # One 05 among 7, 12 and 130 is a slip. Among postcodes, which have one length, it is not.
    if 20 * is_code.sum() < numerals.count() and numerals.str.len_bytes().drop_nulls().n_unique() > 1:
        return False
    _note_codes(raw, name, is_code, f"To read it as numbers, give {option('number', [name])}.")
    return True


def _note_codes(raw: RawTable, name: str, where: pl.Series, advice: str = "") -> None:
    if not raw.origin.typed:
        note(raw.message(name, where, "which looks like a code, so the column was read as text.", advice))


def _packed_pattern(
    raw: RawTable, name: str, options: ReadOptions, numbers: pl.Series | None = None
) -> str | None:
    """The pattern of a column of packed dates. `numbers` are its values, if they are at hand."""
    column, label = raw.frame[name], raw.origin.label(name)
    numbers = column if numbers is None and column.dtype.is_numeric() else numbers
    if column.dtype.is_temporal() or (numbers is not None and not (numbers.cast(pl.Float64) > 10_000).any()):
        return None
    if column.dtype == pl.String or options.missing:
        # Trimming takes time, so a sample comes first.
        if not patterns.packed_dates(
            strings.trimmed(strings.as_text(column.drop_nulls().head(1000)), _gaps(options))
        ):
            return None
        column = strings.trimmed(strings.as_text(column), _gaps(options))
    if not (found := patterns.packed_dates(column, options.dates)):
        return None
    text = strings.as_text(column)
    fits, has_year = patterns.fits(text, found[0]), "%Y" in found[0]
    n_strays = text.filter(~fits).drop_nulls().n_unique()
    is_named = bool(_DATE_NAME.search(label) or _CALENDAR_NAME.search(label))
    if not patterns.is_beyond_chance(text, found[0]) or n_strays > 3:
        # Five digits may as well be a spreadsheet's count of days.
        is_plain = is_named if has_year else _DATE_NAME.search(label) and (text.str.len_bytes() == 6).any()
        return patterns.settled(raw, name, text, found) if is_plain and not n_strays else None
    if not (has_year or is_named or options.dates == patterns.order_of(found[0])):
        # Codes of regions and products are made of pairs of digits too.
        advice = f"If it holds dates, give their order, as in {option('dates', patterns.order_of(found[0]))}."
        note(raw.message(name, fits, "which may be a date or a code, and was not read as a date.", advice))
        return None
    if n_strays and not is_named and text.filter(fits).n_unique() <= 2 * _FEW_VALUES:
        return None
    raw.refuse(
        name,
        text.is_not_null() & ~fits,
        "but its other values are dates.",
        f"Correct it; or give it with {option('missing')} if it stands for a gap; or give "
        f"{option('number', [name])} if they are no dates.",
    )
    return patterns.settled(raw, name, text, found)


def _gaps(options: ReadOptions) -> set[str]:
    return {*options.missing_tokens, *strings.ALL_MISSING}


def _are_days(raw: RawTable, name: str, numbers: pl.Series) -> bool:
    if _DATE_NAME.search(raw.origin.label(name)):
        return dates.from_numbers(numbers).count() == numbers.count()
    low, high = _RECENT_DAYS
    ends = cast("tuple[float, float]", (numbers.min(), numbers.max()))
    if numbers.count() > _FEW_VALUES and low <= ends[0] < ends[1] <= high:
        remark = (
            "and was read as numbers. If these are a spreadsheet's dates, format them as dates, or put the "
            "word 'date' in the column's name."
        )
        note(raw.message(name, numbers.is_not_null(), remark))
    return False


def _kind_of_text(raw: RawTable, name: str, text: pl.Series, order: str | None) -> ColumnKind:
    if (is_boolean := text.str.contains("(?i)^(true|false)$")).any():
        return "boolean" if _is_all(raw, name, text, is_boolean.fill_null(False), "boolean") else "text"
    with_digits = text.filter(text.str.contains(r"\d").fill_null(False))
    sample = with_digits.gather_every(1 + len(with_digits) // _SAMPLE)
    if 2 * sum(bool(MAY_BE_VALUE.match(value)) for value in sample.to_list()) < max(len(sample), 1):
        return "text"
    if _are_durations(sample) and _are_durations(text):
        return "duration"
    if 2 * dates.parse_months(sample).count() >= len(sample) and not _are_seasons(sample):
        is_date = dates.parse_months(text).is_not_null() | dates.parse_dates(text).readable
        if is_date.sum() < text.count():
            note(raw.message(name, is_date, "and other text beside dates, so it is read as categories."))
        return "date" if is_date.sum() == text.count() else "text"
    for kind, readable in _READABLE.items():
        # A few values such as 70:30 are ratios.
        if (kind != "duration" or sample.n_unique() > _FEW_VALUES) and 2 * readable(sample).sum() >= len(
            sample
        ):
            is_readable = readable(text)
            if kind == "date":
                is_readable |= _in_date_pattern(text, ~is_readable, order)
            elif kind == "number" and is_readable.sum() < text.count():
                is_readable |= _in_one_unit(text)
            return kind if _is_all(raw, name, text, is_readable, kind) else "text"
    return _kind_by_pattern(raw, name, text, sample, order)


def _kind_by_pattern(
    raw: RawTable, name: str, text: pl.Series, sample: pl.Series, order: str | None
) -> ColumnKind:
    """What a column holds that is in no common spelling. `sample` has some of its cells with digits."""
    if patterns.written_dates(sample, order):
        is_date = dates.parse_dates(text).readable
        is_date |= _in_date_pattern(text, ~is_date, order)
        return "date" if _is_all(raw, name, text, is_date, "date") else "text"
    is_varied = sample.n_unique() > _FEW_VALUES
    if 2 * _in_one_unit(sample).sum() > len(sample):
        has_unit = _in_one_unit(text)
        is_number = has_unit | (text == "0").fill_null(False)
        strays = text.filter(~is_number).drop_nulls()
        are_words = is_varied and 2 * len(strays) < text.count() and not strays.str.contains(r"\d").any()
        if strays.is_empty() or are_words:
            return "number" if _is_all(raw, name, text, is_number, "number") else "text"
    causes = {regex: (cause, "Write dates like 2024-01-31 17:30.") for regex, cause in _UNREAD_DATES.items()}
    if is_varied:
        # A word that follows its figure closely is no run of hex digits.
        causes[r"^([\d.,]+( |[a-f]?[g-z\p{Lo}])[^\d\s]* ?){1,3}\d?\d?$"] = (
            "and figures in more than one unit",
            "If they are amounts, write them all in one.",
        )
        causes[r"^\p{L}{1,5}\.? \d+[.,][\d.,]+$"] = (
            "which may be an amount or a code",
            f"To read it as numbers, give {option('number', [name])}.",
        )
    for regex, (cause, advice) in causes.items():
        is_common = 2 * sample.str.contains(regex).sum() > len(sample)
        if is_common and 2 * (where := text.str.contains(regex)).sum() > text.count():
            note(raw.message(name, where, f"{cause}, so its values are categories.", advice))
            break
    return "text"


def _in_date_pattern(text: pl.Series, is_open: pl.Series, order: str | None) -> pl.Series:
    """Which cells are dates by the pattern of those that are still open."""
    cells = text.filter(is_open).drop_nulls()
    found = patterns.written_dates(cells, order) if len(cells) else []
    return patterns.fits(text, found[0]) if found else pl.repeat(False, len(text), eager=True)


def _in_one_unit(text: pl.Series) -> pl.Series:
    """Which cells are a figure and then the column's commonest unit. 12B, 007号 and P12x are codes."""
    cells = strings.normalized(text)
    is_code = cells.str.contains(r"^[A-Za-z]|^\D*0\d|\d$|\d[A-Z]+$") & ~cells.str.contains(
        r"^\d.*\p{Ll}[23]$"
    )
    values, units = parse_numbers(text.set(is_code.fill_null(False), None), any_unit=True)
    if units is None:
        return pl.repeat(False, len(text), eager=True)
    usual = units.drop_nulls().mode().sort()[0]
    same = [unit for unit in units.drop_nulls().unique() if is_same_unit(unit, usual)]
    return units.is_in(same).fill_null(False) & values.readable


def _are_durations(text: pl.Series) -> bool:
    """Whether all cells are durations, and some can't be times of day or numbers with a unit."""
    if not text.str.contains(r"(?i)^-?p|:").any() or dates.parse_durations(text).count() < text.count():
        return False
    may_be_ratios = text.str.contains(r"^\d+:\d\d$").all() and text.n_unique() <= _FEW_VALUES
    return not may_be_ratios and dates.parse_times(text).count() < text.count()


def _are_seasons(text: pl.Series) -> bool:
    """2010-11 and 2011-12 are seasons or financial years, not months."""
    first, second = (part.cast(pl.Int64, strict=False) for part in (text.str.head(4), text.str.slice(5)))
    return ((first + 1) % 100 == second).fill_null(False).all()


def _is_all(raw: RawTable, name: str, text: pl.Series, readable: pl.Series, kind: str) -> bool:
    """Whether every cell is of the kind. A few strays are refused, and many make it text, with a note."""
    is_stray = text.is_not_null() & ~readable
    strays, others = text.filter(is_stray), text.filter(readable)
    if strays.is_empty():
        return True
    if kind == "number" and strays.n_unique() > 1 and strays.str.contains(r"^[A-Z]+-?\d[\w.]*$").all():
        _note_codes(raw, name, is_stray)  # Such as V57 among the diagnoses 250 and 428.
        return False
    are_slips = len(strays) == 1 < len(others) or (
        others.n_unique() > _FEW_VALUES and (strays.n_unique() <= 3 or 10 * len(strays) < len(others))
    )
    if are_slips:
        raw.refuse(
            name,
            is_stray,
            f"but {len(others):,} of its {text.count():,} values are {kind}s.",
            f"Correct it; or give {option('missing', [strays[0][:60]])} if it stands for a gap; or "
            f"{option('text', [name])} for categories.",
        )
    if len(others) >= len(strays):
        note(raw.message(name, is_stray, f"and other text beside {kind}s, so it is read as categories."))
    return False


def _markers_in_use(raw: RawTable, converted: Mapping[str, pl.Series]) -> set[str]:
    """The markers of a missing value among this file's numbers and dates."""
    found: set[str] = set()
    for name, values in converted.items():
        if values.null_count() > raw.frame[name].null_count() and raw.frame[name].dtype == pl.String:
            found.update(strings.trimmed(raw.frame[name].filter(values.is_null())).drop_nulls().unique())
    return found


def _categories(
    raw: RawTable, name: str, column: ColumnSchema, exact: bool, markers: set[str]
) -> tuple[pl.Series, ColumnSchema]:
    text = strings.as_text(raw.frame[name])
    advice = f"To keep the column as written, give {option('text', [name])}."
    if column.missing or not raw.origin.typed:
        text = strings.trimmed(text, column.missing if exact else {*column.missing, *strings.MISSING})
    if not exact:
        text = text.str.normalize("NFC")
    if not exact and (found := _ambiguous_markers(text, column.kind, markers)):
        is_missing = text.is_in(found).fill_null(False)
        note(raw.message(name, is_missing, "which was read as a gap.", advice))
        text = text.set(is_missing, None)
        column = replace(column, missing=tuple(sorted({*column.missing, *map(str.lower, found)})))
    spellings = strings.spellings(text)
    if not exact and len(odd := odd_spellings(spellings, column.kind)):
        more = f", and {len(odd) - 1:,} more were respelled" if len(odd) > 1 else ""
        remark = f"which was read as {shown(odd['usual'][0])}{more}."
        note(raw.message(name, text == odd["value"][0], remark, advice))
        text = text.replace(odd["value"], odd["usual"])
        spellings = strings.spellings(text)
    return text, replace(column, categories=tuple(spellings["value"].head(MAX_CATEGORIES)))


def odd_spellings(spellings: pl.DataFrame, kind: ColumnKind) -> pl.DataFrame:
    """Those of a column's `spellings` that a training file's reader replaces by the usual one."""
    odd = spellings.filter(pl.col("value") != pl.col("usual"))
    return odd.clear() if len(odd) and kind != "label" and _are_identifiers(spellings) else odd


def _ambiguous_markers(text: pl.Series, kind: ColumnKind, markers: set[str]) -> list[str]:
    """Those of the values such as NA and None that mean "missing" in this column."""
    distinct = text.drop_nulls().unique()
    is_ambiguous = distinct.str.to_lowercase().is_in(sorted(strings.AMBIGUOUS_MISSING))
    others = distinct.filter(~is_ambiguous)
    found = set(distinct.filter(is_ambiguous)) & markers
    if kind == "label":
        return sorted(marker for marker in found if marker.lower() != "none" and len(others) > 1)
    if (others.str.contains("^[A-Z]{2}$") & ~others.is_in(["NO", "OK"])).any():
        found.discard("NA")
    elif "NA" in distinct and not others.str.contains("^[A-Z]{2,5}$").any():
        found.add("NA")
    return sorted(found)


def _are_identifiers(spellings: pl.DataFrame) -> bool:
    """Where hardly a value repeats, aB1 and Ab1 are two things."""
    rows = spellings["count"].sum()
    return 2 * spellings["usual"].n_unique() > rows and (
        rows > 20 or spellings["value"].str.contains(r"\d").all()
    )


def _narrowest(stored: pl.Series, values: pl.Series, column: ColumnSchema) -> pl.Series:
    """Whole numbers as integers and whole days as dates, and a stored type as it was."""
    if column.kind == "date" and stored.dtype != pl.Datetime:
        return values.cast(pl.Date) if (values == values.dt.truncate("1d")).all() else values
    if column.kind != "number" or values.count() == 0:
        return values
    if stored.dtype != pl.String:
        same_nulls = stored.null_count() == values.null_count()
        return stored if same_nulls and (stored.dtype.is_integer() or stored.dtype.is_float()) else values
    if (whole := exact_integers(stored, values)).dtype == pl.Int64:
        return whole
    is_whole = ((values == values.floor()) & (values.abs() < 2**53)).all()
    return values.cast(pl.Int64) if is_whole and not stored.str.contains(r"\d[.,]0{1,2}\b").any() else values
