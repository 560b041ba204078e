"""What a comparison found: its tables, the leaderboard on each score, and what may be concluded."""

import html
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rarekin.checks.table import check_for_leaks
from rarekin.checks.wording import describe
from rarekin.comparison.runner import Trial, TrialResult
from rarekin.core.arrays import Booleans, Floats
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean, format_all
from rarekin.estimators.methods import MethodSpec
from rarekin.scoring.friedman import FriedmanResult, friedman
from rarekin.scoring.metrics import Scores
from rarekin.scoring.splits import Folds
from rarekin.tables.labeled import LabeledTable

SCORE_NAMES = {
    "auc": "AUC",
    "ap": "average precision",
    "f1": "F1",
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
}
LEVEL = 0.05
_MAX_NAMED = 5
_MAX_ROWS_SHOWN = 200
_KEYS = {"dataset": pl.String, "method": pl.String}
_FOLD_SCHEMA: dict[str, Any] = {
    **_KEYS,
    **dict.fromkeys(["repeat", "fold"], pl.Int64),
    **dict.fromkeys([*Scores._fields, "fit_seconds", "predict_seconds"], pl.Float64),
}


@dataclass(frozen=True, eq=False)
class Leaderboard:
    """How the methods stand on one score: their means, wins and rank tests."""

    score: str
    datasets: list[str]
    methods: list[str]
    values: Floats  # Data sets by methods, with NaN for a failure.

    @property
    def name(self) -> str:
        return SCORE_NAMES[self.score]

    @cached_property
    def comparable(self) -> Floats:
        """Rounded, because equal means of different folds can differ in their last bit."""
        return np.nan_to_num(self.values.round(10), nan=-np.inf)

    @cached_property
    def best(self) -> Booleans:
        """Which methods have the highest score on each data set."""
        best: Booleans = self.comparable == self.comparable.max(axis=1, keepdims=True)
        return best & ~np.isnan(self.values)

    @cached_property
    def complete(self) -> tuple[Booleans, Booleans]:
        """The data sets and the methods to rank: those left when failures cost the fewest scores."""
        ran = ~np.isnan(self.values)
        sets, methods = np.asarray(ran.any(axis=1)), np.asarray(ran.any(axis=0))
        choices = [(sets, methods & ran[sets].all(axis=0)), (sets & ran[:, methods].all(axis=1), methods)]
        return max(
            choices, key=lambda kept: (min(kept[0].sum(), kept[1].sum()) > 1, kept[0].sum() * kept[1].sum())
        )

    @cached_property
    def means(self) -> Floats:
        """Over the ranked data sets, so that all are of the same ones; NaN for a method that failed there."""
        ranked = self.values[self.complete[0]]
        return ranked.mean(axis=0) if len(ranked) else np.full(len(self.methods), np.nan)

    @property
    def left_out(self) -> list[str]:
        """The data sets and methods that failures keep out of the ranks."""
        kept = np.concatenate(self.complete)
        return [name for name, is_kept in zip(self.datasets + self.methods, kept, strict=True) if not is_kept]

    @cached_property
    def test(self) -> FriedmanResult | None:
        return self.test_against(None)

    def test_against(self, control: str | None) -> FriedmanResult | None:
        sets, methods = self.complete
        columns = {self.methods[j]: self.comparable[sets, j] for j in np.flatnonzero(methods)}
        if sets.sum() < 2 or len(columns) < 2 or control not in (None, *columns):
            return None
        return friedman(columns, control=control, alpha=LEVEL)

    def record(self, method: str, against: str) -> tuple[int, int, int]:
        """On how many of the ranked data sets one method is ahead of another, level with it and behind it."""
        own, other = (self.comparable[self.complete[0], self.methods.index(m)] for m in (method, against))
        return int((own > other).sum()), int((own == other).sum()), int((own < other).sum())

    def conclusion(self) -> str:
        test, n = self.test, int(self.complete[0].sum())
        if test is None:
            return self._without_tests()
        scope = f"Over {n} data sets"
        if test.pvalue >= LEVEL:
            return (
                f"{scope} there is no winner: Friedman's test finds no significant difference in {self.name} "
                f"among the {len(test.methods)} methods (p = {test.pvalue:.2f})."
            )
        beaten = [str(method) for method, p in test.holm.items() if p < LEVEL]
        level = [str(method) for method, p in test.holm.items() if p >= LEVEL]
        if not level:
            others = beaten[0] if len(beaten) == 1 else "every other method"
            others += " that could be ranked" if len(beaten) > 1 and not self.complete[1].all() else ""
            return f"{scope} {test.control} has the best {self.name}, significantly ahead of {others}."
        ahead = f" and is significantly ahead of {_few(beaten)}," if beaten else ","
        rest = format_all(level) if len(level) <= _MAX_NAMED else f"the other {len(level)}"
        return (
            f"{scope} there is no single winner: {test.control} ranks first on {self.name}{ahead} "
            f"but the tests can't separate it from {rest}."
        )

    def _without_tests(self) -> str:
        ran = ~np.isnan(self.values)
        if not ran.any():
            return "There is nothing to conclude: every method failed."
        if ran.any(axis=0).sum() == 1:
            only = int(ran.any(axis=0).argmax())
            return (
                f"Only {self.methods[only]} gave results, with a mean {self.name} of "
                f"{np.nanmean(self.values[:, only]):.2%}, so there is nothing to rank."
            )
        if ran.any(axis=1).sum() > 1:
            return "There is no winner: too many runs failed for the methods to be ranked."
        row = int(ran.any(axis=1).argmax())
        highest = [self.methods[j] for j in np.flatnonzero(self.best[row])]
        return (
            f"On {self.datasets[row]}, {_few(highest)} scored the highest {self.name} "
            f"({np.nanmax(self.values[row]):.2%}), but the rank tests can name no winner from one data set."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The cross-validated scores of several methods on several data sets, as `compare` returns them.

    The tables are polars frames, and scores run from 0 to 1.

    Attributes
    ----------
    table : DataFrame
        A row for each data set and method: `dataset`, `method`, the means over the folds of `auc`, `ap`,
        `f1`, `accuracy`, `precision` and `recall`, the deviations `auc_sd` and `f1_sd`, the number of
        `folds`, the median `seconds` that one took, `status` ("ok" or "failed") and the `error`.
    folds : DataFrame
        The scores and seconds of every fold of the methods that did not fail.
    datasets : DataFrame
        Each data set's `rows`, `columns`, `classes`, `positive` label, `rare_rows`, `imbalance`, `groups`
        and `folds`.
    methods : dict of str to str
        Each method's description.
    notes : list of str
        The failures, the folds that differ from those asked for, and what the methods warned of.
    repeats, seed : int
        As given to `compare`.

    See Also
    --------
    compare : Runs the comparison.
    write_report : Writes it as a page.
    rarekin.stats.friedman : The rank tests.

    Examples
    --------
    >>> from rarekin import datasets
    >>> result = compare(datasets.path("wine"), ["knn", "c45"], n_jobs=1)
    >>> result.scores("f1").columns
    ['dataset', 'knn', 'c45']
    """

    table: pl.DataFrame
    folds: pl.DataFrame
    datasets: pl.DataFrame
    methods: dict[str, str]
    notes: list[str]
    repeats: int
    seed: int

    def scores(self, score: str = "auc") -> pl.DataFrame:
        """One score of every method on every data set.

        Parameters
        ----------
        score : {"auc", "ap", "f1", "accuracy", "precision", "recall"}, default="auc"

        Returns
        -------
        polars.DataFrame of shape (n_data_sets, 1 + n_methods)
            The column `dataset`, and one for each method. Failures are null.
        """
        columns = dict(zip(self.methods, self._matrix(score).T, strict=True))
        return pl.DataFrame({"dataset": self.datasets["dataset"], **columns}).fill_nan(None)

    def friedman(self, score: str = "auc") -> FriedmanResult | None:
        """Test whether the methods' ranks on one score differ.

        Parameters
        ----------
        score : {"auc", "ap", "f1", "accuracy", "precision", "recall"}, default="auc"

        Returns
        -------
        FriedmanResult or None
            None without two data sets and two methods that ran on both.
        """
        return self.standing(score).test

    def conclusion(self, score: str = "auc") -> str:
        """Say which method is best on one score.

        Parameters
        ----------
        score : {"auc", "ap", "f1", "accuracy", "precision", "recall"}, default="auc"

        Returns
        -------
        str
            One sentence, which names a winner only if the rank tests find one.
        """
        return self.standing(score).conclusion()

    def standing(self, score: str) -> Leaderboard:
        """How the methods stand on one score.

        Parameters
        ----------
        score : {"auc", "ap", "f1", "accuracy", "precision", "recall"}

        Returns
        -------
        Leaderboard
            The `values` by data set and method, their `means`, the `best` and the rank `test`.
        """
        return Leaderboard(score, self.datasets["dataset"].to_list(), list(self.methods), self._matrix(score))

    def __repr__(self) -> str:
        return f"{self.conclusion()}\n{self.table.select(self.table.columns[:6])}"

    def _repr_html_(self) -> str:
        with pl.Config(
            tbl_rows=_MAX_ROWS_SHOWN,
            float_precision=3,
            tbl_hide_column_data_types=True,
            tbl_hide_dataframe_shape=True,
        ):
            return f"<p>{html.escape(self.conclusion())}</p>{self.table._repr_html_()}"

    def _matrix(self, score: str) -> Floats:
        if score not in SCORE_NAMES:
            raise RarekinError(f"There is no score {score!r}." + did_you_mean(score, SCORE_NAMES))
        return self.table[score].to_numpy().reshape(len(self.datasets), len(self.methods))


def summarize(
    data_sets: Sequence[LabeledTable],
    specs: Sequence[MethodSpec],
    splits: Mapping[str, Folds | str],
    results: Sequence[tuple[Trial, TrialResult]],
    repeats: int,
    seed: int,
) -> Comparison:
    """`splits` holds each data set's folds, or the reason why it has none."""
    errors = {(t.data.name, t.spec.name): found.error for t, found in results[::-1] if found.error}
    # A mean over only the folds that worked could not be set beside the others.
    fold_rows = [
        (t.data.name, t.spec.name, t.repeat, t.fold, *found.scores, *found.seconds)
        for t, found in results
        if found.scores and (t.data.name, t.spec.name) not in errors
    ]
    folds = pl.DataFrame(fold_rows, _FOLD_SCHEMA, orient="row")
    means = folds.group_by(list(_KEYS)).agg(
        pl.col(Scores._fields).mean(),
        pl.col("auc", "f1").std().name.suffix("_sd"),
        folds=pl.len().cast(pl.Int64),
        seconds=(pl.col("fit_seconds") + pl.col("predict_seconds")).median().round(4),
    )
    cells = [
        (name, c.name, f"In this table {split}" if isinstance(split, str) else errors.get((name, c.name)))
        for name, split in splits.items()
        for c in specs
    ]
    table = (
        pl.DataFrame(cells, {**_KEYS, "error": pl.String}, orient="row")
        .join(means, list(_KEYS), "left", maintain_order="left")
        .select(
            pl.exclude("error"),
            status=pl.when(pl.col("error").is_null()).then(pl.lit("ok")).otherwise(pl.lit("failed")),
            error="error",
        )
    )
    described = pl.DataFrame(
        [_described(data, splits[data.name]) for data in data_sets], infer_schema_length=None
    )
    methods = {spec.name: spec.summary for spec in specs}
    notes = [f"{data.name}: {describe(leak)}" for data in data_sets for leak in check_for_leaks(data)]
    notes += _notes(splits, results)
    return Comparison(table, folds, described, methods, notes, repeats, seed)


def _described(data: LabeledTable, split: Folds | str) -> dict[str, Any]:
    sizes = np.unique(data.y, return_counts=True)[1]
    rare = int(sizes.min() if data.positive is None else (data.y == data.positive).sum())
    common = int(sizes.max() if data.positive is None else len(data.y) - rare)
    return {
        "dataset": data.name,
        "rows": len(data.y),
        "columns": data.X.shape[1],
        "classes": len(sizes),
        "positive": None if data.positive is None else str(data.positive),
        "rare_rows": rare,
        "imbalance": common / rare,
        "groups": None if data.groups is None else len(np.unique(data.groups)),
        "folds": 0 if isinstance(split, str) else split.n_folds,
    }


def _notes(splits: Mapping[str, Folds | str], results: Sequence[tuple[Trial, TrialResult]]) -> list[str]:
    notes = []
    for name, split in splits.items():
        remarks = [f"no method was run, because {split}"] if isinstance(split, str) else split.notes
        notes += [f"{name}: {remark}" for remark in remarks]
    methods_by_remark: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    failed = set()
    for trial, result in results:
        name, method = trial.data.name, trial.spec.name
        if result.error and (name, method) not in failed:
            failed.add((name, method))
            methods_by_remark[name, f"failed: {result.error}"][method] = None
        for remark in result.notes:
            methods_by_remark[name, f"warned: {remark}"][method] = None
    tables: dict[str, list[str]] = defaultdict(list)
    for (name, remark), methods in methods_by_remark.items():
        tables[f"{_few(list(methods))} {remark}"].append(name)
    return notes + [f"{format_all(names)}: {remark}" for remark, names in tables.items()]


def _few(methods: Sequence[str]) -> str:
    return format_all(methods) if len(methods) <= _MAX_NAMED else f"{len(methods)} methods"
