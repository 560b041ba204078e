"""The pages of `review` and `explain`: each row's reasons as bars, above its past cases."""

from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from markupsafe import Markup

from rarekin.core.errors import RarekinError
from rarekin.core.formatting import format_share
from rarekin.core.notes import option
from rarekin.reports import summary_text
from rarekin.reports.figures import mapping_plot
from rarekin.reports.page import render
from rarekin.workflow.explain import Evidence, explain, features_of, gather_evidence, past_ids
from rarekin.workflow.model import TableModel, TrainingRows
from rarekin.workflow.predict import risk_index, riskiest
from rarekin.workflow.reasons import NEGLIGIBLE, Reasoner, format_points, format_value, main_reasons
from rarekin.workflow.review import Case, ReviewList

N_BARS = 6
MAX_DETAILS = 12
MAX_ROWS = 100
MAX_PLOTS = 20
MIN_USUAL_SHARE = 0.2  # Below this, no category stands in the column of usual values.
MAX_NEIGHBORS, NEIGHBORS_IN_REVIEW = 20, 10
MIN_CLASS_SHARE = 0.01  # A third or further class is left off the page with less of the vote.
OPEN_COLUMNS, MAX_COLUMNS = 8, 100
CELL_CHARACTERS, PROSE_CHARACTERS = 600, 70
# Two numbers differ clearly if they are further apart than both of these.
NOTABLE_DEVIATIONS = 0.5
NOTABLE_SHARE = 0.25  # Of the query's own distance from the usual: two huge amounts are alike.


class ValueCell(NamedTuple):
    text: str
    mark: str = ""  # "higher", "lower" or "other", if it differs notably from the query's.


class ValueLine(NamedTuple):
    column: str
    is_text: bool
    usual: ValueCell  # The training rows' median, or their commonest value if it is common.
    own: ValueCell
    others: list[ValueCell]

    @property
    def is_prose(self) -> bool:
        """Too long for a narrow column, so it gets a line for each case."""
        return any(len(cell.text) > PROSE_CHARACTERS for cell in (self.own, *self.others))


class Neighbor(NamedTuple):
    name: str
    label: str
    rare: bool
    weight: float | None  # Its share of the vote, if the method votes.
    distance: float | None


class Bar(NamedTuple):
    """A step of a waterfall chart. `left` and `width` are shares of the chart's width."""

    text: str
    figure: str
    kind: str  # "total", "up" or "down"
    left: float
    width: float


class Card(NamedTuple):
    name: str
    risk: float
    evidence: Evidence
    reasons: list[str]  # The main ones.
    bars: list[Bar]
    dots: list[bool]  # Which similar cases are of the rare class.
    neighbors: list[Neighbor]
    lines: list[ValueLine]
    # Only on the page of `review`.
    expected_loss: float | None = None
    details: tuple[tuple[str, str], ...] = ()  # The columns that the model doesn't learn from.
    # Only on the page of `explain`.
    prediction: str | None = None
    flagged: bool = False
    confidence: float | None = None  # The predicted class's probability.
    further_targets: tuple[ValueLine, ...] = ()  # Of a regressor of several. `own` is the prediction.
    plot: Markup | None = None


class ReviewPage:
    """Keeps the first cases that there is room for."""

    def __init__(self, model: TableModel) -> None:
        self._training, self._cases = _training_rows(model), list[Case]()

    def add(self, cases: list[Case]) -> None:
        self._cases += cases[: MAX_ROWS - len(self._cases)]

    def html(self, listed: ReviewList, table_name: str, notes: list[str]) -> str:
        maker = _Cards(listed.model, self._training, listed.reasoner)
        cards = []
        for case in self._cases:
            card = maker.of(
                case.id, case.risk, case.evidence, case.evidence.similar.rows.head(NEIGHBORS_IN_REVIEW)
            )
            details = [(name, _text(value)) for name, value in listed.details(case).items() if _text(value)]
            cards.append(
                card._replace(expected_loss=case.expected_loss, details=tuple(details[:MAX_DETAILS]))
            )
        about = {"summary": summary_text.review(listed), "amount": listed.amount, "notes": notes}
        return maker.page(cards, table_name, listed.id_name, len(listed.rows), **about)


