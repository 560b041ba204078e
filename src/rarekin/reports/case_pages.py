"""The pages of `review` and `explain`: each row's reasons as bars, above its past cases."""

from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from markupsafe import Markup

from rarekin.reports import summary_text
from rarekin.reports.figures import mapping_plot
from rarekin.reports.page import render
from rarekin.workflow.explain import (
    KEPT_FOR_A_PAGE,
    Evidence,
    Explanations,
    explain_queries,
    features_of,
    gather_evidence,
    past_ids,
)
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.predict import score_index
from rarekin.workflow.reasons import Reasoner, main_reasons
from rarekin.workflow.review import N_STRONGEST, Case, ReviewList
from rarekin.workflow.wording import format_value

MAX_DETAILS = 12
MAX_PLOTS = 20
MIN_USUAL_SHARE = 0.2  # Below this, no category stands in the column of usual values.
MAX_NEIGHBORS, NEIGHBORS_IN_REVIEW = 20, 10
MIN_CLASS_SHARE = 0.01  # A third or further class is left off the page with less of the vote.
MAX_COLUMNS = 100
CELL_CHARACTERS, PROSE_CHARACTERS = 600, 70
# Two numbers differ clearly if they are further apart than both of these.
NOTABLE_DEVIATIONS = 0.5
NOTABLE_SHARE = 0.25  # Of the query's own distance from the usual: two huge amounts are alike.

_TO_SHOW = "whose rows the page would show"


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
    dots: list[bool | None]  # Which similar cases are of the rare class, where that is known.
    neighbors: list[Neighbor]
    lines: list[ValueLine]
    # Only on the page of `review`.
    expected_loss: float | None = None
    is_audit: bool = False
    details: tuple[tuple[str, str], ...] = ()  # The columns that the model doesn't learn from.
    # Only on the page of `explain`.
    prediction: str | None = None
    flagged: bool = False
    confidence: float | None = None  # The predicted class's probability.
    further_targets: tuple[ValueLine, ...] = ()  # Of a regressor of several. `own` is the prediction.
    plot: Markup | None = None


def review_page(listed: ReviewList) -> str:
    maker = Cards(listed.model, listed.reasoner)
    cards = [maker.of_case(listed, case) for cases in listed.cases(KEPT_FOR_A_PAGE) for case in cases]
    about = {"summary": summary_text.review(listed), "amount": listed.amount, "notes": listed.notes}
    return maker.page(cards, listed.source, listed.id_name, len(listed.rows), **about)


def explain_page(result: Explanations) -> str:
    model, (n_rows, queries) = result.model, result.stream.summary
    model.require_training(_TO_SHOW)
    maker, task = Cards(model, reasoner := Reasoner(model)), model.task
    all_pairs, cards = explain_queries(model, queries, result.n).pairs, []
    for query, evidence in enumerate(gather_evidence(model, reasoner, features_of(queries), N_STRONGEST)):
        answer, pairs, predicted = queries.slice(query, 1), all_pairs.filter(query=query), queries[query, 1]
        if task.rule is not None:
            pairs = _by_class(pairs, first=predicted if task.positive is None else maker.rare)
        pairs = pairs.head(MAX_NEIGHBORS)
        samples = maker.training.at(pairs["row"]).frame
        card = maker.of(answer[0, 0], answer[0, score_index(model)], evidence, pairs)._replace(
            prediction=cell_text(predicted),
            flagged=predicted == maker.rare,
            confidence=answer[f"p_{predicted}"][0] if task.rule else None,
            further_targets=tuple(
                maker.line(answer.to_series(index).alias(name), samples[name])
                for index, name in enumerate(model.targets[1:MAX_COLUMNS], start=2)
            ),
            plot=maker.plot(evidence.features) if query < MAX_PLOTS else None,
        )
        cards.append(card)
    return maker.page(
        cards, result.source, queries.columns[0], n_rows, summary="", amount=None, notes=result.notes
    )


