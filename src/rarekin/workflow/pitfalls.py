"""Finds what ruins a model without any error: ids, leaks, contradictions and too few examples."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.workflow.classes import Classes
from rarekin.workflow.examples import Examples
from rarekin.workflow.separation import correlations, separations

FEW_RARE_ROWS = 20
LEAST_ROWS_TO_JUDGE = 15
LEAK_AUC, LEAK_PURITY, LEAK_CORRELATION = 0.98, 0.95, 0.995

_ID_NAME = re.compile(r"(?i:(\b|_)(id|no|nr|number|key|ref|reference|code|index|serial)\W*$)|[a-z]I[dD]$")


class Survey(NamedTuple):
    pitfalls: list[str]  # A sentence or two on each, with what to do about it.
    strengths: dict[str, float]  # How well each column alone predicts the target, from 0 to 1.


def survey(examples: Examples) -> Survey:
    if examples.classes is None:
        strengths = correlations(examples.features, examples.frame[examples.targets[0]])
        leaks = [name for name, strength in strengths.items() if strength >= LEAK_CORRELATION]
        return Survey([*_ids(examples), *_repeated_ids(examples), *_leaks(examples, leaks)], strengths)
    classes = examples.classes
    found = separations(examples.features, classes.codes, classes.positive)
    leaks = [name for name, (auc, purity) in found.items() if auc >= LEAK_AUC and purity >= LEAK_PURITY]
    if np.sort(classes.counts)[-2] < 3:
        leaks = []  # With one or two rare rows, some column sets them apart by chance.
    pitfalls = [
        *_ids(examples),
        *_repeated_ids(examples),
        *_leaks(examples, leaks),
        *_contradictions(examples, classes),
        *_scarcity(classes),
    ]
    return Survey(pitfalls, {name: 2 * auc - 1 for name, (auc, _) in found.items()})


def _ids(examples: Examples) -> Iterator[str]:
    if examples.n_rows >= LEAST_ROWS_TO_JUDGE:
        for column in examples.features.iter_columns():
            if _looks_like_an_id(column):
                yield (
                    f"Column {column.name!r} looks like an id: nearly every row has a value of its own, and "
                    "a model can learn nothing lasting from that. If it names the rows, give it to --id; "
                    "otherwise leave it out with --drop."
                )


def _repeated_ids(examples: Examples) -> Iterator[str]:
    if examples.id is None or examples.group is not None:
        return
    ids = examples.frame[examples.id]
    shared = (ids.is_duplicated() & (ids.str.strip_chars() != "")).arg_true()
    if len(shared):
        yield (
            f"{len(shared):,} rows share their {examples.id!r} with another row, such as "
            f"{ids[shared[0]]!r:.60} in {examples.place(shared[0])}. If such rows are of one customer or "
            "case, the estimate will be too hopeful. Give the column to --group as well."
        )


def _scarcity(classes: Classes) -> Iterator[str]:
    counts = classes.counts
    rarest = int(counts.argmin()) if classes.positive is None else classes.positive
    if counts[rarest] < FEW_RARE_ROWS:
        rows = "1 row is" if counts[rarest] == 1 else f"{counts[rarest]} rows are"
        yield (
            f"Only {rows} {classes.names[rarest]!r}. With so few, the model can only find rows much "
            "like those, and any estimate of its quality is rough. More examples would help most."
        )


def _looks_like_an_id(column: pl.Series) -> bool:
    filled = column.drop_nulls()
    if filled.n_unique() < 0.95 * len(column):
        return False
    if not filled.dtype.is_integer():
        return filled.dtype == pl.String
    counts_up = np.ptp(filled.to_numpy().astype(np.float64)) < 2 * len(filled)
    return bool(counts_up or filled.is_sorted() or _ID_NAME.search(column.name))


def _leaks(examples: Examples, names: list[str]) -> Iterator[str]:
    if names and examples.n_rows >= LEAST_ROWS_TO_JUDGE:
        target = examples.targets[0]
        listed = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")
        subject = f"Each of the columns {listed}" if names[1:] else f"Column {listed}"
        yield (
            f"{subject} gives the target away: alone, it predicts {target!r} almost perfectly. If it is "
            "filled in only once the outcome is known, that is a leak, and the model will fail on new rows. "
            "Leave it out with --drop."
        )


def _contradictions(examples: Examples, classes: Classes) -> Iterator[str]:
    rows = pl.DataFrame({"values": examples.features.hash_rows(), "label": classes.codes})
    torn = rows.with_row_index().filter(pl.col("label").n_unique().over("values") > 1)
    if len(torn):
        first, values, label = torn.row(0)
        second = torn.filter(pl.col("values") == values, pl.col("label") != label)["index"][0]
        yield (
            f"{len(torn):,} rows are duplicates with conflicting labels: they agree in every column, yet "
            f"differ in {examples.targets[0]!r}. See {examples.place(first)} and {examples.place(second)}. "
            "Correct the labels, or add a column that tells such rows apart."
        )
