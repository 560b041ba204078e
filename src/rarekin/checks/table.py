"""Finds what silently ruins a model or its scores: ids, leaks, duplicates, wrong labels, few samples."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Array, Booleans, Floats
from rarekin.core.errors import RarekinError
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.splits import MIN_CLASS_SIZE
from rarekin.tables.inputs import columns_of
from rarekin.tables.keys import id_keys, looks_like_an_id
from rarekin.tables.labeled import Classes, LabeledFile, LabeledTable

FEW_RARE_ROWS = 20
MIN_ROWS_TO_JUDGE = 15
# With a rare class, a high AUC still leaves many false positives, so a leak needs the precision as well.
LEAK_AUC, LEAK_AVERAGE_PRECISION, LEAK_CORRELATION = 0.98, 0.95, 0.995

_SAMPLES_PER_CLASS = 5_000
_MAX_CLASSES = 8
_NATURAL_REPEATS = 0.2
_MAX_LEVELS = 32  # A numeric column with no more values than this may be a code.


class Finding(NamedTuple):
    """A problem, as one of the codes that `wording.describe` knows, with its columns and figures."""

    code: str
    columns: tuple[str, ...]
    values: dict[str, Any]


class Findings(NamedTuple):
    findings: list[Finding]
    strengths: dict[str, float]  # How well each column alone predicts the target, from 0 to 1.


def check_table(data: LabeledFile) -> Findings:
    """Every check, for a table that a model is to learn from."""
    features, target = data.features, data.roles.targets[0]
    if not features.width:  # An event log may have only its history to learn from.
        return Findings([*_repeated_ids(data), *(_small_classes(data.classes) if data.classes else ())], {})
    if data.classes is None:
        strengths = _correlations(features, data.frame[target])
        leaking = [strength >= LEAK_CORRELATION for strength in strengths]
        more = []
    else:
        strengths, leaking = _separations(features, data.classes, data.weights)
        # Events with the same values still differ in their histories.
        duplicates = chain(_oversampling(features, data), _conflicting_duplicates(data, data.classes))
        more = [] if data.roles.entities else list(duplicates)
        more += _small_classes(data.classes)
    found = [*_id_columns(features), *_repeated_ids(data), *_leaks(features.columns, leaking, data.n_rows)]
    return Findings(found + more, dict(zip(features.columns, strengths, strict=True)))


def check_for_leaks(data: LabeledTable) -> list[Finding]:
    """The checks for what inflates cross-validated scores, however the folds are made."""
    if data.classes is None or len(data.classes.labels) < 2:
        return []
    try:
        names, features = _as_polars(data.X)
    except RarekinError:  # The methods that can't read the table will say so.
        return []
    leaking = _separations(features, data.classes)[1]
    return [*_leaks(names, leaking, data.n_rows), *_oversampling(features, data)]


def _as_polars(X: Any) -> tuple[list[str], pl.DataFrame]:
    """The names of any table's columns, and their values as numbers and strings."""
    view, columns = columns_of(X), {}
    for index in range(len(view.names)):
        if (kind := view.kind(index)) == "text":
            strings, codes = view.coded(index)
            columns[str(index)] = pl.Series(strings, dtype=pl.String).gather(codes)
        else:
            values = view.days(index) if kind == "date" else view.numbers([index])[:, 0]
            columns[str(index)] = pl.Series(values, nan_to_null=True)
    return list(view.names), pl.DataFrame(columns)


def _id_columns(features: pl.DataFrame) -> Iterator[Finding]:
    for column in features.iter_columns() if len(features) >= MIN_ROWS_TO_JUDGE else ():
        if looks_like_an_id(column):
            yield Finding("id", (column.name,), {})


def _repeated_ids(data: LabeledFile) -> Iterator[Finding]:
    if data.roles.id in (None, *data.roles.entities) or data.groups is not None:
        return
    ids = data.frame[str(data.roles.id)]
    shared = ((keys := id_keys(ids)).is_duplicated() & keys.is_not_null()).arg_true()
    if len(shared):
        values = {"rows": len(shared), "example": ids[shared[0]], "place": data.location(shared[0])}
        yield Finding("repeated_ids", (ids.name,), values)


def _leaks(names: list[str], leaking: list[bool], n_rows: int) -> Iterator[Finding]:
    found = tuple(name for name, leaks in zip(names, leaking, strict=True) if leaks)
    if found and n_rows >= MIN_ROWS_TO_JUDGE:
        yield Finding("leak", found, {})


def _oversampling(features: pl.DataFrame, data: LabeledTable) -> Iterator[Finding]:
    """A class that is no larger than another, and holds far more duplicates than the rest of the table."""
    if (classes := data.classes) is None or data.groups is not None:
        return
    sizes, distinct = classes.counts, pl.DataFrame({"values": features.hash_rows(), "label": classes.codes})
    copies = sizes - np.bincount(distinct.unique()["label"].to_numpy(), minlength=len(sizes))
    shares, elsewhere = copies / sizes, (copies.sum() - copies) / np.maximum(sizes.sum() - sizes, 1)
    is_rare = (sizes <= np.sort(sizes)[-2]) & (sizes >= FEW_RARE_ROWS)
    for code in np.flatnonzero(is_rare & (shares >= 0.5) & (shares > 3 * elsewhere)):
        yield Finding(
            "copies", (), {"copies": copies[code], "rows": sizes[code], "label": classes.names[code]}
        )