class Cards:
    """Makes what a page shows of each case."""

    def __init__(self, model: FittedModel, reasoner: Reasoner) -> None:
        self._model, self.training, self._reasoner = model, model.require_training(_TO_SHOW), reasoner
        self.rare = model.labels[model.task.rarest] if model.labels else None
        self._deviation = cache(
            lambda name: _comparable(self.training.frame[name]).cast(pl.Float64).std(ddof=0)
        )

    def page(self, cards: list[Card], table_name: str, id_name: str, n_asked: int, **more: Any) -> str:
        return render(
            "cases",
            model=self._model,
            cards=cards,
            n_asked=n_asked,
            table_name=table_name,
            id_name=id_name,
            **more,
        )

    def of_case(self, listed: ReviewList, case: Case) -> Card:
        card = self.of(
            case.id, case.score, case.evidence, case.evidence.similar.rows.head(NEIGHBORS_IN_REVIEW)
        )
        details = [
            (name, cell_text(value)) for name, value in listed.details(case).items() if cell_text(value)
        ]
        return card._replace(
            expected_loss=case.expected_loss, is_audit=case.is_audit, details=tuple(details[:MAX_DETAILS])
        )

    def of(self, id_: object, risk: float, evidence: Evidence, pairs: pl.DataFrame) -> Card:
        model, past = self._model, self.training.at(pairs["row"])
        columns = dict.fromkeys([*(reason.column for reason in evidence.reasons), *model.features])
        neighbors = [
            Neighbor(
                name=cell_text(name),
                label=cell_text(label),
                rare=label is not None and label == self.rare,
                weight=pair["weight"] if model.adapter.votes else None,
                distance=pair.get("distance") if model.adapter.votes else None,
            )
            for name, label, pair in zip(
                past_ids(model, pairs["row"]),
                model.task.past_labels(past),
                pairs.iter_rows(named=True),
                strict=True,
            )
        ]
        has_dots = model.labels and not model.adapter.votes
        return Card(
            name=cell_text(id_),
            risk=risk,
            evidence=evidence,
            reasons=list(map(str, main_reasons(evidence.reasons, risk - self._reasoner.base))),
            bars=self._waterfall(risk, evidence),
            dots=[label if label is None else label == self.rare for label in evidence.similar.rows["label"]]
            if has_dots
            else [],
            neighbors=neighbors,
            lines=[
                self.line(evidence.features[name], past.frame[name]) for name in list(columns)[:MAX_COLUMNS]
            ],
        )

    def plot(self, features: pl.DataFrame) -> Markup | None:
        if not (adapter := self._model.adapter).has_mapping:
            return None
        mapping = adapter.final.mapping(adapter.transform(features))
        return mapping_plot(
            mapping, self.training.codes, list(map(str, adapter.labels)), self._model.task.rarest
        )

    def line(self, own: pl.Series, others: pl.Series) -> ValueLine:
        usual, mine, tolerance = self._reasoner.usual(own.name, MIN_USUAL_SHARE), _comparable(own)[0], None
        if mine is not None and self._reasoner.is_ordered(own.name):
            center = mine if usual is None or usual[0] is None else _comparable(usual)[0]
            deviation = cast(float, self._deviation(own.name) or 0)
            tolerance = max(NOTABLE_DEVIATIONS * deviation, NOTABLE_SHARE * abs(mine - center))
        marks = [_mark(mine, other, tolerance) for other in _comparable(others)]
        cells = list(map(ValueCell, map(cell_text, others), marks))
        typical = ValueCell("varies" if usual is None else cell_text(usual[0]))
        return ValueLine(own.name, own.dtype == pl.String, typical, ValueCell(cell_text(own[0])), cells)

    def _waterfall(self, risk: float, evidence: Evidence) -> list[Bar]:
        """From the base to the score: the steps that go that way, those that go back, and all the rest."""
        base, task = self._reasoner.base, self._model.task
        reasons = sorted(evidence.reasons, key=lambda reason: (reason.contribution > 0) != (risk >= base))
        steps = [(reason.fact, reason.contribution) for reason in reasons]
        if abs(rest := risk - base - sum(step for _, step in steps)) > self._reasoner.negligible:
            steps.append(("All other columns", rest))
        levels = np.cumsum([base, *(step for _, step in steps)])
        low = min(levels.min(), 0)
        span = max(levels.max(), 0) - low or 1

        def bar(text: str, figure: str, kind: str, *ends: float) -> Bar:
            return Bar(
                text=text,
                figure=figure,
                kind=kind,
                left=(min(ends) - low) / span,
                width=(max(ends) - min(ends)) / span,
            )

        return [
            bar("The average past case", task.format_score(base), "total", 0, base),
            *(
                bar(
                    text,
                    task.format_effect(step).split()[0],
                    "up" if step > 0 else "down",
                    *levels[at : at + 2],
                )
                for at, (text, step) in enumerate(steps)
            ),
            bar("This case", task.format_score(risk), "total", 0, risk),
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


def cell_text(value: Any) -> str:
    return format_value(value, CELL_CHARACTERS)
