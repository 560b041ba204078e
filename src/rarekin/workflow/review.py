"""The review list: a table's riskiest rows, each with its reasons and its similar cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from rarekin.core import progress
from rarekin.core.errors import RarekinError
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.engine.threads import gen_batches
from rarekin.tables.options import ReadOptions
from rarekin.tables.write import Sheet
from rarekin.workflow.explain import Evidence, gather_evidence, past_ids
from rarekin.workflow.model import TableModel
from rarekin.workflow.predict import amount_column, ids_and_features, noting_drift, unique_name
from rarekin.workflow.reasons import N_REASONS, Reasoner, main_reasons

RANK, RISK, EXPECTED_LOSS, SIMILAR = "rank", "risk", "expected_loss", "similar_cases"
REASONS = [f"reason_{number}" for number in range(1, N_REASONS + 1)]
MAX_WITH_SIMILAR = 5_000  # The cases whose similar ones a workbook lists.
_CASES_AT_ONCE = 50
_REFERENCE_ROWS = 20_000
_FORMATS = {RISK: "0.0%", "weight": "0.0%", EXPECTED_LOSS: "#,##0.00"}
# Whole numbers, money, and fractions that are written the same afterwards. Not 007, nor 1.200.
_PLAIN_NUMBERS = [
    (pl.Int64, r"^(0|-?[1-9][0-9]{0,14})$"),
    (pl.Float64, r"^-?(0|[1-9][0-9]{0,12})\.[0-9]{2}$"),
    (pl.Float64, r"^-?(0|[1-9][0-9]{0,8})(\.0|\.[0-9]{0,5}[1-9])?$"),
]


class Case(NamedTuple):
    rank: int
    id: object
    risk: float
    expected_loss: float | None
    evidence: Evidence


@dataclass(frozen=True, eq=False)
class ReviewList:
    model: TableModel
    amount: str | None
    scores: pl.DataFrame  # The listed rows' id, risk and, with an amount, expected loss.
    rows: pl.DataFrame  # All their columns.
    id_name: str
    n_rows: int  # Of the whole table, as are the totals.
    totals: dict[str, float]  # The sums of the risks and of the expected losses.
    reasoner: Reasoner

    @classmethod
    def read(
        cls, model: TableModel, source: Path, options: ReadOptions, top: int, amount: str | None
    ) -> Self:
        """Memory holds one batch and the best `top` rows so far. Equals stay in the table's order."""
        if not model.labels:
            raise RarekinError(
                "This model predicts numbers, so it has no risks to review. `rarekin predict --top` lists "
                "the highest predictions."
            )
        extra = amount_column(model, amount)
        amount, key = next(iter(extra), None), EXPECTED_LOSS if extra else RISK
        scores, rows, totals = pl.DataFrame(), pl.DataFrame(), dict.fromkeys([RISK, key], 0.0)
        n_missing = n_negative = 0
        for batch in noting_drift(model, model.batches(source, options, extra, others=True)):
            ids, features = ids_and_features(model, batch)
            if not batch.start:
                reasoner = Reasoner(model, features.head(_REFERENCE_ROWS))
            new = pl.DataFrame({"id": ids, RISK: model.adapter.predict_proba(features)[:, model.rarest]})
            if amount is not None:
                if amount not in batch.frame.columns:
                    hint = did_you_mean(amount, batch.frame.columns)
                    raise RarekinError(f"The table has no column {amount!r} for {option('amount')}.{hint}")
                new = new.with_columns((new[RISK] * batch.frame[amount].cast(pl.Float64)).alias(key))
                n_missing += new[key].null_count()
                n_negative += int((batch.frame[amount] < 0).sum())
            totals = {name: total + float(new[name].sum()) for name, total in totals.items()}
            scores = pl.concat([scores, new]) if batch.start else new
            order = pl.arg_sort_by(list(totals)[::-1], descending=True, nulls_last=True, maintain_order=True)
            best = scores.select(order.head(top)).to_series()
            scores, rows = scores[best], pl.concat([rows, batch.frame], how="diagonal_relaxed")[best]
        if n_missing:
            note(f"Rows with no {amount!r}, which rank last whatever their risk: {n_missing:,}.")
        if n_negative:
            note(f"Rows whose {amount!r} is negative, which rank low however risky they are: {n_negative:,}.")
        if model.training is None:
            note("This model was saved from Python, so “usually” in its reasons refers to this table's rows.")
        return cls(model, amount, scores, rows, ids.name, batch.start + len(ids), totals, reasoner)

    def cases(self, n_bars: int = 0) -> Iterator[list[Case]]:
        """A few at a time. Each has its main reasons, and its `n_bars` strongest."""
        features, ranks = self.rows[self.model.features], range(1, len(self.rows) + 1)
        losses = self.scores.get_column(EXPECTED_LOSS, default=pl.Series([None] * len(ranks)))
        with progress.task("Finding reasons", len(ranks)) as advance:
            for at in gen_batches(len(ranks), _CASES_AT_ONCE):
                with progress.watched_by(None):
                    found = gather_evidence(self.model, self.reasoner, features[at], n_bars)
                yield list(
                    map(Case, ranks[at], self.scores["id"][at], self.scores[RISK][at], losses[at], found)
                )
                advance(len(found))

    def table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
        """One line a case."""
        at, lines = slice(cases[0].rank - 1, cases[-1].rank), []
        for _, _, risk, _, evidence in cases:
            reasons = map(str, main_reasons(evidence.reasons, risk - self.reasoner.base))
            facts = [evidence.similar.fact, evidence.unusual and f"The risk is a guess: {evidence.unusual}"]
            lines.append(
                {SIMILAR: ". ".join(filter(None, facts)), **dict(zip(REASONS, reasons, strict=False))}
            )
        words = pl.DataFrame(lines, dict.fromkeys([*REASONS, SIMILAR], pl.String))
        ours = self._keys([case.rank for case in cases]).hstack(self.scores[at].drop("id")).hstack(words)
        return self._beside(ours, self._own_columns[at], Sheet("Review", wrapped=words.columns, n_frozen=2))

    def similar_table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
        """A line for each similar case of each case."""
        model, pairs = self.model, pl.concat([case.evidence.similar.rows for case in cases])
        ours = self._keys([case.rank for case in cases for _ in range(len(case.evidence.similar.rows))])
        ours = ours.hstack([past_ids(model, pairs["row"]).alias("similar_case"), *pairs.drop("row")])
        theirs = pl.DataFrame()
        if model.training is not None:
            past = model.training.at(pairs["row"]).frame
            shown = set(past.columns) - set(model.targets)
            theirs = past[[name for name in self._own_columns.columns if name in shown]]
        return self._beside(ours, theirs, Sheet("Similar cases", n_frozen=4))

    def details(self, case: Case) -> dict[str, object]:
        """The case's values in the columns that the model doesn't learn from."""
        values, features = self._own_columns.row(case.rank - 1, named=True), set(self.model.features)
        return {name: value for name, value in values.items() if name not in features}

    def _keys(self, ranks: list[int]) -> pl.DataFrame:
        taken = [RANK, RISK, EXPECTED_LOSS, *REASONS, SIMILAR, "similar_case", "label", "weight"]
        rank = pl.Series(RANK, ranks, pl.Int64)
        ids = self.scores["id"].alias(unique_name(self.id_name, taken))
        return pl.DataFrame([rank, ids.gather(rank - 1)])

    def _beside(self, ours: pl.DataFrame, theirs: pl.DataFrame, sheet: Sheet) -> tuple[pl.DataFrame, Sheet]:
        reserved, taken = {name.casefold() for name in ours.columns}, ours.columns + theirs.columns
        renamed = {name: unique_name(name, taken) for name in theirs.columns if name.casefold() in reserved}
        formats = {name: _FORMATS[name] for name in ours.columns if name in _FORMATS}
        if self.amount is not None:
            formats[renamed.get(self.amount, self.amount)] = _FORMATS[EXPECTED_LOSS]
        return ours.hstack(theirs.rename(renamed).get_columns()), sheet._replace(number_formats=formats)

    @cached_property
    def _own_columns(self) -> pl.DataFrame:
        """Without the id, which stands in front, and without the columns that the history made."""
        model, read = self.model, self.rows[self.model.features]
        if model.training is not None:
            read = model.training.with_same_dtypes(read)
        columns = self.rows.to_dict() | read.to_dict()
        as_read = {*model.features, *model.roles.ids}
        hidden = {model.id, *(set(model.features) - set(model.inputs))}
        return pl.DataFrame(
            [
                each if name in as_read else _as_numbers(each)
                for name, each in columns.items()
                if name not in hidden
            ]
        )


def _as_numbers(column: pl.Series) -> pl.Series:
    """A column that the model doesn't read is still text. Numbers can be sorted and summed in a workbook."""
    if column.dtype != pl.String:
        return column
    text = column.replace("", None)
    for dtype, pattern in _PLAIN_NUMBERS:
        if text.str.contains(pattern).all():
            return text.cast(dtype)
    return column