def _conflicting_duplicates(data: LabeledFile, classes: Classes) -> Iterator[Finding]:
    """Where many rows repeat, or rows are counts, it is natural for the same values to have two labels."""
    rows = pl.DataFrame({"values": data.features.hash_rows(), "label": classes.codes}).with_row_index()
    repeated = rows.filter(pl.col("values").is_duplicated())
    if data.roles.weight is not None or len(repeated) > max(_NATURAL_REPEATS * len(rows), FEW_RARE_ROWS):
        return
    if len(conflicts := repeated.filter(pl.col("label").n_unique().over("values") > 1)):
        first, values, label = conflicts.row(0)
        second = conflicts.filter(pl.col("values") == values, pl.col("label") != label)["index"][0]
        places = data.location(first), data.location(second)
        yield Finding("conflicts", (data.roles.targets[0],), {"rows": len(conflicts), "places": places})


def _small_classes(classes: Classes) -> Iterator[Finding]:
    counts = classes.counts
    rarest = int(counts.argmin()) if classes.positive is None else classes.positive
    if counts[rarest] < FEW_RARE_ROWS:
        tiny = sorted({rarest, *np.flatnonzero(counts < MIN_CLASS_SIZE)}, key=lambda c: (counts[c], c))
        yield Finding("few_rows", (), {"counts": {classes.names[c]: int(counts[c]) for c in tiny}})


def _separations(
    features: pl.DataFrame, classes: Classes, sample_weights: Floats | None = None
) -> tuple[list[float], list[bool]]:
    """Each column's Gini coefficient, and whether it leaks: for the positive class, else the largest ones."""
    codes, counts = classes.codes, classes.counts
    shuffled = np.random.default_rng(0).permutation(len(codes))
    rows = np.concatenate([shuffled[codes[shuffled] == c][:_SAMPLES_PER_CLASS] for c in range(len(counts))])
    codes = codes[rows]
    weights = (counts / np.minimum(counts, _SAMPLES_PER_CLASS).clip(1))[codes]  # They undo the sampling.
    weights = weights if sample_weights is None else weights * sample_weights[rows]
    judged = np.argsort(-counts)[:_MAX_CLASSES].tolist() if classes.positive is None else [classes.positive]
    auc, average_precision = np.transpose(
        [
            np.mean([_separation(column, codes == code, weights) for code in judged], axis=0)
            for column in features[rows].iter_columns()
        ]
    )
    # With one or two rare samples, some column sets them apart by chance.
    can_tell = (counts >= MIN_CLASS_SIZE).sum() > 1
    leaking = can_tell & (auc >= LEAK_AUC) & (average_precision >= LEAK_AVERAGE_PRECISION)
    return (2 * auc - 1).tolist(), leaking.tolist()


def _separation(column: pl.Series, truth: Booleans, weights: Floats) -> tuple[float, float]:
    """The AUC and average precision of the best way to score samples by this column alone."""
    candidates = []
    if column.dtype != pl.String:
        ranks = _ranks(column)
        candidates += [ranks, -ranks]
    if column.dtype == pl.String or column.n_unique() <= _MAX_LEVELS:
        candidates.append(_target_encoded(column, truth))
    elif column.has_nulls():
        candidates.append(_target_encoded(column.is_null(), truth))
    auc, average_precision = max(
        ThresholdCurve(scores).auc_and_average_precision(truth, weights) for scores in candidates
    )
    return max(auc, 0.5), average_precision


def _correlations(features: pl.DataFrame, target: pl.Series) -> list[float]:
    """The size of each column's rank correlation with a numeric target."""
    ranks, found = target.rank().to_numpy(), []
    for column in features.iter_columns():
        scores = _target_encoded(column, ranks) if column.dtype == pl.String else _ranks(column)
        correlation = np.corrcoef(scores, ranks)[0, 1] if np.ptp(scores) and np.ptp(ranks) else 0.0
        found.append(float(max(correlation, 0) if column.dtype == pl.String else abs(correlation)))
    return found


def _ranks(column: pl.Series) -> Floats:
    return column.to_physical().cast(pl.Float64).rank().fill_null(0).to_numpy()


def _target_encoded(column: pl.Series, target: Array) -> Floats:
    """The leave-one-out mean of the target within each level, so that a column of ids scores nothing."""
    levels = column.rank("dense").fill_null(0).to_numpy()
    target = target.astype(np.float64)
    sums, counts = np.bincount(levels, target)[levels], np.bincount(levels)[levels]
    # In common levels, leaving the sample out would only rank a level's samples against their own labels.
    own = counts < 20
    means: Floats = (sums - own * target + target.mean()) / (counts - own + 1)
    return means
