"""How well one column alone predicts the target."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.evaluation.scores import Curve

ROWS_PER_CLASS = 5_000
MOST_CLASSES = 8
MOST_LEVELS = 32  # A column of numbers with no more values than this may be a code.


class Separation(NamedTuple):
    auc: float
    purity: float  # The average precision: with a rare class, a high AUC still leaves many false alarms.


def separations(table: pl.DataFrame, codes: NDArray[np.int64], positive: int | None) -> dict[str, Separation]:
    """For the positive class or, with none, averaged over the largest classes."""
    counts = np.bincount(codes)
    shuffled = np.random.default_rng(0).permutation(len(codes))
    rows = np.concatenate([shuffled[codes[shuffled] == code][:ROWS_PER_CLASS] for code in range(len(counts))])
    codes = codes[rows]
    stands_for = (counts / np.minimum(counts, ROWS_PER_CLASS).clip(1))[codes]
    classes = np.argsort(-counts)[:MOST_CLASSES].tolist() if positive is None else [positive]

    def averaged(column: pl.Series) -> Separation:
        each = [_separation(column, codes == code, stands_for) for code in classes]
        return Separation(*np.mean(each, axis=0).tolist())

    return {column.name: averaged(column.gather(rows)) for column in table.iter_columns()}


def correlations(table: pl.DataFrame, target: pl.Series) -> dict[str, float]:
    """The size of each column's rank correlation with a target that is a number."""
    ranks = target.rank().to_numpy()
    found = {}
    for column in table.iter_columns():
        scores = _level_means(column, ranks) if column.dtype == pl.String else _ranks(column)
        correlation = np.corrcoef(scores, ranks)[0, 1] if np.ptp(scores) and np.ptp(ranks) else 0.0
        found[column.name] = float(max(correlation, 0) if column.dtype == pl.String else abs(correlation))
    return found


def _separation(column: pl.Series, truth: NDArray[np.bool_], stands_for: NDArray[np.float64]) -> Separation:
    candidates = []
    if column.dtype != pl.String:
        ranks = _ranks(column)
        candidates += [ranks, -ranks]
    if column.dtype == pl.String or column.n_unique() <= MOST_LEVELS:
        candidates.append(_level_means(column, truth))
    elif column.has_nulls():
        candidates.append(_level_means(column.is_null(), truth))
    curve = max((Curve.of(truth, scores) for scores in candidates), key=Curve.auc)
    # Large classes were sampled, so a false alarm may stand for many rows.
    scale = stands_for[~truth].mean() / stands_for[truth].mean()
    purity = curve._replace(false_alarms=curve.false_alarms * scale).average_precision()
    return Separation(max(curve.auc(), 0.5), purity)


def _ranks(column: pl.Series) -> NDArray[np.float64]:
    return column.to_physical().cast(pl.Float64).rank().fill_null(0).to_numpy()


def _level_means(column: pl.Series, values: NDArray[np.generic]) -> NDArray[np.float64]:
    """The mean of the other rows that share each row's value, so that a column of ids scores nothing."""
    levels = column.rank("dense").fill_null(0).to_numpy()
    values = values.astype(np.float64)
    sums, counts = np.bincount(levels, values)[levels], np.bincount(levels)[levels]
    # In common levels, leaving the row out would only rank the rows of a level against their own label.
    own = counts < 20
    means: NDArray[np.float64] = (sums - own * values + values.mean()) / (counts - own + 1)
    return means
