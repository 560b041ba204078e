"""A batch of rows as its source holds them, and the messages that point at one of its cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_all
from rarekin.tables.parsing.strings import as_text


class CellError(RarekinError):
    """A cell that can't be read. `finding` is the message without its advice."""

    column: str
    finding: str
    where: pl.Series  # Every such cell of the column.


@dataclass(frozen=True)
class Origin:
    """What is known of a source apart from its cells."""

    name: str
    unit: str = "line"
    separator: str | None = None
    # Whether the format declares its columns' types.
    typed: bool = False
    targets: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    unnamed: frozenset[str] = frozenset()
    repeated_names: tuple[str, ...] = ()
    # Only for a frame in memory, whose columns go by their indices: the caller's name for each.
    labels: Mapping[str, str] | None = None

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def label(self, column: str) -> str:
        return column if self.labels is None else self.labels[column]


@dataclass(frozen=True)
class RawTable:
    frame: pl.DataFrame
    lines: pl.Series  # Each row's number in the source.
    origin: Origin
    share: float = 1.0  # Of the source.

    @classmethod
    def joined(cls, batches: Sequence["RawTable"]) -> "RawTable":
        """A column that a batch lacks is missing in its rows."""
        frames = [batch.frame for batch in batches]
        is_alike = all(frame.schema == frames[0].schema for frame in frames[1:])
        frame = pl.concat(frames, how="vertical" if is_alike else "diagonal_relaxed")
        return cls(frame, pl.concat([batch.lines for batch in batches]), batches[0].origin)

    @classmethod
    def stacked(cls, tables: Sequence["RawTable"]) -> "RawTable":
        """The rows of several sources as one. A row's place names its source: line 7 of may.csv."""
        origins, names = [table.origin for table in tables], [table.origin.name for table in tables]
        separators = {origin.separator for origin in origins} - {None}
        origin = replace(
            origins[0],
            name=format_all(names if len(names) < 4 else [names[0], f"{len(names) - 1:,} more tables"]),
            separator=separators.pop() if len(separators) == 1 else None,
            typed=all(each.typed for each in origins),
            unnamed=frozenset().union(*(each.unnamed for each in origins)),
            repeated_names=tuple(name for each in origins for name in each.repeated_names),
        )
        lines = [table.named_lines for table in tables]
        return cls(_stack([table.frame for table in tables], origin.typed), pl.concat(lines), origin)

    @property
    def named_lines(self) -> pl.Series:
        return self.lines.cast(pl.String) + f" of {self.origin.name}"

    def renamed(self, new: Mapping[str, str]) -> "RawTable":
        def renamed(old: Iterable[str]) -> tuple[str, ...]:
            return tuple(new.get(name, name) for name in old)

        if not new:
            return self
        frame, origin = self.frame.clone(), self.origin
        frame.columns = renamed(frame.columns)
        origin = replace(
            origin,
            targets=renamed(origin.targets),
            unused=renamed(origin.unused),
            repeated_names=renamed(origin.repeated_names),
        )
        return replace(self, frame=frame, origin=origin)

    def text_bytes(self) -> pl.DataFrame:
        """The length of each text cell. A category is stored once, so it is measured where it lies."""
        return self.frame.select(
            pl.col(pl.String).str.len_bytes(), pl.col(pl.Categorical, pl.Enum).cat.len_bytes()
        )

    def message(self, column: str, where: pl.Series, remark: str, advice: str = "") -> str:
        """About the first cell at which `where` is true. `advice` names options, which only files have."""
        row = where.arg_true()[0]
        value, line, origin = self.frame[column][row], self.lines[row], self.origin
        if origin.labels is None:
            return f"{origin.at(line)}: column {column!r} holds {shown(value)}, {remark} {advice}".rstrip()
        advice = advice and "To settle it, convert the column to numbers, dates or a categorical dtype."
        cell = f"{shown(value) if isinstance(value, str) else value} in row {line} (counted from 0)"
        return f"Column {origin.label(column)!r} holds {cell}, {remark} {advice}".rstrip()

    def refuse(self, column: str, where: pl.Series, remark: str, advice: str = "") -> None:
        if where.any():
            error = CellError(self.message(column, where, remark, advice))
            error.column, error.finding, error.where = column, self.message(column, where, remark), where
            raise error


def _stack(frames: Sequence[pl.DataFrame], typed: bool) -> pl.DataFrame:
    """Where sources store a column differently, it becomes text, to be read as a text file's would be."""
    dtypes: dict[str, set[pl.DataType]] = {}
    for column in (column for frame in frames for column in frame if column.count()):
        dtypes.setdefault(column.name, set()).add(column.dtype)

    def common(column: pl.Series) -> pl.Series:
        found = dtypes.get(column.name, set())
        if not column.count():
            return pl.Series(column.name, [None] * len(column)) if found else as_text(column)
        # Dates and timestamps have a common type, unless their zones differ.
        types = {
            getattr(dtype, "time_zone", None) if dtype in (pl.Date, pl.Datetime) else dtype for dtype in found
        }
        is_kept = all(dtype.is_numeric() for dtype in found) or (typed and len(types) == 1)
        return column if is_kept else as_text(column)

    return pl.concat([pl.DataFrame(map(common, frame)) for frame in frames], how="diagonal_relaxed")


def shown(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
