"""Finds what silently ruins a model or its scores: ids, leaks, duplicates, wrong labels, few samples."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rarekin.core.arrays import Array, Booleans, Floats
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_first_n
from rarekin.core.notes import option
from rarekin.scoring.metrics import ThresholdCurve
from rarekin.scoring.splits import MIN_CLASS_SIZE
from rarekin.tables.inputs import columns_of
from rarekin.tables.keys import looks_like_an_id
from rarekin.tables.labeled import Classes, LabeledFile, LabeledTable

FEW_RARE_ROWS = 20
MIN_ROWS_TO_JUDGE = 15
# With a rare class, a high AUC still leaves many false positives, so a leak needs the precision as well.
LEAK_AUC, LEAK_AVERAGE_PRECISION, LEAK_CORRELATION = 0.98, 0.95, 0.995

_SAMPLES_PER_CLASS = 5_000
_MAX_CLASSES = 8
_NATURAL_REPEATS = 0.2
_MAX_LEVELS = 32  # A numeric column with no more values than this may be a code.


class Findings(NamedTuple):
    warnings: list[str]  # A sentence or two on each problem, with what to do about it.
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
    warnings = [*_id_columns(features), *_repeated_ids(data), *_leaks(features.columns, leaking, data.n_rows)]
    return Findings(warnings + more, dict(zip(features.columns, strengths, strict=True)))


def check_for_leaks(data: LabeledTable) -> list[str]:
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


def _id_columns(features: pl.DataFrame) -> Iterator[str]:
    for column in features.iter_columns() if len(features) >= MIN_ROWS_TO_JUDGE else ():
        if looks_like_an_id(column):
            yield (
                f"Column {column.name!r} looks like an id: nearly every row has a value of its own, and a "
                f"model can learn nothing lasting from that. If it names the rows, give it to {option('id')}"
                f"; otherwise leave it out with {option('drop')}."
            )


def _repeated_ids(data: LabeledFile) -> Iterator[str]:
    if data.roles.id in (None, *data.roles.entities) or data.groups is not None:
        return
    ids = data.frame[str(data.roles.id)]
    shared = (ids.is_duplicated() & (ids.str.strip_chars() != "")).arg_true()
    if len(shared):
        yield (
            f"{len(shared):,} rows share their {ids.name!r} with another row, such as "
            f"{ids[shared[0]]!r:.60} in {data.location(shared[0])}. If such rows are of one customer or "
            f"case, the estimate will be too hopeful. Give the column to {option('group')} as well."
        )


def _leaks(names: list[str], leaking: list[bool], n_rows: int) -> Iterator[str]:
    found = [repr(name) for name, leaks in zip(names, leaking, strict=True) if leaks]
    if found and n_rows >= MIN_ROWS_TO_JUDGE:
        subject = "Each of the columns" if found[1:] else "Column"
        yield (
            f"{subject} {format_first_n(found, 5)} gives the target away: alone, its predictions are "
            "almost perfect. If it numbers sorted rows, or is filled in only once the outcome is known, that "
            f"is a leak, and a model will fail on new rows. Leave it out with {option('drop')}."
        )


def _oversampling(features: pl.DataFrame, data: LabeledTable) -> Iterator[str]:
    """A class that is no larger than another, and holds far more duplicates than the rest of the table."""
    if (classes := data.classes) is None or data.groups is not None:
        return
    sizes, distinct = classes.counts, pl.DataFrame({"values": features.hash_rows(), "label": classes.codes})
    copies = sizes - np.bincount(distinct.unique()["label"].to_numpy(), minlength=len(sizes))
    shares, elsewhere = copies / sizes, (copies.sum() - copies) / np.maximum(sizes.sum() - sizes, 1)
    is_rare = (sizes <= np.sort(sizes)[-2]) & (sizes >= FEW_RARE_ROWS)
    for code in np.flatnonzero(is_rare & (shares >= 0.5) & (shares > 3 * elsewhere)):
        yield (
            f"{copies[code]:,} of the {sizes[code]:,} rows of {classes.names[code]!r} are copies. If the "
            "table was oversampled, its scores are too hopeful: use the original."
        )


def _conflicting_duplicates(data: LabeledFile, classes: Classes) -> Iterator[str]:
    """Where many rows repeat, or rows are counts, it is natural for the same values to have two labels."""
    rows = pl.DataFrame({"values": data.features.hash_rows(), "label": classes.codes}).with_row_index()
    repeated = rows.filter(pl.col("values").is_duplicated())
    if data.roles.weight is not None or len(repeated) > max(_NATURAL_REPEATS * len(rows), FEW_RARE_ROWS):
        return
    if len(conflicts := repeated.filter(pl.col("label").n_unique().over("values") > 1)):
        first, values, label = conflicts.row(0)
        second = conflicts.filter(pl.col("values") == values, pl.col("label") != label)["index"][0]
        yield (
            f"{len(conflicts):,} rows are duplicates with conflicting labels: they agree in every column, "
            f"yet differ in {data.roles.targets[0]!r}. See {data.location(first)} and "
            f"{data.location(second)}. Correct the labels, or add a column that tells such rows apart."
        )


def _small_classes(classes: Classes) -> Iterator[str]:
    counts = classes.counts
    rarest = int(counts.argmin()) if classes.positive is None else classes.positive
    if counts[rarest] < FEW_RARE_ROWS:
        tiny = sorted({rarest, *np.flatnonzero(counts < MIN_CLASS_SIZE)}, key=lambda c: (counts[c], c))
        sizes = [
            f"{counts[c]} {'row is' if counts[c] == 1 else 'rows are'} {classes.names[c]!r}" for c in tiny
        ]
        yield (
            f"Only {format_first_n(sizes, 12)}. With so few, the model can only find rows much like those, "
            "and any estimate of its quality is rough. More examples would help most."
        )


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
