"""The page of `explain`: each row beside the training samples that weigh most in its prediction."""

import datetime as dt
from functools import cache
from typing import Any, NamedTuple, cast

import polars as pl
from markupsafe import Markup

from rarekin.errors import RarekinError
from rarekin.notes import option
from rarekin.reports.figures import mapping_plot, shortened
from rarekin.reports.page import render
from rarekin.workflow.explain import COLUMNS_NAMED, Explanation, explain
from rarekin.workflow.model import TableModel, TrainingRows
from rarekin.workflow.predict import risk_index, riskiest

MAX_ROWS = 100
MAX_PLOTS = 20
MAX_NEIGHBORS = 20
MIN_CLASS_SHARE = 0.01  # A third or further class is left off the page with less of the vote.
OPEN_COLUMNS, MAX_COLUMNS = 15, 100
CELL_CHARACTERS = 200
# Two numbers differ clearly if they are further apart than both of these.
NOTABLE_DEVIATIONS = 0.5
NOTABLE_SHARE = 0.25  # Of the query's own distance from the usual: two huge amounts are alike.


class ValueCell(NamedTuple):
    text: str
    mark: str = ""  # "higher", "lower" or "other", if it differs notably from the query's.


class ValueLine(NamedTuple):
    column: str
    is_text: bool
    usual: ValueCell  # The training rows' median, or their commonest value.
    own: ValueCell
    others: list[ValueCell]


class Neighbor(NamedTuple):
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
    near_in: list[ValueLine]
    neighbors: list[Neighbor]
    further_targets: list[ValueLine]  # Of a model that predicts several numbers. `own` is the prediction.
    lines: list[ValueLine]
    plot: Markup | None


class ExplainPage:
    """Keeps the queries that there is room for as they pass: all of them in order, or else the riskiest."""

    def __init__(self, model: TableModel, n: int) -> None:
        if model.training is None:
            raise RarekinError(
                "This model was saved from Python, so it lacks the original rows that the page would show. "
                f"Leave out {option('report')}, or fit the model with `rarekin fit`."
            )
        self._model, self._training, self._n = model, model.training, n
        self._kept: list[pl.DataFrame] = []
        self._n_queries = 0

    def add(self, queries: pl.DataFrame) -> None:
        self._kept.append(queries)
        self._n_queries += len(queries)
        if self._n_queries > MAX_ROWS:
            self._kept = [riskiest(self._model, self._kept, MAX_ROWS)]

    def html(self, table_name: str) -> str:
        model, queries = self._model, pl.concat(self._kept)
        cards = _Cards(explain(model, queries, self._n), self._training)
        return render(
            "explain",
            table_name=table_name,
            model=model,
            id_name=queries.columns[0],
            risk_of=str(model.labels[model.rarest]) if model.labels else model.targets[0],
            n_asked=self._n_queries,
            cards=[cards.of(query, plotted=query < MAX_PLOTS) for query in range(len(queries))],
            open_columns=OPEN_COLUMNS,
        )


class _Cards:
    def __init__(self, explanation: Explanation, training: TrainingRows) -> None:
        model = explanation.model
        self._explanation, self._model, self._training = explanation, model, training
        self._rare = model.labels[model.rarest] if model.labels else None
        self._typical = cache(lambda name: _typical(training.frame[name]))

    def of(self, query: int, plotted: bool) -> Card:
        explanation, model = self._explanation, self._model
        features, answer = explanation.features.slice(query, 1), explanation.predictions.slice(query, 1)
        pairs, predicted = explanation.pairs.filter(query=query), answer[0, 1]
        if model.labels:
            pairs = _by_class(pairs, first=predicted if model.positive is None else self._rare)
        pairs = pairs.head(MAX_NEIGHBORS)
        near_in = (
            [] if explanation.near_in is None else explanation.near_in.filter(query=query)["column"].to_list()
        )
        samples = self._training.frame[pairs["row"]]
        lines = [
            self._line(features[name], samples[name])
            for name in list(dict.fromkeys(near_in + model.features))[:MAX_COLUMNS]
        ]
        return Card(
            name=_text(answer[0, 0]),
            prediction=_text(predicted),
            flagged=predicted == self._rare,
            risk=answer[0, risk_index(model)],
            confidence=answer[f"p_{predicted}"][0] if model.labels else None,
            unusual=None if model.novelty is None else model.novelty.why_unusual(features),
            near_in=lines[: min(len(near_in), COLUMNS_NAMED)],
            neighbors=self._neighbors(pairs, samples),
            further_targets=[
                self._line(answer.to_series(index).alias(name), samples[name])
                for index, name in enumerate(model.targets[1:MAX_COLUMNS], start=2)
            ],
            lines=lines,
            plot=self._plot(features) if plotted else None,
        )

    def _neighbors(self, pairs: pl.DataFrame, samples: pl.DataFrame) -> list[Neighbor]:
        labels = pairs["label"] if self._model.labels else samples[self._model.targets[0]]
        names = self._explanation.neighbor_ids(pairs["row"])
        return [
            Neighbor(_text(name), _text(label), label == self._rare, pair["weight"], pair.get("distance"))
            for name, label, pair in zip(names, labels, pairs.iter_rows(named=True), strict=True)
        ]

    def _line(self, own: pl.Series, others: pl.Series) -> ValueLine:
        usual, deviation = self._typical(own.name)
        mine, tolerance = _comparable(own)[0], None
        if mine is not None and deviation is not None:
            tolerance = max(NOTABLE_DEVIATIONS * deviation, NOTABLE_SHARE * abs(mine - _comparable(usual)[0]))
        marks = [_mark(mine, other, tolerance) for other in _comparable(others)]
        cells = list(map(ValueCell, map(_text, others), marks))
        return ValueLine(
            own.name, own.dtype == pl.String, ValueCell(_text(usual[0])), ValueCell(_text(own[0])), cells
        )

    def _plot(self, features: pl.DataFrame) -> Markup | None:
        model = self._model
        if not model.adapter.has_mapping or self._training.codes is None:
            return None
        labels = [str(label) for label in model.labels]
        return mapping_plot(
            model.adapter.final.mapping(model.adapter.transform(features)),
            self._training.codes,
            labels,
            model.rarest,
        )


def _by_class(pairs: pl.DataFrame, first: Any) -> pl.DataFrame:
    """One row's pairs, class by class. Where there are too many, each class keeps its heaviest."""
    share = pl.col("weight").sum().over("label")
    pairs = pairs.sort(pl.col("label") != first, -share, "label", maintain_order=True)
    pairs = pairs.filter((pl.col("label").rle_id() < 2) | (share >= MIN_CLASS_SHARE))
    turn = pl.int_range(pl.len()).over("label")
    return pairs.filter(turn.rank("ordinal") <= MAX_NEIGHBORS)


def _typical(column: pl.Series) -> tuple[pl.Series, float | None]:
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


def _mark(own: Any, other: Any, tolerance: float | None) -> str:
    if own is None or other is None or tolerance is None:
        return "" if own == other else "other"
    if abs(other - own) <= tolerance:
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
