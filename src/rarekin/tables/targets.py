"""What the cells of a target column mean: amounts or classes, yes or no, and which say "not known"."""

import re
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from rarekin.core.notes import note, option
from rarekin.tables.parsing import strings
from rarekin.tables.schema import ColumnSchema

MANY_CLASSES = 20

_UNKNOWN_WORDS = frozenset(
    {"unknown", "not known", "pending", "unsure", "not sure", "undecided", "undetermined", "unclear", "tbd"}
    | {"unlabelled", "unlabeled", "unreviewed", "don't know", "not available", "??", "???"}
)
# Among many classes these may be real ones: NA is a region, and "missing" a kind of defect.
_UNKNOWN_MARKS = strings.ALL_MISSING - {"none", "nil"}
_MEANINGS = (
    strings.BOOLEANS
    | dict.fromkeys(["positive", "fraud", "bad", "fault", "faulty", "fail", "spam", "x"], True)
    | dict.fromkeys(["negative", "ok", "normal", "legit", "legitimate", "genuine", "good", "benign"], False)
)
# Digits with marks between them and perhaps a sign, a currency or a unit. A leading zero shows a code.
_AMOUNT = re.compile(r"\W{0,4}([A-Z]{1,3}\W{1,2})?(?!0\d)\d[\d.,'\s]*([eE][+-]?\d+)?(\s[A-Z]{3})?\W{0,3}")
_AMOUNTS_LOOKED_AT = 5_000
_MANY_COUNTS, _TAIL_SHARE = 12, 0.05


def meaning(label: object) -> bool | None:
    """True for a label that says yes, False for one that says no, and None if it doesn't tell."""
    return _MEANINGS.get(strings.category_key(str(label)))


def says_unknown(label: object) -> bool:
    key = strings.category_key(str(label))
    return not key or key in _UNKNOWN_WORDS or key in _UNKNOWN_MARKS


def unknown_among(labels: Iterable[object]) -> list[object]:
    """Those of a target's distinct labels that are no classes. Beside a single other, every label is one."""
    labels = list(labels)
    found = [label for label in labels if says_unknown(label)]
    if (n_real := len(labels) - len(found)) > 2:
        return [label for label in found if strings.category_key(str(label)) in _UNKNOWN_WORDS]
    return found if n_real == 2 else []


def without_unknown(
    labels: pl.Series, column: ColumnSchema, positive: object
) -> tuple[pl.Series, ColumnSchema]:
    """With null for each label that says "not known", and the schema that reads later tables so."""
    if blank := [each for each in column.categories if not each.strip()]:  # As a typed table may hold them.
        labels = labels.set(labels.is_in(blank).fill_null(False), None)
        column = replace(column, categories=tuple(each for each in column.categories if each.strip()))
    named = None if positive is None else strings.category_key(str(positive))
    unknown = [
        str(each) for each in unknown_among(column.categories) if strings.category_key(str(each)) != named
    ]
    if not unknown:
        return labels, column
    is_unknown = labels.is_in(unknown)
    note(
        f"{' and '.join(map(repr, unknown))} in {labels.name!r} is taken to mean that the label is not "
        f"known. To find that class, give {option('positive', unknown[0])}."
    )
    column = replace(
        column,
        categories=tuple(each for each in column.categories if each not in unknown),
        missing=(*column.missing, *(each.strip().lower() for each in unknown)),
    )
    return labels.set(is_unknown.fill_null(False), None), column


def are_amounts(cells: pl.Series) -> bool:
    """Whether a target holds amounts: numbers that are many, or that mostly stand once.

    Classes are often numbered, so consecutive whole numbers must also thin out at the top, as counts do.
    """
    counts = (
        strings.trimmed(strings.as_text(cells), strings.ALL_MISSING).drop_nulls().alias("cell").value_counts()
    )
    texts = [
        text.removesuffix(".0")
        for text in counts["cell"].sort().gather_every(1 + len(counts) // _AMOUNTS_LOOKED_AT)
    ]
    if sum(bool(_AMOUNT.fullmatch(text)) for text in texts) <= 0.9 * len(texts):
        return False
    if set(map(str, range(-1, len(counts) + len(counts) // 10 + 1))).issuperset(texts):
        sizes = counts["count"].gather(counts["cell"].cast(pl.Float64, strict=False).arg_sort()).to_numpy()
        has_tail = len(sizes) > _MANY_COUNTS and sizes[-(len(sizes) // 4) :].sum() < _TAIL_SHARE * sizes.sum()
        return bool(has_tail or len(sizes) > max(MANY_CLASSES, sizes.sum() / 2))
    return len(counts) > MANY_CLASSES or (len(counts) > 2 and (counts["count"] == 1).sum() > len(counts) / 2)
