"""The options that settle what a file leaves open."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rarekin.core.errors import RarekinError
from rarekin.core.notes import option

DECIMALS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# The options that find the table in a file, and their types. A model remembers them.
LAYOUT: dict[str, type | tuple[type, ...]] = {
    "sheet": (str, int),
    "header": int,
    "separator": str,
    "encoding": str,
}

_NAMED_MARKS = {".": "point", ",": "comma"}
_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a flag of the command line and a parameter of `read_table`, which describes them."""

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    header: int | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    number: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in ("missing", "text", "number"):
            given = getattr(self, field) or ()
            object.__setattr__(self, field, (given,) if isinstance(given, str) else tuple(map(str, given)))
        if self.separator is not None:
            separator = _NAMED_SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator.encode(errors="replace")) != 1 or separator in '"\r\n':
                raise self._wrong("separator", "one ASCII character, 'tab' or 'space'")
            object.__setattr__(self, "separator", separator)
        if self.decimal in _NAMED_MARKS:
            object.__setattr__(self, "decimal", _NAMED_MARKS[self.decimal])
        if self.decimal not in (None, *DECIMALS):
            raise self._wrong("decimal", "'point' or 'comma'")
        if self.dates not in (None, *DATE_ORDERS):
            raise self._wrong("dates", "'dmy', 'mdy' or 'ymd'")
        if self.header is not None and self.header < 0:
            raise self._wrong("header", "a line number, or 0 for no header")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, ValueError):
                raise self._wrong("encoding", "a name such as utf-8, cp1252 or cp1251") from None

    def _wrong(self, name: str, allowed: str) -> RarekinError:
        return RarekinError(f"{option(name)} takes {allowed}, not {getattr(self, name)!r}.")

    @property
    def missing_tokens(self) -> tuple[str, ...]:
        return tuple(sorted({token.strip().lower() for token in self.missing}))


class Hints(NamedTuple):
    """What a file is expected to be like. Unlike options, hints yield to what the file shows."""

    # Columns that it should have.
    names: Sequence[str] = ()
    # The options that the training file was read with.
    layout: ReadOptions = ReadOptions()
