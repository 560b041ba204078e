"""The review list: a table's riskiest rows, each with its reasons and its similar cases."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from rarekin import progress
from rarekin.engine.threads import gen_batches
from rarekin.errors import RarekinError, did_you_mean
from rarekin.notes import note, option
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
_PERCENT, _MONEY = "0.0%", "#,##0.00"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d{1,15})?$"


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
        scores, rows, totals, n_missing = pl.DataFrame(), pl.DataFrame(), dict.fromkeys([RISK, key], 0.0), 0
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
            totals = {name: total + float(new[name].sum()) for name, total in totals.items()}
            scores = pl.concat([scores, new]) if batch.start else new
            order = pl.arg_sort_by(list(totals)[::-1], descending=True, nulls_last=True, maintain_order=True)
            best = scores.select(order.head(top)).to_series()
            scores, rows = scores[best], pl.concat([rows, batch.frame], how="diagonal_relaxed")[best]
        if n_missing:
            note(f"Rows with no {amount!r}, which rank last whatever their risk: {n_missing:,}.")
        if model.training is None:
            note("This model was saved from Python, so “usually” in its reasons refers to this table's rows.")
        return cls(model, amount, scores, rows, ids.name, batch.start + len(ids), totals, reasoner)

    def cases(self, n_bars: int = 0) -> Iterator[list[Case]]:
        """A few at a time. Each has its main reasons, and its `n_bars` strongest."""
        with progress.task("Finding reasons", len(self.rows)) as advance:
            for span in gen_batches(len(self.rows), _CASES_AT_ONCE):
                with progress.watched_by(None):
                    found = gather_evidence(
                        self.model, self.reasoner, self.rows[self.model.features][span], n_bars
                    )
                lines = enumerate(
                    zip(self.scores[span].iter_rows(named=True), found, strict=True), span.start + 1
                )
                yield [
                    Case(rank, own["id"], own[RISK], own.get(EXPECTED_LOSS), why)
                    for rank, (own, why) in lines
                ]
                advance(len(found))

    def table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
        """One line a case."""
        span = slice(cases[0].rank - 1, cases[-1].rank)
        lines = []
        for *_, risk, _, evidence in cases:
            reasons = list(map(str, main_reasons(evidence.reasons, risk - self.reasoner.base)))
            facts = [evidence.similar.fact, evidence.unusual and f"The risk is a guess: {evidence.unusual}"]
            lines.append(
                [*reasons, *[None] * (N_REASONS - len(reasons)), ". ".join(filter(None, facts)) or None]
            )
        words = pl.DataFrame(lines, dict.fromkeys([*REASONS, SIMILAR], pl.String), orient="row")
        ours = self._keys([case.rank for case in cases]).hstack(self.scores[span].drop("id")).hstack(words)
        formats = {RISK: _PERCENT, EXPECTED_LOSS: _MONEY}
        return self._beside(ours, self._own_columns[span], Sheet("Review", formats, words.columns, 2))

    def similar_table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
        """A line for each case's each similar one."""
        model, pairs = self.model, pl.concat([case.evidence.similar.rows for case in cases])
        ours = self._keys([case.rank for case in cases for _ in range(len(case.evidence.similar.rows))])
        ours = ours.hstack([past_ids(model, pairs["row"]).alias("similar_case"), *pairs.drop("row")])
        values = (
            pl.DataFrame()
            if model.training is None
            else model.training.at(pairs["row"]).frame[model.features]
        )
        return self._beside(
            ours, values, Sheet("Similar cases", {"weight": _PERCENT} if model.adapter.votes else {}, (), 4)
        )

    def details(self, case: Case) -> dict[str, object]:
        """The case's values in the columns that the model doesn't learn from."""
        values = self._own_columns.row(case.rank - 1, named=True)
        return {name: value for name, value in values.items() if name not in self.model.features}

    def _keys(self, ranks: list[int]) -> pl.DataFrame:
        taken = [RANK, RISK, EXPECTED_LOSS, *REASONS, SIMILAR, "similar_case", "label", "weight"]
        rank = pl.Series(RANK, ranks, pl.Int64)
        return pl.DataFrame(
            [rank, self.scores["id"].gather(rank - 1).alias(unique_name(self.id_name, taken))]
        )

    def _beside(self, ours: pl.DataFrame, theirs: pl.DataFrame, sheet: Sheet) -> tuple[pl.DataFrame, Sheet]:
        columns, formats = (
            ours.get_columns(),
            {n: f for n, f in sheet.number_formats.items() if n in ours.columns},
        )
        for column in theirs:
            columns.append(column.alias(unique_name(column.name, [each.name for each in columns])))
            if column.name == self.amount:
                formats[columns[-1].name] = _MONEY
        return pl.DataFrame(columns), sheet._replace(number_formats=formats)

    @cached_property
    def _own_columns(self) -> pl.DataFrame:
        """Without the id. What the model doesn't read stays as written, unless it is all plain numbers."""
        model, features = self.model, self.rows[self.model.features]
        read = features if model.training is None else model.training.with_same_dtypes(features)
        return pl.DataFrame(
            [
                read[column.name] if column.name in read.columns else _as_numbers(column)
                for column in self.rows
                if column.name != model.id
            ]
        )


def _as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String or not (text := column.replace("", None)).str.contains(_PLAIN_NUMBER).all():
        return column
    return text.cast(pl.Float64 if text.str.contains(".", literal=True).any() else pl.Int64)