class ExplainPage:
    """Keeps the queries that there is room for as they pass: all of them in order, or else the riskiest."""

    def __init__(self, model: TableModel, n: int) -> None:
        self._model, self._training, self._n = model, _training_rows(model), n
        self._kept: list[pl.DataFrame] = []
        self._n_queries = 0

    def add(self, queries: pl.DataFrame) -> None:
        self._kept.append(queries)
        self._n_queries += len(queries)
        if self._n_queries > MAX_ROWS:
            self._kept = [riskiest(self._model, self._kept, MAX_ROWS)]

    def html(self, table_name: str, notes: list[str]) -> str:
        model, queries, reasoner = self._model, pl.concat(self._kept), Reasoner(self._model)
        maker = _Cards(model, self._training, reasoner)
        all_pairs = explain(model, queries, self._n).pairs
        cards = []
        for query, evidence in enumerate(gather_evidence(model, reasoner, features_of(queries), N_BARS)):
            answer = queries.slice(query, 1)
            pairs = all_pairs.filter(query=query)
            predicted = queries[query, 1]
            if model.labels:
                pairs = _by_class(pairs, first=predicted if model.positive is None else maker.rare)
            pairs = pairs.head(MAX_NEIGHBORS)
            samples = self._training.at(pairs["row"]).frame
            card = maker.of(answer[0, 0], answer[0, risk_index(model)], evidence, pairs)._replace(
                prediction=_text(predicted),
                flagged=predicted == maker.rare,
                confidence=answer[f"p_{predicted}"][0] if model.labels else None,
                further_targets=tuple(
                    maker.line(answer.to_series(index).alias(name), samples[name])
                    for index, name in enumerate(model.targets[1:MAX_COLUMNS], start=2)
                ),
                plot=self._plot(evidence.features) if query < MAX_PLOTS else None,
            )
            cards.append(card)
        return maker.page(
            cards, table_name, queries.columns[0], self._n_queries, summary="", amount=None, notes=notes
        )

    def _plot(self, features: pl.DataFrame) -> Markup | None:
        adapter, codes = self._model.adapter, self._training.codes
        if not adapter.has_mapping or codes is None:
            return None
        mapping = adapter.final.mapping(adapter.transform(features))
        return mapping_plot(mapping, codes, list(map(str, adapter.labels)), self._model.rarest)


