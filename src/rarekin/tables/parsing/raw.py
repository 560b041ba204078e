"""A run of rows as the file holds them, and where in the file each one stands."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import polars as pl

from rarekin.errors import RarekinError


@dataclass(frozen=True)
class Origin:
    """What is known of a file apart from its cells."""

    name: str
    unit: str = "line"
    separator: str | None = None
    # Whether the format declares its columns' types, so that text is text whatever it looks like.
    typed: bool = False
    targets: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    unnamed: frozenset[str] = frozenset()
    repeated_names: tuple[str, ...] = ()

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"


@dataclass(frozen=True)
class RawTable:
    frame: pl.DataFrame
    lines: pl.Series
    origin: Origin
    share: float = 1.0

    def renamed(self, new: Mapping[str, str]) -> "RawTable":
        def renamed(old: Iterable[str]) -> tuple[str, ...]:
            return tuple(new.get(name, name) for name in old)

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

    def quote(self, column: str, where: pl.Series) -> str:
        """The start of a message about the first cell at which `where` is true."""
        row = where.arg_true()[0]
        value = shown(self.frame[column][row])
        return f"{self.origin.at(self.lines[row])}: column {column!r} holds {value}"

    def refuse(self, column: str, where: pl.Series, complaint: str) -> None:
        if where.any():
            raise RarekinError(f"{self.quote(column, where)}, {complaint}")


def shown(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")
