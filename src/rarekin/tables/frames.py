"""Reads data frames and arrays by the rules that files get, and later ones as the training frame was read.

A column that is stored as it was in training is taken as it is. Any other goes to the parsers of files.
"""

import datetime as dt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast, get_args

import numpy as np
import polars as pl
from sklearn.utils.validation import validate_data

from rarekin.core import limits
from rarekin.core.arrays import Floats, Integers, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.forks import require_polars_threads
from rarekin.core.notes import note
from rarekin.core.state import SavedState
from rarekin.tables.inputs import (
    CodedStrings,
    Columns,
    EncodedKind,
    as_days,
    as_floats,
    coded_numbers,
    columns_of,
    dicts_as_frame,
    few_rows_of,
)
from rarekin.tables.options import ReadOptions
from rarekin.tables.parsing import dates, infer, strings
from rarekin.tables.parsing.convert import Converter
from rarekin.tables.parsing.numbers import magnitudes
from rarekin.tables.parsing.raw import CellError, Origin, RawTable, shown
from rarekin.tables.schema import MAX_CATEGORIES, ColumnSchema, TableSchema, is_text

# Up to this many rows, Python parses plain numerals and ISO dates sooner than polars would.
_SHORT_TABLE = 2000
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
# Fewer rows say nothing about a column as a whole.
_MIN_ROWS = 10
# The strings that pandas reads as missing values, and other libraries don't.
_READ_AS_MISSING = frozenset({"", "NA", "N/A", "n/a", "None", "nan", "NaN", "null", "NULL", "<NA>"})
_TRAITS = ("closed", "complete", "timed", "parsed")