class _Cards:
    def __init__(self, model: TableModel, training: TrainingRows, reasoner: Reasoner) -> None:
        self._model, self._training, self._reasoner = model, training, reasoner
        self.rare = model.labels[model.rarest] if model.labels else None
        self._deviation = cache(lambda name: _comparable(training.frame[name]).cast(pl.Float64).std(ddof=0))

    def page(self, cards: list[Card], table_name: str, id_name: str, n_asked: int, **more: Any) -> str:
        model = self._model
        risk_of = str(self.rare) if model.labels else model.targets[0]
        names = {"table_name": table_name, "id_name": id_name, "risk_of": risk_of}
        return render(
            "cases", model=model, cards=cards, n_asked=n_asked, open_columns=OPEN_COLUMNS, **names, **more
        )

    def of(self, id_: object, risk: float, evidence: Evidence, pairs: pl.DataFrame) -> Card:
        model, samples = self._model, self._training.at(pairs["row"]).frame
        base = self._reasoner.base if model.labels else 0
        columns = dict.fromkeys([*(reason.column for reason in evidence.reasons), *model.features])
        labels = pairs["label"] if model.labels else samples[model.targets[0]]
        neighbors = [
            Neighbor(
                _text(name),
                _text(label),
                label == self.rare,
                pair["weight"] if model.adapter.votes else None,
                pair.get("distance"),
            )
            for name, label, pair in zip(
                past_ids(model, pairs["row"]), labels, pairs.iter_rows(named=True), strict=True
            )
        ]
        return Card(
            _text(id_),
            risk,
            evidence,
            list(map(str, main_reasons(evidence.reasons, risk - base))),
            _waterfall(base, risk, evidence) if model.labels else [],
            [] if model.adapter.votes else [label == self.rare for label in evidence.similar.rows["label"]],
            neighbors,
            [self.line(evidence.features[name], samples[name]) for name in list(columns)[:MAX_COLUMNS]],
        )

    def line(self, own: pl.Series, others: pl.Series) -> ValueLine:
        usual, mine, tolerance = self._reasoner.usual(own.name, MIN_USUAL_SHARE), _comparable(own)[0], None
        if mine is not None and self._reasoner.is_ordered(own.name):
            center = mine if usual is None or usual[0] is None else _comparable(usual)[0]
            deviation = cast(float, self._deviation(own.name) or 0)
            tolerance = max(NOTABLE_DEVIATIONS * deviation, NOTABLE_SHARE * abs(mine - center))
        marks = [_mark(mine, other, tolerance) for other in _comparable(others)]
        cells = list(map(ValueCell, map(_text, others), marks))
        typical = ValueCell("varies" if usual is None else _text(usual[0]))
        return ValueLine(own.name, own.dtype == pl.String, typical, ValueCell(_text(own[0])), cells)


def _training_rows(model: TableModel) -> TrainingRows:
    if model.training is None:
        raise RarekinError(
            "This model was saved from Python, so it lacks the original rows that the page would show. "
            f"Leave out {option('report')}, or fit the model with `rarekin fit`."
        )
    return model.training


def _waterfall(base: float, risk: float, evidence: Evidence) -> list[Bar]:
    """From the base rate to the risk: the steps that go that way, those that go back, and all the rest."""
    reasons = sorted(evidence.reasons, key=lambda reason: (reason.contribution > 0) != (risk >= base))
    steps = [(reason.fact, reason.contribution) for reason in reasons]
    if abs(rest := risk - base - sum(step for _, step in steps)) >= NEGLIGIBLE:
        steps.append(("All other columns", rest))
    levels = np.cumsum([base, *(step for _, step in steps)])
    low = min(levels.min(), 0)
    span = levels.max() - low or 1

    def bar(text: str, figure: str, kind: str, *ends: float) -> Bar:
        return Bar(text, figure, kind, (min(ends) - low) / span, (max(ends) - min(ends)) / span)

    return [
        bar("The average past case", format_share(base), "total", 0, base),
        *(
            bar(text, format_points(step), "up" if step > 0 else "down", *levels[at : at + 2])
            for at, (text, step) in enumerate(steps)
        ),
        bar("This case", format_share(risk), "total", 0, risk),
    ]


def _by_class(pairs: pl.DataFrame, first: Any) -> pl.DataFrame:
    """One row's pairs, class by class. Where there are too many, each class keeps its heaviest."""
    share = pl.col("weight").sum().over("label")
    pairs = pairs.sort(pl.col("label") != first, -share, "label", maintain_order=True)
    pairs = pairs.filter((pl.col("label").rle_id() < 2) | (share >= MIN_CLASS_SHARE))
    turn = pl.int_range(pl.len()).over("label")
    return pairs.filter(turn.rank("ordinal") <= MAX_NEIGHBORS)


def _comparable(column: pl.Series) -> pl.Series:
    """Dates and times as numbers, in one unit."""
    return (
        column.cast(pl.Datetime("us")) if column.dtype in (pl.Date, pl.Datetime) else column
    ).to_physical()


def _mark(own: Any, other: Any, tolerance: float | None) -> str:
    if own is None or other is None or tolerance is None:
        return "" if own == other else "other"
    if abs(other - own) <= tolerance:
        return ""
    return "higher" if other > own else "lower"


def _text(value: Any) -> str:
    return format_value(value, CELL_CHARACTERS)
