"""What a comparison found, as tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.errors import RarekinError, did_you_mean
from rarekin.evaluation.contenders import Contender
from rarekin.evaluation.data_sets import DataSet
from rarekin.evaluation.folds import Folds
from rarekin.evaluation.leaks import leaks
from rarekin.evaluation.ranks import FriedmanResult
from rarekin.evaluation.scores import Scores
from rarekin.evaluation.standings import SCORE_NAMES, Standing, few, listed
from rarekin.evaluation.trials import Outcome, Trial

_KEYS = {"dataset": pl.String, "method": pl.String}
_FOLD_SCHEMA: dict[str, Any] = {
    **_KEYS,
    **dict.fromkeys(["repeat", "fold"], pl.Int64),
    **dict.fromkeys([*Scores._fields, "fit_seconds", "predict_seconds"], pl.Float64),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. The tables are polars frames, and scores run from 0 to 1.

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
    """

    table: pl.DataFrame
    folds: pl.DataFrame
    datasets: pl.DataFrame
    methods: dict[str, str]
    notes: list[str]
    repeats: int
    seed: int

    def scores(self, score: str = "auc") -> pl.DataFrame:
        """One score, with a row for each data set and a column for each method. Failures are null."""
        columns = dict(zip(self.methods, self._matrix(score).T, strict=True))
        return pl.DataFrame({"dataset": self.datasets["dataset"], **columns}).fill_nan(None)

    def friedman(self, score: str = "auc") -> FriedmanResult | None:
        """The rank tests, or None without two data sets and two methods that ran on both."""
        return self.standing(score).test

    def conclusion(self, score: str = "auc") -> str:
        """One sentence, which names a winner only if the rank tests find one."""
        return self.standing(score).conclusion()

    def standing(self, score: str) -> Standing:
        return Standing(score, self.datasets["dataset"].to_list(), list(self.methods), self._matrix(score))

    def __repr__(self) -> str:
        return f"{self.conclusion()}\n{self.table.select(self.table.columns[:6])}"

    def _matrix(self, score: str) -> NDArray[np.float64]:
        if score not in SCORE_NAMES:
            raise RarekinError(f"There is no score {score!r}." + did_you_mean(score, SCORE_NAMES))
        return self.table[score].to_numpy().reshape(len(self.datasets), len(self.methods))


def summarised(
    data_sets: Sequence[DataSet],
    contenders: Sequence[Contender],
    dealt: Mapping[str, Folds | str],
    outcomes: Sequence[tuple[Trial, Outcome]],
    repeats: int,
    seed: int,
) -> Comparison:
    """`dealt` holds each data set's folds, or the reason why it has none."""
    errors = {(t.data.name, t.contender.name): found.error for t, found in outcomes[::-1] if found.error}
    # A mean over only the folds that worked could not be set beside the others.
    fold_rows = [
        (t.data.name, t.contender.name, t.repeat, t.fold, *found.scores, *found.seconds)
        for t, found in outcomes
        if found.scores and (t.data.name, t.contender.name) not in errors
    ]
    folds = pl.DataFrame(fold_rows, _FOLD_SCHEMA, orient="row")
    means = folds.group_by(list(_KEYS)).agg(
        pl.col(Scores._fields).mean(),
        pl.col("auc", "f1").std().name.suffix("_sd"),
        folds=pl.len().cast(pl.Int64),
        seconds=(pl.col("fit_seconds") + pl.col("predict_seconds")).median().round(4),
    )
    cells = [
        (name, c.name, f"In this table {plan}" if isinstance(plan, str) else errors.get((name, c.name)))
        for name, plan in dealt.items()
        for c in contenders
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
        [_described(data, dealt[data.name]) for data in data_sets], infer_schema_length=None
    )
    methods = {contender.name: contender.summary for contender in contenders}
    notes = [f"{data.name}: {leak}" for data in data_sets for leak in leaks(data)] + _notes(dealt, outcomes)
    return Comparison(table, folds, described, methods, notes, repeats, seed)


def _described(data: DataSet, plan: Folds | str) -> dict[str, Any]:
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
        "folds": 0 if isinstance(plan, str) else plan.n_folds,
    }


def _notes(dealt: Mapping[str, Folds | str], outcomes: Sequence[tuple[Trial, Outcome]]) -> list[str]:
    notes = []
    for name, plan in dealt.items():
        remarks = [f"no method was run, because {plan}"] if isinstance(plan, str) else plan.notes
        notes += [f"{name}: {remark}" for remark in remarks]
    speakers: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    failed = set()
    for trial, outcome in outcomes:
        name, method = trial.data.name, trial.contender.name
        if outcome.error and (name, method) not in failed:
            failed.add((name, method))
            speakers[name, f"failed: {outcome.error}"][method] = None
        for remark in outcome.notes:
            speakers[name, f"warned: {remark}"][method] = None
    places: dict[str, list[str]] = defaultdict(list)
    for (name, words), methods in speakers.items():
        places[f"{few(list(methods))} {words}"].append(name)
    return notes + [f"{listed(names)}: {remark}" for remark, names in places.items()]
