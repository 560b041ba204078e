"""`review`: a table's riskiest undecided rows, each with its reasons and its similar cases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.core import notes, progress
from rarekin.core.arrays import Integers
from rarekin.core.errors import RarekinError
from rarekin.core.files import Access
from rarekin.core.formatting import did_you_mean
from rarekin.core.notes import note, option
from rarekin.engine.threads import gen_batches
from rarekin.tables.keys import id_keys
from rarekin.tables.read import Batch
from rarekin.tables.sources import TableSource, access_of
from rarekin.tables.write import Sheet, unique_name
from rarekin.workflow import reading
from rarekin.workflow.explain import KEPT_FOR_A_PAGE, Evidence, gather_evidence, past_ids
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.outcomes import AUDIT, RANK, VERDICT
from rarekin.workflow.predict import checked_count, noting_drift
from rarekin.workflow.reasons import N_REASONS, Reasoner, main_reasons
from rarekin.workflow.results import Result
from rarekin.workflow.tasks import RISK, SCORE

EXPECTED_LOSS, SIMILAR = "expected_loss", "similar_cases"
REASONS = [f"reason_{number}" for number in range(1, N_REASONS + 1)]
N_STRONGEST = 6  # The reasons that a case has beside its main ones.
MAX_WITH_SIMILAR = 5_000  # The cases whose similar ones a workbook lists.
_CASES_AT_ONCE = 50
_REFERENCE_ROWS = 20_000
_MAX_THINNED = 1_000  # A longer list is not thinned of near-copies.
_FORMATS = {RISK: "0.0%", SCORE: "#,##0.000", "weight": "0.0%", EXPECTED_LOSS: "#,##0.00"}
# Whole numbers, money, and fractions that are written the same afterwards. Not 007, nor 1.200.
_PLAIN_NUMBERS = [
    (pl.Int64, r"^(0|-?[1-9][0-9]{0,14})$"),
    (pl.Float64, r"^-?(0|[1-9][0-9]{0,12})\.[0-9]{2}$"),
    (pl.Float64, r"^-?(0|[1-9][0-9]{0,8})(\.0|\.[0-9]{0,5}[1-9])?$"),
]


class Case(NamedTuple):
    rank: int
    id: object
    score: float
    expected_loss: float | None
    is_audit: bool
    evidence: Evidence


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReviewList(Result):
    """The cases to look at first. Their reasons are found when they are first asked for."""

    model: FittedModel
    amount: str | None
    scores: pl.DataFrame  # For each case: id, score, expected_loss, audit, and its `own` index in training.
    rows: pl.DataFrame  # All their columns.
    id_name: str
    n_rows: int  # Of the whole table, as are the totals.
    n_decided: int  # The rows that are not listed because the model has their label.
    totals: dict[str, float]  # The sums of the scores and of the expected losses.
    reasoner: Reasoner
    _found: dict[int, list[Case]] = field(default_factory=dict)

    def table(self) -> pl.DataFrame:
        return self._whole

    def batches(self) -> Iterator[pl.DataFrame]:
        """Give the table a few cases at a time.

        Returns
        -------
        iterator of polars.DataFrame
        """
        return (self._table(cases)[0] for cases in self.cases())

    def cases(self, n: int | None = None) -> Iterator[list[Case]]:
        """The first `n`, or all, a few at a time."""
        n_cases = min(len(self.rows), n or len(self.rows))
        with progress.task("Finding reasons", n_cases) as advance:
            for at in gen_batches(n_cases, _CASES_AT_ONCE):
                whole = slice(at.start, at.start + _CASES_AT_ONCE)
                cases = self._found.get(at.start) or self.cases_at(range(len(self.rows))[whole])
                if at.start < KEPT_FOR_A_PAGE:
                    self._found[at.start] = cases
                yield cases[: at.stop - at.start]
                advance(at.stop - at.start)

    def cases_at(self, places: Sequence[int]) -> list[Case]:
        """The cases at these places in the list, counted from 0."""
        places, model = list(places), self.model
        scores, features = self.scores[places], self.rows[model.features][places]
        with progress.watched_by(None):
            found = gather_evidence(model, self.reasoner, features, N_STRONGEST, scores["own"].to_numpy())
        return [
            Case(
                rank=place + 1,
                id=row["id"],
                score=row[SCORE],
                expected_loss=row[EXPECTED_LOSS],
                is_audit=row[AUDIT],
                evidence=evidence,
            )
            for place, row, evidence in zip(places, scores.iter_rows(named=True), found, strict=True)
        ]

    @cached_property
    def _whole(self) -> pl.DataFrame:
        return pl.concat(self.batches())

    def _sheets(self, is_workbook: bool) -> Iterator[tuple[pl.DataFrame, Sheet]]:
        for cases in self.cases():
            yield self._table(cases)
            if is_workbook and cases[0].rank <= MAX_WITH_SIMILAR:
                yield self._similar_table(cases)
        if is_workbook and len(self.rows) > MAX_WITH_SIMILAR:
            note(f"The sheet of similar cases covers the first {MAX_WITH_SIMILAR:,}.")

    def _table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
        """One line a case."""
        at, task, lines = slice(cases[0].rank - 1, cases[-1].rank), self.model.task, []
        for case in cases:
            reasons, evidence = (
                main_reasons(case.evidence.reasons, case.score - self.reasoner.base),
                case.evidence,
            )
            doubt = f"The {task.score_name} is a guess" if task.needs_labels else "Unusual"
            facts = [evidence.similar.fact, evidence.unusual and f"{doubt}: {evidence.unusual}"]
            lines.append(
                {
                    SIMILAR: ". ".join(filter(None, facts)),
                    **dict(zip(REASONS, map(str, reasons), strict=False)),
                }
            )
        words = pl.DataFrame(lines, dict.fromkeys([*REASONS, SIMILAR], pl.String))
        figures = [
            self.scores[SCORE].alias(task.score_name),
            *[self.scores[EXPECTED_LOSS]] * (self.amount is not None),
        ]
        ours = self._keys([case.rank for case in cases]).hstack([each[at] for each in figures]).hstack(words)
        ours = ours.with_columns(
            *[self.scores[AUDIT][at]] * self.scores[AUDIT].any(), pl.lit(None, pl.String).alias(VERDICT)
        )
        choices = ["yes", "no"] if task.positive is not None else list(map(str, task.labels))
        fits = (
            choices
            and len(",".join(choices)) < 240
            and not any("," in each or '"' in each for each in choices)
        )
        sheet = Sheet(
            "Review",
            wrapped=words.columns,
            n_frozen=2,
            choices={VERDICT: [*choices, "unsure"]} if fits else {},
        )
        return self._beside(ours, self._own_columns[at], sheet)

    def _similar_table(self, cases: list[Case]) -> tuple[pl.DataFrame, Sheet]:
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
        taken = [
            RANK,
            self.model.task.score_name,
            EXPECTED_LOSS,
            *REASONS,
            SIMILAR,
            AUDIT,
            VERDICT,
            "similar_case",
            "label",
            "weight",
        ]
        rank = pl.Series(RANK, ranks, pl.Int64)
        ids = self.scores["id"].alias(unique_name(self.id_name, taken))
        return pl.DataFrame([rank, ids.gather(rank - 1)])

    def _beside(self, ours: pl.DataFrame, theirs: pl.DataFrame, sheet: Sheet) -> tuple[pl.DataFrame, Sheet]:
        reserved, taken = {name.casefold() for name in [*ours.columns, AUDIT]}, ours.columns + theirs.columns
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


def review(
    model: FittedModel,
    sources: Sequence[TableSource],
    top: int,
    amount: str | None,
    audit: int,
    per: str | None,
    lists_all: bool,
) -> ReviewList:
    """Memory holds one batch and the best rows so far. Equals stay in the table's order."""
    top, audit, task = checked_count("top", top) or 1, checked_count("audit", audit, 0) or 0, model.task
    if amount is not None and task.rule is None:
        raise RarekinError(
            f"{option('amount')} multiplies a probability, which this model's score is not. Leave it out."
        )
    amounts, pers = (
        reading.named_column(model, amount, "amount", "number"),
        reading.named_column(model, per, "per"),
    )
    amount, per = next(iter(amounts), None), next(iter(pers), None)
    is_thinned = model.adapter.detects and top <= _MAX_THINNED
    n_candidates = top * (model.adapter.final._CANDIDATES if is_thinned else 1)
    scores, rows, totals = pl.DataFrame(), pl.DataFrame(), dict.fromkeys([SCORE, EXPECTED_LOSS], 0.0)
    n_decided = n_missing = n_negative = 0
    with notes.recorded() as messages:
        for batch in noting_drift(model, reading.batches(model, sources, amounts | pers, others=True)):
            ids, features = reading.ids_and_features(model, batch)
            if not batch.start:
                reasoner = Reasoner(model, features.head(_REFERENCE_ROWS))
            new = _scored(model, batch, amount, per, lists_all)
            totals = {name: total + float(new[name].sum()) for name, total in totals.items()}
            n_decided += int(new["decided"].sum())
            if amount is not None:
                n_missing, n_negative = (
                    n_missing + new[EXPECTED_LOSS].null_count(),
                    n_negative + int((batch.frame[amount] < 0).sum()),
                )
            scores = pl.concat([scores, new], how="vertical_relaxed") if batch.start else new
            # Any value's latest row may come to lead, once the others' have been replaced.
            n_held = len(scores) if per and model.looks_ahead else n_candidates
            kept = np.union1d(_best(scores, n_held), _drawn(scores, audit and top + audit))
            scores, rows = scores[kept], pl.concat([rows, batch.frame], how="diagonal_relaxed")[kept]
        n_rows, best = batch.start + len(ids), _best(scores, n_candidates)
        if n_decided < n_rows:
            best = best[~scores["decided"].to_numpy()[best]]
        if is_thinned and len(best) > top:
            best = best[
                model.adapter.final._diverse(model.adapter.transform(rows[model.features][best]), top)
            ]
        drawn = _drawn(scores, audit and top + audit)
        chosen = np.r_[best, drawn[~np.isin(drawn, best)][:audit]]
        if n_missing:
            note(f"Rows with no {amount!r}, which rank last whatever their risk: {n_missing:,}.")
        if n_negative:
            note(f"Rows whose {amount!r} is negative, which rank low however risky they are: {n_negative:,}.")
        if model.training is None:
            note("This model was saved from Python, so “usually” in its reasons refers to this table's rows.")
    return ReviewList(
        model=model,
        amount=amount,
        scores=scores[chosen].with_columns(pl.Series(AUDIT, np.arange(len(chosen)) >= len(best))),
        rows=rows[chosen],
        id_name=ids.name,
        n_rows=n_rows,
        n_decided=n_decided % n_rows,
        totals=totals,
        reasoner=reasoner,
        notes=messages,
        source=reading.name_of(sources),
        access=Access.shared_by([model.access, access_of(sources)]),
    )


