"""Tests of whether methods differ over many data sets, after Demšar (2006)."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from rarekin.core.arrays import Floats, TableLike
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean


@dataclass(frozen=True, eq=False)
class FriedmanResult:
    """The mean ranks of methods over data sets, and the tests on them, as `friedman` returns them.

    Attributes
    ----------
    methods : tuple
        The table's column names, or the positions 0, 1, 2 and so on if it has none.
    ranks : ndarray of shape (n_methods,)
        Each method's mean rank, in the order of `methods`. 1 is best.
    statistic, pvalue : float
        Friedman's chi-square, and the chance of one as large if all methods are equally good.
    f_statistic, f_pvalue : float
        Iman and Davenport's less conservative form of the same test.
    control : name or position
        The method that the others are tested against.
    z, unadjusted, holm : dict
        For each other method: its difference in rank to the control in standard errors, the two-sided
        p-value of that, and the p-value adjusted by Holm's procedure.
    critical_difference : float
        Nemenyi's: two methods differ at level `alpha` if their mean ranks are at least this far apart.
    alpha : float
        The level of the critical difference.

    See Also
    --------
    friedman : Computes it.

    Examples
    --------
    >>> friedman({"a": [0.9, 0.8], "b": [0.8, 0.7]}).ranks.tolist()
    [1.0, 2.0]
    """

    methods: tuple[Hashable, ...]
    ranks: Floats
    statistic: float
    pvalue: float
    f_statistic: float
    f_pvalue: float
    control: Hashable
    z: dict[Hashable, float]
    unadjusted: dict[Hashable, float]
    holm: dict[Hashable, float]
    critical_difference: float
    alpha: float


def friedman(
    scores: "TableLike | Mapping[Any, ArrayLike]",
    higher_is_better: bool = True,
    tie_correction: bool = False,
    *,
    control: Hashable | None = None,
    alpha: float = 0.05,
) -> FriedmanResult:
    """Rank the methods on each data set, and test whether their mean ranks differ.

    This is Friedman's test with Iman and Davenport's correction, followed by Holm's step-down procedure
    against a control and by Nemenyi's critical difference. The p-values are large-sample approximations.

    Parameters
    ----------
    scores : array-like, data frame or dict of columns, of shape (n_data_sets, n_methods)
        One score for each data set and method. A frame may name the data sets in a first column of text.
    higher_is_better : bool, default=True
        False for errors and run times.
    tie_correction : bool, default=False
        Scale chi-square up for tied scores, as `scipy.stats.friedmanchisquare` does and Demšar does not.
    control : name or position, default=None
        The method for Holm's procedure to test the others against. None is the one with the best mean rank.
    alpha : float, default=0.05
        The level of the critical difference.

    Returns
    -------
    FriedmanResult

    See Also
    --------
    rarekin.compare : Cross-validates methods to give such scores.
    scipy.stats.friedmanchisquare : Friedman's test alone, with the tie correction.

    References
    ----------
    J. Demšar, "Statistical Comparisons of Classifiers over Multiple Data Sets", Journal of Machine Learning
    Research 7, 2006.

    Examples
    --------
    >>> result = friedman({"a": [0.9, 0.8, 0.7], "b": [0.8, 0.7, 0.8], "c": [0.5, 0.6, 0.4]})
    >>> result.control, round(result.holm["c"], 3)
    ('a', 0.082)
    """
    methods, table = _checked(scores)
    if not 0 < alpha < 1:
        raise RarekinError(f"alpha must lie between 0 and 1; got {alpha!r}.")
    if control is not None and control not in methods:
        raise RarekinError(
            f"control={control!r} is no method." + did_you_mean(str(control), map(str, methods))
        )
    n, k = table.shape
    row_ranks = stats.rankdata(-table if higher_is_better else table, axis=1)
    ranks = row_ranks.mean(axis=0)

    # Ranks are whole or half numbers, so these sums are exact and a unanimous order gives exactly n(k - 1).
    between = float(((row_ranks - (k + 1) / 2).sum(axis=0) ** 2).sum())
    within = float(((row_ranks - (k + 1) / 2) ** 2).sum()) if tie_correction else n * (k**3 - k) / 12
    statistic = (k - 1) * between / within if between else 0.0
    f_statistic = (n - 1) * statistic / (n * (k - 1) - statistic) if statistic < n * (k - 1) else math.inf

    error = math.sqrt(k * (k + 1) / (6 * n))
    first = int(ranks.argmin()) if control is None else methods.index(control)
    z = {method: float(ranks[j] - ranks[first]) / error for j, method in enumerate(methods) if j != first}
    unadjusted = {method: float(2 * stats.norm.sf(abs(value))) for method, value in z.items()}
    return FriedmanResult(
        methods=methods,
        ranks=ranks,
        statistic=statistic,
        pvalue=float(stats.chi2.sf(statistic, k - 1)),
        f_statistic=f_statistic,
        f_pvalue=float(stats.f.sf(f_statistic, k - 1, (k - 1) * (n - 1))),
        control=methods[first],
        z=z,
        unadjusted=unadjusted,
        holm=_holm(unadjusted),
        critical_difference=float(stats.studentized_range.ppf(1 - alpha, k, np.inf)) / math.sqrt(2) * error,
        alpha=alpha,
    )


def _holm(pvalues: dict[Hashable, float]) -> dict[Hashable, float]:
    adjusted, running = dict(pvalues), 0.0
    for done, method in enumerate(sorted(pvalues, key=pvalues.__getitem__)):
        adjusted[method] = running = max(running, min(1.0, (len(pvalues) - done) * pvalues[method]))
    return adjusted


def _checked(scores: Any) -> tuple[tuple[Hashable, ...], Floats]:
    if nw.dependencies.is_into_dataframe(scores):
        frame = nw.from_native(scores, eager_only=True)
        labels = sum(dtype in (nw.String, nw.Categorical, nw.Enum) for dtype in frame.schema.dtypes()[:1])
        scores = {name: frame.get_column(name).to_list() for name in frame.columns[labels:]}
    try:
        named = isinstance(scores, Mapping)
        table = np.array(list(scores.values()), np.float64).T if named else np.array(scores, np.float64)
    except (TypeError, ValueError) as error:
        raise RarekinError(f"scores must be a full table of numbers, a column a method: {error}") from None
    if table.ndim != 2 or min(table.shape) < 2:
        raise RarekinError(
            f"The tests need at least 2 data sets (rows) and 2 methods (columns); got shape {table.shape}."
        )
    methods = tuple(scores if named else range(table.shape[1]))
    if np.isnan(table).any():
        row, column = np.argwhere(np.isnan(table))[0]
        raise RarekinError(
            f"The score of method {methods[column]!r} is missing (NaN) in row {row}. "
            "Leave out that data set or that method."
        )
    return methods, table
