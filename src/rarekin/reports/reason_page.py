"""The page of `explain`: each row beside the past rows that decided it."""

import datetime as dt
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from markupsafe import Markup

from rarekin.errors import RarekinError
from rarekin.reports.figures import shortened
from rarekin.reports.mapping import mapping_plot
from rarekin.reports.page import render
from rarekin.workflow.past_rows import PastRows
from rarekin.workflow.predictions import risk_place
from rarekin.workflow.reasons import COLUMNS_NAMED, Reasons

MOST_ROWS = 100
MOST_PLOTS = 20
MOST_NEIGHBOURS = 20
LEAST_CLASS_SHARE = 0.01  # A third or further class gets no place on the page with less of the vote.
OPEN_COLUMNS, MOST_COLUMNS = 15, 100
CELL_CHARACTERS = 200
# Two numbers differ clearly if they are further apart than both of these.
NOTABLE_DEVIATIONS = 0.5
NOTABLE_SHARE = 0.25  # Of the asked row's own distance from the usual: two huge amounts are alike.


class Cell(NamedTuple):
    text: str
    mark: str = ""  # "higher", "lower" or "other", if it differs notably from the asked row's.


class Line(NamedTuple):
    column: str
    is_text: bool
    usual: Cell  # The training rows' median, or their commonest value.
    own: Cell
    others: list[Cell]


class Neighbour(NamedTuple):
    name: str
    label: str
    rare: bool
    weight: float
    distance: float | None


class Card(NamedTuple):
    name: str
    prediction: str
    flagged: bool
    risk: float
    confidence: float | None  # The predicted class's probability.
    unusual: str | None
    near_in: list[Line]
    neighbours: list[Neighbour]
    further_targets: list[Line]  # Of a model that predicts several numbers. `own` is the prediction.
    lines: list[Line]
    plot: Markup | None


def reason_page(reasons: Reasons, table_name: str) -> str:
    model = reasons.model
    if model.past is None:
        raise RarekinError(
            "This model was saved from Python, so it lacks the original rows that the page would show. "
            "Leave out --report, or fit the model with `rarekin fit`."
        )
    risks = reasons.predictions.to_series(risk_place(model)).to_numpy()
    shown = (
        np.arange(len(risks)) if len(risks) <= MOST_ROWS else np.argsort(-risks, kind="stable")[:MOST_ROWS]
    )
    cards = _Cards(reasons, model.past)
    return render(
        "explain",
        table_name=table_name,
        model=model,
        id_name=reasons.predictions.columns[0],
        risk_of=str(model.labels[model.rarest]) if model.labels else model.targets[0],
        n_asked=len(risks),
        cards=[cards.of(query, plotted=place < MOST_PLOTS) for place, query in enumerate(shown.tolist())],
        open_columns=OPEN_COLUMNS,
    )


