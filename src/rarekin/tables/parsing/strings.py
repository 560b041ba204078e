"""Text cells: which of them mean "missing", and which are spellings of one category."""

import re
import unicodedata
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl

# Missing in any column.
MISSING = frozenset(
    {"n/a", "n.a.", "n.a", "nan", "nat", "null", "(null)", "<null>", "<na>", "\\n", "?", "(blank)", "#na"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
    | {"#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data"}
)
# Missing among numbers and dates. Among text it may be a value: NA is a region, None a diagnosis.
AMBIGUOUS_MISSING = frozenset(
    {"na", "none", "nil", "missing", "unknown", "not available", "n/d", "n.d.", "k.a."}
    | {".", "..", "-", "--", "---", "\u2013", "\u2014"}
)
ALL_MISSING = MISSING | AMBIGUOUS_MISSING

BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "falsch", "faux"], False),
}
# Text that was pasted from a web page carries zero-width characters.
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u202a\u202c\u202d"
_LOOKALIKES = str.maketrans({"ß": "ss", "\u2018": "'", "\u2019": "'", "\u2013": "-", "\u200b": ""})
# The digits of other scripts, the Arabic marks in numbers, and the marks of writing direction.
_IN_ASCII = {c: str(int(c)) for c in map(chr, range(0x660, 0x1C60)) if c.isdecimal()}
_IN_ASCII |= {"\u066b": ".", "\u066c": ",", "\u066a": "%", "\u061c": "", "\u200e": "", "\u200f": ""}
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}")
_NUMERAL = re.compile(r"\+?(-?)(?=\.?\d)(\d*)(?:\.(\d*))?")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[t ](\d\d:\d\d:\d\d)(?:\.0+)?)?")
# Values whose `category_key` and `_value_key` differ from them by letter case at most.
_TIDY_WORDS = re.compile(r"(?![\d.,+: tT-]*$)[!-~]+(?: [!-~]+)*(?<!\.)")
_TIDY = re.compile(rf"[1-9][0-9]*|{_TIDY_WORDS.pattern}")


def trimmed(text: pl.Series, missing: Collection[str] = ()) -> pl.Series:
    """Without the spaces around each cell, and with null for empty cells and for `missing`, in any case."""
    # Naming the characters makes stripping several times slower.
    text = text.str.strip_chars(_BLANKS if text.str.contains(r"[\x1c-\x1f\u200b-\u202d]").any() else None)
    is_missing = text.str.contains(f"(?i)^(?:|{'|'.join(map(pl.escape_regex, sorted(missing)))})$")
    return text.set(is_missing.fill_null(False), None) if is_missing.any() else text


def normalized(text: pl.Series) -> pl.Series:
    """In Unicode's compatibility form, with the digits of any script as 0 to 9."""
    if not text.str.contains(r"[^\x00-\x7f]").any():
        return text
    return text.str.normalize("NFKC").str.replace_many(_IN_ASCII)


def stripped(cell: str) -> str:
    return cell.strip(_BLANKS)


def as_text(column: pl.Series) -> pl.Series:
    """Any column as strings. A code is 7 whether or not a missing value beside it made it 7.0."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Binary:
        return _from_bytes(column)
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Object):
        cells = [cell if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, pl.String)
    return column.cast(pl.String)


def _from_bytes(column: pl.Series) -> pl.Series:
    """One spelling for the whole column, so that no two ids share one."""
    with suppress(pl.exceptions.ComputeError):
        if not (text := column.cast(pl.String)).str.contains(r"[\p{C}&&\S]").any():
            return text
    digits = column.bin.encode("hex")
    is_uuid = (column.bin.size() == 16).all()
    return digits.str.replace("(.{8})(.{4})(.{4})(.{4})(.*)", "$1-$2-$3-$4-$5") if is_uuid else digits


def as_string(cell: object) -> str:
    """`as_text` for one Python value. Bytes give their text if they hold any, else a UUID or hex digits."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    if not isinstance(cell, bytes):
        return str(cell)
    text = cell.decode(errors="surrogateescape")
    if "".join(text.split()).isprintable():
        return text
    return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()


def as_booleans(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)


def category_key(value: str) -> str:
    """The same for spellings that differ in case, spacing, Unicode form, or a final full stop or .0."""
    if not value.isascii():
        value = unicodedata.normalize("NFKC", value).lower().translate(_LOOKALIKES)
    key = " ".join(value.lower().split())
    if key.endswith(".") and key[-2:-1].isalpha():
        return key[:-1]
    return whole[1] if key.endswith("0") and (whole := _WHOLE.fullmatch(key)) else key