def _scored(
    model: FittedModel, batch: Batch, amount: str | None, per: str | None, lists_all: bool
) -> pl.DataFrame:
    """All that decides whether each row is listed."""
    frame, (ids, features), numbers = (
        batch.frame,
        reading.ids_and_features(model, batch),
        reading.numbers_of(batch),
    )
    for flag, name in (("amount", amount), ("per", per)):
        if name is not None and name not in frame.columns:
            raise RarekinError(
                f"The table has no column {name!r} for {option(flag)}.{did_you_mean(name, frame.columns)}"
            )
    outcomes, own = model.known_outcomes(frame, numbers)
    scores, nothing = pl.Series(model.scores(features)), pl.Series([None], dtype=pl.Float64).clear(len(frame))
    # The draw depends on the labels so far, so that each round's is new, and not on the batches.
    random = np.random.PCG64(model.training.totals.rows.tolist() if model.training else 0).advance(
        batch.start
    )
    return pl.DataFrame(
        {
            "id": ids,
            SCORE: scores,
            EXPECTED_LOSS: nothing if amount is None else scores * frame[amount].cast(pl.Float64),
            "decided": ~np.isnan(outcomes) & (not lists_all),
            "own": own,
            "per": nothing if per is None else id_keys(frame[per]),
            "time": model.history.encoder._times(frame) if model.history and model.looks_ahead else 0.0,
            "draw": np.random.Generator(random).random(len(frame)),
        }
    )


def _best(scores: pl.DataFrame, n: int) -> Integers:
    """The places of the first `n` rows to review, with one at most for each `per`, of its latest time."""
    ranked = scores.with_row_index().sort(
        ~pl.col("decided"), EXPECTED_LOSS, SCORE, descending=True, nulls_last=True, maintain_order=True
    )
    times = pl.col("time").fill_nan(-np.inf)
    ranked = ranked.filter((times == times.max().over("per")) | pl.col("per").is_null())
    ranked = ranked.filter(pl.col("per").is_first_distinct() | pl.col("per").is_null())
    return ranked["index"].head(n).to_numpy().astype(np.int64)


def _drawn(scores: pl.DataFrame, n: int) -> Integers:
    """The places of `n` undecided rows, at random."""
    if not n:
        return np.arange(0)
    return (
        scores.with_row_index()
        .filter(~pl.col("decided"))
        .sort("draw")["index"]
        .head(n)
        .to_numpy()
        .astype(np.int64)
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
