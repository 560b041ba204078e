"""Reads a table from a source: inferring its schema, or by the schema of an earlier one."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from rarekin.core import limits
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.core.notes import note, option
from rarekin.tables import names
from rarekin.tables.options import LAYOUT, Hints, ReadOptions
from rarekin.tables.parsing.convert import SchemaReader, refuse_infinite, refuse_repeated_names
from rarekin.tables.parsing.infer import infer
from rarekin.tables.parsing.raw import Origin, RawTable
from rarekin.tables.schema import ColumnKind, TableSchema
from rarekin.tables.sources import Source, TableSource, as_source
from rarekin.tables.targets import are_amounts, without_unknown

_NO_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Table:
    """A typed frame, the roles of its columns, and where its rows stand in the file."""

    frame: pl.DataFrame
    schema: TableSchema
    targets: list[str]
    ids: list[str]
    origin: Origin
    lines: pl.Series

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def declared_target(self) -> str | None:
        return self.origin.targets[0] if self.origin.targets else None

    @property
    def features(self) -> list[str]:
        others = {*self.targets, *self.ids, *self.origin.unused}
        return [name for name in self.frame.columns if name not in others]

    def column(self, typed: str) -> str:
        return names.find(typed, self.frame.columns, self.name)

    def place(self, row: int) -> str:
        return f"{self.origin.unit} {self.lines[int(row)]}"


class Batch(NamedTuple):
    frame: pl.DataFrame
    # The rows before this batch, and its share of the file.
    start: int
    share: float


def read_table(
    path: Source,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    header: int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
    number: Sequence[str] = (),
    ids: Sequence[str] = (),
) -> pl.DataFrame:
    """Read a table from a file, as people save it.

    The format is told from the content: delimited text, JSON Lines, Excel, Parquet, Arrow, ARFF or KEEL,
    plain or in a zip, gzip, bzip2 or xz file. The header, the separator and each column's type are inferred,
    and titles, totals and footnotes are left out with a warning. The options are for files that can be read
    in more than one way; the error that such a file raises names the option that settles it.

    Parameters
    ----------
    path : str, path or Sql
        The file, a folder of Parquet files, "-" for standard input, or a query.
    sheet : str or int, default=None
        A workbook's sheet, by name or counted from 1. By default, the one that holds the data, rather than
        a data dictionary or a summary.
    encoding : str, default=None
        The text's encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    separator : str, default=None
        The character between cells. By default, whichever of comma, semicolon, tab, bar and space fits.
    header : int, default=None
        The line that holds the column names, counted from 1, or 0 if there is none.
    decimal : {"point", "comma"}, default=None
        The decimal mark, which decides what 1,234 and 1.234 are.
    dates : {"dmy", "mdy", "ymd"}, default=None
        The order of day, month and year in dates such as 01/02/03.
    missing : sequence of str, default=()
        More words or numbers that stand for a missing value.
    text : sequence of str, default=()
        Columns to read as categories, whatever they look like, with no spellings merged.
    number : sequence of str, default=()
        Columns to read as numbers, though they look like codes or dates.
    ids : sequence of str, default=()
        Columns to keep character for character.

    Returns
    -------
    polars.DataFrame
        Every column of the file, as numbers, booleans, dates, times, durations or text, with null for
        missing values.

    See Also
    --------
    TableEncoder : Turns the frame into finite numbers.

    Examples
    --------
    >>> from rarekin import datasets
    >>> read_table(datasets.path("credit_data")).shape
    (4454, 14)
    """
    options = ReadOptions(sheet, encoding, separator, header, decimal, dates, missing, text, number)
    ids = [ids] if isinstance(ids, str) else ids
    raw = _whole(path, options, ids)
    return _learn(raw, options, dict.fromkeys(ids, "id"), raw.frame.columns, keep_types=True)[0]


def infer_and_read(
    source: Source,
    options: ReadOptions = _NO_OPTIONS,
    *,
    targets: Sequence[str] | None = None,
    ids: Sequence[str] = (),
    drop: Sequence[str] = (),
    numeric_targets: bool | None = False,
    positive: object = None,
) -> Table:
    """Read training rows, from one table or from a list of tables with the same columns.

    `targets=None` means the declared target, or else the last column that is free; an empty list means the
    declared one or none. With `numeric_targets=None`, a target is read as numbers if it holds amounts. A
    label that says "not known" is read as missing, unless it is the `positive` one.
    """
    expected = [*(targets or ()), *ids, *drop]
    parts = [_whole(each, options, expected) for each in (source if isinstance(source, list) else [source])]
    raw = RawTable.stacked([_named_as(parts[0], part, drop) for part in parts]) if parts[1:] else parts[0]
    origin, present = raw.origin, raw.frame.columns
    ids, drop, text, number = (_found(given, raw) for given in (ids, drop, options.text, options.number))
    nameless = _nameless(raw)
    if targets is None:
        taken = {*ids, *drop, *nameless}
        targets = origin.targets[:1] or [name for name in present if name not in taken][-1:] or present[-1:]
    targets = _found(targets or origin.targets[:1], raw)
    for name in targets:
        if name in ids or name in drop:
            raise RarekinError(f"Column {name!r} is the target, so it can't also be an id or be dropped.")
    dropped = set(drop) - set(ids)
    kept = [name for name in present if name not in dropped]

    asked_for = {*targets, *ids, *drop, *text, *number}
    origin = _leaving_out(origin, [name for name in nameless if name not in asked_for])

    if numeric_targets is None:
        numeric_targets = any(
            name in number or (name not in text and positive is None and are_amounts(raw.frame[name]))
            for name in targets
        )
    roles: dict[str, ColumnKind] = dict.fromkeys(targets, "number" if numeric_targets else "label")
    frame, schema = _learn(raw, options, roles | dict.fromkeys(ids, "id"), kept)
    refuse_infinite(raw, frame)
    for name in () if numeric_targets else targets:
        limits.require(
            frame[name].drop_nulls().n_unique(),
            limits.CLASSES,
            f"The number of classes in column {name!r} of {origin.name}",
            f"Is it the right target? To predict a number, give {option('number', [name])}.",
        )
        labels, schema.columns[name] = without_unknown(frame[name], schema.columns[name], positive)
        frame = frame.with_columns(labels)
    return Table(frame, schema, targets, ids, origin, raw.lines)


def read_with_schema(
    source: Source, schema: TableSchema, options: ReadOptions = _NO_OPTIONS, optional: Collection[str] = ()
) -> Table:
    """Read the columns of `schema`, under its names, from a whole file."""
    source = as_source(source, options)
    raw = read_whole(source, Hints(schema.names, schema.layout))
    frame = SchemaReader(schema, raw, source.options, optional).convert(raw)
    schema = schema.select(frame.columns)
    targets, ids = ([n for n in schema.names if schema.columns[n].kind == kind] for kind in ("label", "id"))
    return Table(frame, schema, targets, ids, replace(raw.origin, unused=()), raw.lines)


def read_batches(
    source: Source,
    schema: TableSchema,
    options: ReadOptions = _NO_OPTIONS,
    optional: Collection[str] = (),
    others: bool = False,
) -> Iterator[Batch]:
    """Like `read_with_schema`, but CSV and Parquet of any length take constant memory.

    With `others`, the file's remaining columns come too, as they are stored, and all are in the file's order.
    """
    reader, start, source = None, 0, as_source(source, options)
    if not others and (converted := source.converted(schema, optional)) is not None:
        yield Batch(converted, 0, 1.0)
        return
    with closing(source.batches(Hints(schema.names, schema.layout))) as batches:
        for raw in batches:
            reader = reader or SchemaReader(schema, raw, source.options, optional)
            frame = reader.convert(raw)
            if others:
                spellings = names.match(frame.columns, raw.frame.columns, raw.origin.name)
                read = {spelling: frame[name] for name, spelling in spellings.items()}
                frame = pl.DataFrame([read.get(column.name, column) for column in raw.frame])
            yield Batch(frame, start, raw.share)
            start += len(raw.frame)


def read_whole(source: TableSource, hints: Hints) -> RawTable:
    """All the batches as one. A table past the limits is refused as soon as its start shows that."""
    advice = "Use a sample of its rows."
    held, n_cells, n_bytes, share = [], 0, 0, 0.0
    with closing(source.batches(hints)) as batches:
        for raw in batches:
            held.append(raw)
            n_cells += raw.frame.height * raw.frame.width
            n_bytes += sum(total[0] for total in raw.text_bytes().cast(pl.Int64).sum())
            share += raw.share
            for what, found, limit in (
                ("cells", n_cells, limits.TABLE_CELLS),
                ("bytes of text", n_bytes, limits.TABLE_TEXT_BYTES),
            ):
                what = f"Going by its start, the number of {what} in {raw.origin.name}"
                limits.require(round(found / (share or 1)), limit, what, advice)
    return RawTable.joined(held)


def _whole(source: Source | RawTable, options: ReadOptions, expected: Sequence[str]) -> RawTable:
    """All the cells, less the columns that have neither a name nor a value."""
    raw = source if isinstance(source, RawTable) else read_whole(as_source(source, options), Hints(expected))
    kept = [
        column
        for column in raw.frame
        if column.name not in raw.origin.unnamed or column.cast(pl.String).str.contains(r"\S").any()
    ]
    return replace(raw, frame=pl.DataFrame(kept))


def _named_as(first: RawTable, raw: RawTable, drop: Sequence[str]) -> RawTable:
    """With the names of the first table, whose columns it must have, apart from those that are left out."""
    found = names.match(first.frame.columns, raw.frame.columns, raw.origin.name)
    for one, other, shared in ((first, raw, set(found)), (raw, first, set(found.values()))):
        spare = {*names.match(drop, one.frame.columns, one.origin.name).values(), *_nameless(one)}
        if extra := [repr(name) for name in one.frame.columns if name not in shared | spare]:
            raise RarekinError(
                f"The tables need the same columns, but {other.origin.name} lacks {format_first_n(extra, 8)} "
                f"of {one.origin.name}. Add or rename columns, or leave them out with {option('drop')}."
            )
    return raw.renamed({theirs: ours for ours, theirs in found.items() if theirs != ours})


def _found(typed: Sequence[str], raw: RawTable) -> list[str]:
    """The columns that the user means, each once, as the file spells them."""
    return list(dict.fromkeys(names.find(name, raw.frame.columns, raw.origin.name) for name in typed))


def _nameless(raw: RawTable) -> list[str]:
    """The columns without a name in a table that has names, such as the index that pandas and R write."""
    nameless = [name for name in raw.frame.columns if name in raw.origin.unnamed]
    return nameless if len(nameless) < raw.frame.width else []


def _leaving_out(origin: Origin, nameless: list[str]) -> Origin:
    if nameless:
        note(
            f"Nothing is learned from {format_first_n(nameless, 5)} of {origin.name}: a column with no name "
            "is taken for row numbers or remarks. To use it, name it."
        )
    return replace(origin, unused=(*origin.unused, *nameless))


def _learn(
    raw: RawTable,
    options: ReadOptions,
    roles: dict[str, ColumnKind],
    kept: list[str],
    keep_types: bool = False,
) -> tuple[pl.DataFrame, TableSchema]:
    origin, present = raw.origin, raw.frame.columns
    refuse_repeated_names(origin, kept)
    text, number = _found(options.text, raw), _found(options.number, raw)
    for name in sorted(set(text) & set(number)):
        raise RarekinError(
            f"Column {name!r} can't be both {option('text')} and {option('number')}. Give one of them."
        )
    fixed: dict[str, ColumnKind] = dict.fromkeys(text, "text")
    fixed |= dict.fromkeys(number, "number")
    fixed |= {names.find(name, present, origin.name): kind for name, kind in roles.items()}
    frame, columns = infer(
        replace(raw, frame=raw.frame[kept]), fixed, replace(options, text=text), keep_types
    )
    return frame, TableSchema(
        columns, origin.separator, ReadOptions(**{key: getattr(options, key) for key in LAYOUT})
    )
