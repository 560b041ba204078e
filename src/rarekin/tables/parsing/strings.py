"""Text cells: which of them mean "missing", and which are one category spelled two ways."""

from collections.abc import Collection, Sequence

import polars as pl

# A gap in any column.
MISSING = frozenset(
    {"n/a", "n.a.", "n.a", "nan", "nat", "null", "(null)", "<null>", "<na>", "\\n", "?", "(blank)", "#na"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
)
# A gap among numbers and dates. Among words it may be a value: NA is a region, None a diagnosis.
AMBIGUOUS_MISSING = frozenset(
    {"na", "none", "nil", "missing", "unknown", "not available", "n/d", "n.d.", "k.a."}
    | {".", "..", "-", "--", "---", "\u2013", "\u2014"}
)
ALL_MISSING = MISSING | AMBIGUOUS_MISSING

_BOOLEANS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "falsch", "faux"], False),
}
# Text that was pasted from a page carries marks that take no room.
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u200e\u200f\u202a\u202c\u202d"


def trimmed(text: pl.Series, gaps: Collection[str] = ()) -> pl.Series:
    """Without the spaces around each cell, and with null for empty cells and for `gaps`, in any case."""
    cell = pl.col("cell").str.strip_chars(_BLANKS)
    is_gap = (cell == "") | cell.str.to_lowercase().is_in(sorted(gaps)) if gaps else cell == ""
    return text.to_frame("cell").select(pl.when(~is_gap).then(cell).alias(text.name)).to_series()


def as_text(column: pl.Series) -> pl.Series:
    """Any column as text. A code is 7 whether or not a gap beside it made it 7.0."""
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary, pl.Object):
        return pl.Series(
            column.name, [cell if cell is None else str(cell) for cell in column.to_list()], pl.String
        )
    return column.cast(pl.String)


def as_booleans(text: pl.Series) -> pl.Series:
    return trimmed(text).str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def keys(text: pl.Series) -> pl.Series:
    """The same for all spellings of one category."""
    return (
        text.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_many(["ß", "\u2018", "\u2019", "\u2013", "\u200b"], ["ss", "'", "'", "-", ""])
        .str.replace_all(r"\s+", " ")
        .str.strip_chars()
        .str.replace(r"^(-?\d+)[.,]0{1,2}$|^(.*\p{L})\.$", "$1$2")
    )


def spellings(text: pl.Series) -> pl.DataFrame:
    """Each distinct `word`, the commonest first, with its `count` and its category's `usual` spelling."""
    counts = text.drop_nulls().alias("word").value_counts().sort("count", "word", descending=True)
    counts = counts.with_columns(key=keys(counts["word"]))
    return counts.select("word", "count", usual=pl.col("word").first().over("key"))


def respelled(text: pl.Series, categories: Sequence[str], gaps: Collection[str]) -> pl.Series:
    """Each cell as `categories` spell it. One that is none of them is trimmed, or null if among `gaps`."""
    known = pl.Series(categories, dtype=pl.String)
    new = text.drop_nulls().unique()
    new = new.filter(~new.is_in(known.implode()))
    if new.is_empty():
        return text
    bare = trimmed(new, gaps)
    found = new.str.strip_chars()
    found = found.set(~found.is_in(known.implode()), None)
    # A spreadsheet turns yes and no, or 1 and 0, into TRUE and FALSE.
    is_yes_or_no = 0 < as_booleans(known).count() == len(known)
    for key in (keys, as_booleans if is_yes_or_no else _without_leading_zeros):
        known_keys = key(known)
        is_alone = known_keys.is_unique()
        matches = key(new).replace_strict(
            known_keys.filter(is_alone), known.filter(is_alone), default=None, return_dtype=pl.String
        )
        found = found.fill_null(matches)
    return text.replace(new, found.fill_null(bare))


def _without_leading_zeros(text: pl.Series) -> pl.Series:
    """A spreadsheet turns the code 007 into 7."""
    return keys(text).str.replace(r"^0+(\d+)$", "$1")