class _Cards:
    def __init__(self, reasons: Reasons, past: PastRows) -> None:
        self._reasons, self._model, self._past = reasons, reasons.model, past
        self._rare = reasons.model.labels[reasons.model.rarest] if reasons.model.labels else None
        self._standards = cache(lambda name: _standards(past.frame[name]))

    def of(self, query: int, plotted: bool) -> Card:
        reasons, model = self._reasons, self._model
        asked, answer = reasons.asked.slice(query, 1), reasons.predictions.slice(query, 1)
        pairs, predicted = reasons.pairs.filter(query=query), answer[0, 1]
        if model.labels:
            pairs = _by_class(pairs, first=predicted if model.positive is None else self._rare)
        pairs = pairs.head(MOST_NEIGHBOURS)
        near_in = [] if reasons.near_in is None else reasons.near_in.filter(query=query)["column"].to_list()
        past = self._past.frame[pairs["row"]]
        lines = [
            self._line(asked[name], past[name])
            for name in list(dict.fromkeys(near_in + model.features))[:MOST_COLUMNS]
        ]
        return Card(
            name=_text(answer[0, 0]),
            prediction=_text(predicted),
            flagged=predicted == self._rare,
            risk=answer[0, risk_place(model)],
            confidence=answer[f"p_{predicted}"][0] if model.labels else None,
            unusual=None if model.familiarity is None else model.familiarity.why_unusual(asked),
            near_in=lines[: min(len(near_in), COLUMNS_NAMED)],
            neighbours=self._neighbours(pairs, past),
            further_targets=[
                self._line(answer.to_series(place).alias(name), past[name])
                for place, name in enumerate(model.targets[1:MOST_COLUMNS], start=2)
            ],
            lines=lines,
            plot=self._plot(asked) if plotted else None,
        )

    def _neighbours(self, pairs: pl.DataFrame, past: pl.DataFrame) -> list[Neighbour]:
        labels = pairs["label"] if self._model.labels else past[self._model.targets[0]]
        names = self._reasons.neighbour_names(pairs["row"])
        return [
            Neighbour(_text(name), _text(label), label == self._rare, pair["weight"], pair.get("distance"))
            for name, label, pair in zip(names, labels, pairs.iter_rows(named=True), strict=True)
        ]

    def _line(self, own: pl.Series, others: pl.Series) -> Line:
        usual, deviation = self._standards(own.name)
        mine, gap = _comparable(own)[0], None
        if mine is not None and deviation is not None:
            gap = max(NOTABLE_DEVIATIONS * deviation, NOTABLE_SHARE * abs(mine - _comparable(usual)[0]))
        marks = [_mark(mine, other, gap) for other in _comparable(others)]
        cells = list(map(Cell, map(_text, others), marks))
        return Line(own.name, own.dtype == pl.String, Cell(_text(usual[0])), Cell(_text(own[0])), cells)

    def _plot(self, asked: pl.DataFrame) -> Markup | None:
        model = self._model
        # With merged classes there is a tree of mappings, and no single one decides.
        if not hasattr(model.final, "mapping") or model.final.merge_classes or self._past.codes is None:
            return None
        labels = [str(label) for label in model.labels]
        return mapping_plot(model.final.mapping(asked), self._past.codes, labels, model.rarest)


def _by_class(pairs: pl.DataFrame, first: Any) -> pl.DataFrame:
    """One row's pairs, class by class. Where there are too many, each class keeps its heaviest."""
    share = pl.col("weight").sum().over("label")
    pairs = pairs.sort(pl.col("label") != first, -share, "label", maintain_order=True)
    pairs = pairs.filter((pl.col("label").rle_id() < 2) | (share >= LEAST_CLASS_SHARE))
    turn = pl.int_range(pl.len()).over("label")
    return pairs.filter(turn.rank("ordinal") <= MOST_NEIGHBOURS)


def _standards(column: pl.Series) -> tuple[pl.Series, float | None]:
    """A training column's usual value and, if its values have an order, their standard deviation."""
    filled = column.drop_nulls().sort()
    if filled.is_empty():
        return column.head(1), None
    if filled.dtype.is_numeric() or filled.dtype.is_temporal():
        deviation = _comparable(filled).cast(pl.Float64).std(ddof=0)
        return filled.slice(len(filled) // 2, 1), cast(float, deviation)
    return filled.mode().sort().head(1), None


def _comparable(column: pl.Series) -> pl.Series:
    """Dates and times as numbers, in one unit."""
    return (
        column.cast(pl.Datetime("us")) if column.dtype in (pl.Date, pl.Datetime) else column
    ).to_physical()


def _mark(own: Any, other: Any, notable_gap: float | None) -> str:
    if own is None or other is None or notable_gap is None:
        return "" if own == other else "other"
    if abs(other - own) <= notable_gap:
        return ""
    return "higher" if other > own else "lower"


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{round(value, 2):.15g}" if abs(value) >= 1000 else f"{value:.6g}"
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return str(value.date())
    return shortened(str(value), CELL_CHARACTERS)