@dataclass(frozen=True, eq=False)
class FrameReader:
    """What a training frame showed of its columns, by which any later frame or array is conformed to it.

    A column that arrives with another type, spelling or position gives the values that it would have given.
    Where that can't be known, as for a lost time zone, a note or an error names the column.

    Attributes
    ----------
    names : list of str
        The columns' names as strings; `x0`, `x1` and so on for an array.
    kinds : list of {"number", "boolean", "date", "text"}
        What each column holds. Times of day and durations are numbers, of seconds.

    See Also
    --------
    rarekin.TableEncoder : Turns the conformed columns into finite numbers.

    Examples
    --------
    >>> import polars as pl
    >>> training = pl.DataFrame({"paid": ["$1,200.50", "$80"], "branch": ["007", "012"]})
    >>> reader = FrameReader.fit(training).reader
    >>> table = reader.read(pl.DataFrame({"paid": [95], "branch": [7]}))
    >>> table.numbers.tolist(), table.strings(1).values
    ([[95.0]], ['007'])
    """

    names: list[str]
    kinds: list[EncodedKind]
    has_names: bool
    # A column that was all missing has the schema of text, whatever its kind, so that anything is accepted.
    columns: list[ColumnSchema]
    # The columns that had few categories, all well repeated; no missing value; and times of day in dates.
    closed: frozenset[int] = frozenset()
    complete: frozenset[int] = frozenset()
    timed: frozenset[int] = frozenset()
    # The numbers and dates that were stored as strings.
    parsed: frozenset[int] = frozenset()
    # Whether it recognises no other spellings of its categories, and knows no units.
    exact_spelling: bool = False

    @classmethod
    def fit(cls, X: TableLike) -> "ConformedTable":
        """Learn the columns of `X`.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            The training samples.

        Returns
        -------
        ConformedTable
            The columns of `X`. Its `reader` is the fitted reader.
        """
        view = columns_of(X)
        limits.require(len(view.names), limits.COLUMNS, "The number of columns")
        kinds = [view.kind(column) for column in range(len(view.names))]
        suspects = [
            column for column, kind in enumerate(kinds) if kind == "text" and _may_parse(view, column)
        ]
        parsed, schemas = {}, {}
        if suspects:
            raw = _raw_table({column: view.string_series(column) for column in suspects}, view.names)
            series, inferred = infer.infer_stored_strings(raw, ReadOptions())
            for key, schema in inferred.items():
                if schema.kind != "boolean":
                    schemas[int(key)], parsed[int(key)] = schema, as_floats(series[key])
                    kinds[int(key)] = "date" if schema.kind == "date" else "number"

        numeric = [column for column, kind in enumerate(kinds) if kind in ("number", "boolean")]
        numbers = _assembled(view, numeric, parsed)
        days = {
            c: parsed[c] if c in parsed else view.days(c) for c, kind in enumerate(kinds) if kind == "date"
        }
        for column, values in [*zip(numeric, numbers.T, strict=True), *days.items()]:
            schemas[column] = schemas.get(column) or _stored_schema(view, column, values)
        coded = {column: view.coded(column) for column, kind in enumerate(kinds) if kind == "text"}
        closed, complete = set(), set()
        for column, found in coded.items():
            counts = count_strings(found)
            if counts.pop(None, 0) == 0:
                complete.add(column)
            if len(counts) <= 64 and 20 * sum(count == 1 for count in counts.values()) < sum(counts.values()):
                closed.add(column)
            schemas[column] = ColumnSchema("text", categories=_vocabulary(counts))
        timed = {column for column, values in days.items() if 2 * (values % 1 > 0).sum() > len(values)}
        columns = [schemas[column] for column in range(len(kinds))]
        traits = frozenset(closed), frozenset(complete), frozenset(timed), frozenset(parsed)
        reader = cls(list(view.names), kinds, view.has_names, columns, *traits)
        reader._refuse_infinite(numbers)
        return ConformedTable(reader, view, range(len(kinds)), numbers, days, coded)

    @classmethod
    def as_stored(cls, X: TableLike) -> Self:
        """A reader that takes each column of `X` for what its type says, without looking at the values."""
        view = columns_of(X)
        columns = range(len(view.names))
        schemas = [ColumnSchema(view.stored_kind(column)) for column in columns]
        return cls(list(view.names), list(map(view.kind, columns)), view.has_names, schemas)

    def read(self, X: TableLike, estimator: object = None) -> "ConformedTable":
        """Conform `X` to the training frame.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array-like of shape (n_samples, n_features)
            Samples with the training frame's columns. One row may be a dict, and several a list of dicts.
        estimator : fitted estimator, default=None
            If given, names that differ from training get scikit-learn's own error or warning, in its name.

        Returns
        -------
        ConformedTable
        """
        view = few_rows_of(X, self.names if self.has_names else None) or columns_of(X)
        order = self._order(view, X, estimator)
        numbers = None
        if self._takes_plain_numbers and isinstance(order, range):
            numbers = view.plain_numbers(self.number_columns)
        pending = self._date_columns if numbers is not None else self.number_columns + self._date_columns
        found = self._converted(view, order, pending) if pending else {}
        if numbers is None:
            numbers = _assembled(
                view, [order[c] for c in self.number_columns], {order[c]: found[c] for c in found}
            )
        self._refuse_infinite(numbers)
        days = {c: found[c] if c in found else view.days(order[c]) for c in self._date_columns}
        if view.n_rows >= _MIN_ROWS:
            self._note_other_units(numbers, days)
        return ConformedTable(self, view, order, numbers, days, {})

    @cached_property
    def number_columns(self) -> list[int]:
        """The indices of the numbers and booleans."""
        return [column for column, kind in enumerate(self.kinds) if kind in ("number", "boolean")]

    @property
    def schema(self) -> TableSchema:
        """By which a file is read into a frame for this reader."""
        columns = [replace(c, categories=()) for c in self.columns] if self.exact_spelling else self.columns
        return TableSchema(dict(zip(self.names, columns, strict=True)), keeps_zones=True)

    def export(self) -> dict[str, Any]:
        """The state to save, for `restore`."""
        schema = TableSchema({str(index): column for index, column in enumerate(self.columns)})
        traits = {trait: np.array(sorted(getattr(self, trait)), dtype=np.int64) for trait in _TRAITS}
        saved = {"names": self.names, "has_names": self.has_names, "exact_spelling": self.exact_spelling}
        return saved | traits | {"kinds": list(self.kinds), "schema": schema.to_json()}

    @classmethod
    def restore(cls, state: SavedState, n_columns: int) -> Self:
        """The reader that `export` saved, once every value is checked."""
        names, kinds = state.values("names", str), checked_kinds(state, n_columns)
        columns = list(TableSchema.from_json(state.value("schema", dict)).columns.values())
        state.require(len(names) == len(columns) == n_columns, "names", "disagree with the number of columns")
        for kind, column in zip(kinds, columns, strict=True):
            allowed = ("text", kind, "time", "duration") if kind == "number" else ("text", kind)
            state.require(column.kind in allowed, "schema", "disagrees with the kinds of the columns")
        closed, complete, timed, parsed = (
            frozenset(state.indices(t, (t,), n_columns).tolist() if state.has(t) else ()) for t in _TRAITS
        )
        has_names, exact_spelling = state.value("has_names", bool), state.value("exact_spelling", bool)
        return cls(names, kinds, has_names, columns, closed, complete, timed, parsed, exact_spelling)

    @cached_property
    def _date_columns(self) -> list[int]:
        return [column for column, kind in enumerate(self.kinds) if kind == "date"]

    @cached_property
    def _takes_plain_numbers(self) -> bool:
        """Whether numbers need no conversion in any of the number columns."""
        columns = [self.columns[column] for column in self.number_columns]
        return all(column.kind in ("number", "boolean") and column.unit != "%" for column in columns)

    def _order(self, view: Columns, X: TableLike, estimator: object) -> Sequence[int]:
        """For each training column, its index in `view`."""
        same = range(len(self.names))
        if view.has_names == self.has_names and view.names == self.names:
            return same
        if estimator is not None:
            validate_data(estimator, dicts_as_frame(X), reset=False, skip_check_array=True)
        if len(view.names) != len(self.names):
            raise RarekinError(f"X has {len(view.names)} columns, but the training rows had {len(same)}.")
        if not (view.has_names and self.has_names):
            return same
        # scikit-learn checks only names that are strings. Pivots give integers and tuples.
        indices = {name: index for index, name in enumerate(view.names)}
        if len(indices) == len(same) and indices.keys() == set(self.names):
            return [indices[name] for name in self.names]
        if list(map(str, same)) not in (view.names, self.names):
            new, old = next(pair for pair in zip(view.names, self.names, strict=True) if pair[0] != pair[1])
            note(f"X has column {new!r} where the training rows had {old!r}. Columns were taken by position.")
        return same

    def _converted(self, view: Columns, order: Sequence[int], columns: list[int]) -> dict[int, Floats]:
        """The values of those columns that are not stored as in training."""
        found: dict[int, Floats] = {}
        raw: dict[int, pl.Series] = {}
        for column in columns:
            schema, at = self.columns[column], order[column]
            if schema.kind == "text":
                found[column] = np.full(view.n_rows, np.nan)
            elif (stored := view.stored_kind(at)) == "date" == schema.kind:
                self._check_zones(column, view.zones(at))
            elif stored == "text" or "date" in (stored, schema.kind):
                is_short = view.n_rows <= _SHORT_TABLE
                if is_short and (values := self._parsed_plainly(column, view.coded(at))) is not None:
                    found[column] = values
                else:
                    raw[column] = view.string_series(at)
            elif schema.unit == "%":
                raw[column] = pl.Series(view.numbers([at])[:, 0])
            elif len({stored, schema.kind} & {"time", "duration"}) == 1 and stored != schema.kind:
                self._note_seconds(column, stored, view.numbers([at]))
        return found | self._parsed(raw) if raw else found

    def _parsed(self, raw: dict[int, pl.Series]) -> dict[int, Floats]:
        """A column that was strings in training may hold any string, so its unreadable cells are missing."""
        schemas = {str(column): self.columns[column] for column in raw}
        while True:
            try:
                frame = Converter(schemas, ReadOptions(), same_source=True).convert(
                    _raw_table(raw, self.names)
                )
                return {int(series.name): as_floats(series) for series in frame}
            except CellError as error:
                column = int(error.column)
                rest = raw[column].set(error.where.fill_null(False), None)
                if column not in self.parsed or rest.count() == raw[column].count():
                    raise
                note(f"{error.finding} For now, such values count as missing.")
                raw[column] = rest

    def _parsed_plainly(self, column: int, coded: CodedStrings) -> Floats | None:
        """Plain numerals or ISO dates, without the milliseconds that polars' parsers take to start."""
        schema, values = self.columns[column], [value for value in coded.values if value is not None]
        if schema.kind == "date" and all(map(_ISO_DATE.fullmatch, values)):
            try:
                moments = list(map(dt.datetime.fromisoformat, values))
            except ValueError:
                return None
            self._check_zones(column, {moment.tzinfo is not None for moment in moments})
            parsed = dict(zip(values, map(as_days, moments), strict=True))
        elif not values or (
            schema.kind == "number"
            and schema.style != "comma"
            and schema.unit != "%"
            and all(map(_PLAIN_NUMBER.fullmatch, values))
        ):
            parsed = dict(zip(values, map(float, values), strict=True))
        else:
            return None
        return np.take([np.nan if value is None else parsed[value] for value in coded.values], coded.codes)

    def _check_zones(self, column: int, zones: set[bool]) -> None:
        if (zoned := self.columns[column].zoned) is not None and zones - {zoned}:
            note(f"Column {self.names[column]!r} holds times {dates.OTHER_ZONE[zoned]}")

    def _note_seconds(self, column: int, stored: str, values: Floats) -> None:
        if not self.exact_spelling and not np.isnan(values).all():
            note(
                f"Column {self.names[column]!r} holds a {stored} where the training rows had a "
                f"{self.columns[column].kind}. Both were counted in seconds: check that this is the unit."
            )

    def _note_other_units(self, numbers: Floats, days: Mapping[int, Floats]) -> None:
        """Tell of a column that is many times larger or smaller throughout, or has lost its times of day."""
        sample = np.abs(numbers[:: 1 + len(numbers) // 100])
        size, largest = self._magnitudes
        larger = 2 * (sample > np.maximum(20 * size, largest)).sum(axis=0) > len(sample)
        smaller = 2 * ((sample > 0) & (sample < size / 20)).sum(axis=0) > len(sample)
        # Among heavy tails small values are common, but so are large ones.
        smaller &= ~(sample >= size).any(axis=0)
        for index in np.flatnonzero(larger | smaller)[:5]:
            note(
                f"Most values of column {self.names[self.number_columns[index]]!r} are far "
                f"{'larger' if larger[index] else 'smaller'} than in the training rows, where "
                f"{size[index]:.3g} was typical. Check that they are in the same unit."
            )
        for column in sorted(self.timed & days.keys()):
            clock = days[column][~np.isnan(days[column])] % 1
            if len(clock) >= _MIN_ROWS and not clock.any():
                note(
                    f"Column {self.names[column]!r} holds no times of day, though the training rows had them."
                )

    @cached_property
    def _magnitudes(self) -> Floats:
        found = [(self.columns[column].size, self.columns[column].largest) for column in self.number_columns]
        # Capped, so that they can be multiplied. NaN stands for none.
        return np.minimum(np.array(found, dtype=np.float64).reshape(-1, 2).T, [[1e306], [np.inf]])

    def _refuse_infinite(self, numbers: Floats) -> None:
        if np.count_nonzero(np.isinf(numbers)):
            row, index = np.argwhere(np.isinf(numbers))[0]
            raise RarekinError(
                f"Column {self.names[self.number_columns[index]]!r} holds an infinite value in row {row} "
                "(counted from 0). Replace it with a finite number, or leave it missing."
            )

    def _respelled(self, column: int, coded: CodedStrings) -> CodedStrings:
        name, vocabulary = self.names[column], self.columns[column].vocabulary
        known = vocabulary.known
        if known.issuperset(coded.values) or not known:
            return coded
        if column in self.complete and (markers := known & _READ_AS_MISSING) and None in count_strings(coded):
            note(
                f"Column {name!r} has missing values. The training rows had none, but had the category "
                f"{min(markers)!r}, which some readers take for a missing value. Read both tables alike."
            )
        values = vocabulary.respell_each(coded.values, strings.ALL_MISSING)
        if self.exact_spelling:
            return CodedStrings(_spelled_exactly(name, known, coded.values, values), coded.codes)
        coded = CodedStrings(values, coded.codes)
        if new := [value for value in values if value is not None and value not in known]:
            self._note_unknown(column, coded, new)
        return coded

    def _note_unknown(self, column: int, coded: CodedStrings, new: list[str]) -> None:
        """Tell of values that seem coded another way. New codes and new prose are normal."""
        known = self.columns[column].vocabulary.known
        if is_numeric := all(map(_PLAIN_NUMBER.fullmatch, new)):
            # Such as codes for names, or ids whose last digits a float has lost.
            is_numeric = not self.columns[column].vocabulary.has_numerals or all(map(_is_float, new))
        if not (is_numeric and len(coded.codes) >= _MIN_ROWS) and column not in self.closed:
            return
        counts = count_strings(coded)
        unknown = sum(count for value, count in counts.items() if value is not None and value not in known)
        share = unknown / len(coded.codes)
        if (is_numeric and share > 0.5) or (column in self.closed and unknown >= 5 and share >= 0.1):
            example = self.columns[column].categories[0]
            note(
                f"Column {self.names[column]!r} holds values such as {shown(min(new))}, which the training "
                f"rows never had; they had such as {shown(example)}. Check that it is coded the same way."
            )


@dataclass(frozen=True, eq=False)
class ConformedTable:
    """A frame's columns as its `reader` reads them. They go by their indices in the training frame.

    Attributes
    ----------
    reader : FrameReader
    numbers : ndarray of shape (n_samples, len(reader.number_columns))
        The numbers and booleans, with NaN for missing values. It is a new array, which the caller may change.
    days : dict of int to ndarray of shape (n_samples,)
        Each date column, in days since the start of 1970 in UTC, with NaN for missing values.
    """

    reader: FrameReader
    _view: Columns
    _order: Sequence[int]
    numbers: Floats
    days: dict[int, Floats]
    _strings: dict[int, CodedStrings]

    @property
    def n_rows(self) -> int:
        return len(self.numbers)

    def take(self, rows: Integers) -> Self:
        """A copy of these rows."""
        numbers = self.numbers.take(rows, axis=0)
        is_long = np.abs(numbers) >= 2**53
        columns = [column for column, kind in enumerate(self.reader.kinds) if kind == "text"]
        coded = {}
        for column in columns + [
            self.reader.number_columns[index] for index in np.unique(is_long.nonzero()[1])
        ]:
            values, codes = self.strings(column)
            used, codes = np.unique(codes[rows], return_inverse=True)
            coded[column] = CodedStrings([values[code] for code in used.tolist()], codes)
        days = {column: values[rows] for column, values in self.days.items()}
        return replace(self, numbers=numbers, days=days, _strings=coded)

    def strings(self, column: int) -> CodedStrings:
        """A text column with its wording intact, and other spellings of a category as in training.

        For a number column, each value's one spelling, such as "9" for 9.0 and "09". Integers are exact at
        any size. Ask for these before changing `numbers`.
        """
        if column not in self._strings:
            reader = self.reader
            if reader.kinds[column] == "text":
                found = reader._respelled(column, self._view.coded(self._order[column]))
            else:
                values = self.numbers[:, reader.number_columns.index(column)]
                is_exact = not (np.abs(values) >= 2**53).any()
                found = coded_numbers(values) if is_exact else self._view.coded(self._order[column])
            self._strings[column] = found
        return self._strings[column]


def count_strings(coded: CodedStrings, weights: Floats | None = None) -> dict[str | None, float]:
    """The total weight of each value that occurs. It is the same, bit for bit, in any row order."""
    values, codes = coded
    if weights is not None:
        order = np.argsort(weights)
        codes, weights = codes[order], weights[order]
    counts: dict[str | None, float] = {}
    for value, count in zip(values, np.bincount(codes, weights, len(values)).tolist(), strict=True):
        if count:
            counts[value] = counts.get(value, 0) + count
    return counts


def commonest(counts: Mapping[Any, float], most: int) -> list[str]:
    """At most `most` values, sorted. Those tied at the cut all go, so a column of ids keeps none."""
    cut = sorted(counts.values(), reverse=True)[most] if len(counts) > most else 0
    return sorted(value for value, count in counts.items() if count > cut)


def checked_kinds(state: SavedState, n_columns: int) -> list[EncodedKind]:
    kinds = state.values("kinds", str)
    state.require(set(kinds) <= set(get_args(EncodedKind)), "kinds", "names an unknown kind of column")
    state.require(0 < len(kinds) == n_columns, "kinds", "disagrees with the number of columns")
    return cast(list[EncodedKind], kinds)


def _vocabulary(counts: Mapping[Any, float]) -> tuple[str, ...]:
    """The values worth recognising in other spellings: not prose that occurs once, nor masses of ids."""
    longest_single = 100 if len(counts) <= MAX_CATEGORIES else -1
    repeated = {v: n for v, n in counts.items() if (n > 1 or len(v) <= longest_single) and is_text(v)}
    kept = commonest(repeated, 10 * MAX_CATEGORIES)
    if kept and len(kept) < len(counts):
        # A training value must never be taken for another spelling of one of these.
        found = strings.Vocabulary(kept).respell_each(counts, strings.ALL_MISSING)
        kept += sorted(v for v, other in zip(counts, found, strict=True) if other != v and is_text(v))
    return tuple(kept)


def _stored_schema(view: Columns, column: int, values: Floats) -> ColumnSchema:
    if np.isnan(values).all():
        return ColumnSchema("text")
    kind = view.stored_kind(column)
    if kind == "date":
        zones = view.zones(column)
        if len(zones) > 1:
            note(f"Column {view.names[column]!r} has a time zone in some rows. The others are taken as UTC.")
        return ColumnSchema(kind, zoned=any(zones), century=infer.century_of(view.names[column]))
    return ColumnSchema("number" if kind == "text" else kind, **magnitudes(values))


def _assembled(view: Columns, columns: list[int], converted: Mapping[int, Floats]) -> Floats:
    """These columns side by side: from `converted` if they are there, and else as they are stored."""
    stored = [index for index, column in enumerate(columns) if column not in converted]
    if len(stored) == len(columns):
        return view.numbers(columns)
    numbers = np.empty((view.n_rows, len(columns)))
    numbers[:, stored] = view.numbers([columns[index] for index in stored])
    for index, column in enumerate(columns):
        if column in converted:
            numbers[:, index] = converted[column]
    return numbers


def _may_parse(view: Columns, column: int) -> bool:
    """Whether enough of a text column's values start like numbers or dates to be worth the parsers' time."""
    if view.is_categorical(column):
        return False
    step = 1 + view.n_rows // 500
    values = {
        value for value in view.sample(column, step) if value and value.lower() not in strings.ALL_MISSING
    }
    if not values:
        return step > 1
    return len(values) <= 2 * sum(
        len(value) < 60 and bool(infer.MAY_BE_VALUE.match(value)) for value in values
    )


def _raw_table(columns: Mapping[int, pl.Series], names: Sequence[str]) -> RawTable:
    require_polars_threads()
    frame = pl.DataFrame({str(index): values for index, values in columns.items()})
    origin = Origin("X", "row", typed=True, labels={str(index): names[index] for index in columns})
    return RawTable(frame, pl.int_range(len(frame), eager=True), origin)


def _is_float(value: str) -> bool:
    """Whether this is a long whole number that a float holds exactly, as few long ids are."""
    return len(value) > 16 and value.isdigit() and len(value) < 300 and int(value) == float(value)


def _spelled_exactly(
    name: str, known: frozenset[str], values: list[str | None], respelled: list[str | None]
) -> list[str | None]:
    for value, other in zip(values, respelled, strict=True):
        if other != value and other in known:
            note(
                f"Column {name!r} holds {shown(value)}, which this model, saved by an earlier rarekin, "
                f"doesn't take for {shown(other)}. Spell it that way, or fit the model again."
            )
            break
    # Such a reader knows bytes as Python prints them.
    return [
        old if v and v not in known and (old := repr(v.encode(errors="replace"))) in known else v
        for v in values
    ]