def spellings(text: pl.Series) -> pl.DataFrame:
    """Each distinct `value`, the commonest first, with its `count` and its category's `usual` spelling."""
    counts = text.drop_nulls().alias("value").value_counts().sort("count", "value", descending=True)
    keys = pl.Series([category_key(value) for value in counts["value"].to_list()], dtype=pl.String)
    return counts.with_columns(key=keys).select("value", "count", usual=pl.col("value").first().over("key"))


class Vocabulary:
    """A column's training categories, and their other spellings. In plain Python, to be quick for one row."""

    def __init__(self, categories: Sequence[str]) -> None:
        self.known = frozenset(categories)

    def respell(self, value: str, missing: Collection[str] = ()) -> str | None:
        """The category that `value` spells; else None if it is blank or among `missing`; else `value`."""
        if value in self.known:
            return value
        bare = value.strip(_BLANKS)
        if bare in self.known:
            return bare
        if self.known:
            key = category_key(bare)
            for loosen, categories in self._indexes:
                if (found := categories.get(loosen(key))) is not None:
                    return found
        if not bare or bare.lower() in missing:
            return None
        return bare.zfill(self._width) if self._width and bare.isdigit() else value

    def respell_each(self, values: Iterable[str | None], missing: Collection[str]) -> list[str | None]:
        """`respell`, but ten times as fast for new values that plainly spell no category, as most ids."""
        known, keys = self.known, self._tidy_keys
        is_tidy = (_TIDY_WORDS if self._width else _TIDY).fullmatch
        return [
            value
            if value is None
            or value in known
            or (is_tidy(value) and (key := value.lower()) not in keys and key not in missing)
            else self.respell(value, missing)
            for value in values
        ]

    def respell_all(self, text: pl.Series, missing: Collection[str]) -> pl.Series:
        """`respell` for a column of a file, whose new values are trimmed as its training values were."""
        new = [value for value in text.drop_nulls().unique().to_list() if value not in self.known]
        found = [
            v if v is None or v in self.known else v.strip(_BLANKS) for v in self.respell_each(new, missing)
        ]
        changes = {old: value for old, value in zip(new, found, strict=True) if value != old}
        return text.replace(changes) if changes else text

    @cached_property
    def _tidy_keys(self) -> frozenset[str]:
        """In lower case, every tidy value that may spell a category."""
        (_, keys), (_, loose) = self._indexes
        digits = (key[1] for key in loose if isinstance(key, tuple))
        return frozenset([*map(str, keys), *digits, *BOOLEANS])

    @cached_property
    def has_numerals(self) -> bool:
        return any(map(_NUMERAL.fullmatch, self.known))

    @cached_property
    def _indexes(self) -> list[tuple[Callable[[str], object], dict[object, str | None]]]:
        """Categories by key, the strictest first. A key that two categories share finds neither."""
        keys = {category: category_key(category) for category in self.known}
        # Spreadsheets and pandas turn yes and no, or 1 and 0, into booleans.
        is_boolean = all(key in BOOLEANS or key in ALL_MISSING or not key for key in keys.values())
        indexes = []
        loosenings: list[Callable[[str], object]] = [str, _boolean_key if is_boolean else _value_key]
        for loosen in loosenings:
            index: dict[object, str | None] = {}
            for category, key in keys.items():
                loose = loosen(key)
                index[loose] = None if loose in index else category
            indexes.append((loosen, index))
        return indexes

    @cached_property
    def _width(self) -> int:
        """Of zero-padded codes, so that a new one is padded like the known ones. Otherwise 0."""
        is_padded = all(map(str.isdigit, self.known)) and any(code[0] == "0" for code in self.known)
        widths = set(map(len, self.known))
        return widths.pop() if is_padded and len(widths) == 1 else 0


def _boolean_key(key: str) -> object:
    return BOOLEANS.get(key, key)


def _value_key(key: str) -> object:
    """The same before and after a program has parsed a code as a number or a date: 007 and 7."""
    if found := _NUMERAL.fullmatch(key):
        return found[1], found[2].lstrip("0"), (found[3] or "").rstrip("0")
    if found := _ISO_DATE.fullmatch(key):
        return found[1], found[2] or "00:00:00"
    return key
