"""The options that settle what a file leaves open."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from rarekin.errors import RarekinError

DECIMALS = ("point", "comma")
DATE_ORDERS = ("dmy", "mdy", "ymd")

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
                raise RarekinError(f"--separator takes one ASCII character or 'tab', not {self.separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal in _NAMED_MARKS:
            object.__setattr__(self, "decimal", _NAMED_MARKS[self.decimal])
        if self.decimal not in (None, *DECIMALS):
            raise RarekinError(f"--decimal takes 'point' or 'comma', not {self.decimal!r}.")
        if self.dates not in (None, *DATE_ORDERS):
            raise RarekinError(f"--dates takes 'dmy', 'mdy' or 'ymd', not {self.dates!r}.")
        if self.header is not None and self.header < 0:
            raise RarekinError(f"--header takes a line number, or 0 for no header, not {self.header}.")
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except (LookupError, ValueError):
                raise RarekinError(
                    f"--encoding takes a name such as utf-8, cp1252 or cp1251, not {self.encoding!r}."
                ) from None

    @property
    def missing_tokens(self) -> tuple[str, ...]:
        return tuple(sorted({word.strip().lower() for word in self.missing}))
