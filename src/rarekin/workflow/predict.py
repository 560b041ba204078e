"""Turns rows into the table of predictions, one batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import polars as pl

from rarekin.core.errors import RarekinError
from rarekin.core.notes import option
from rarekin.tables import names
from rarekin.tables.read import Batch
from rarekin.tables.schema import ColumnSchema
from rarekin.workflow.drift import DriftMonitor
from rarekin.workflow.model import TableModel

ROW, PREDICTION, UNUSUAL = "row", "prediction", "unusual"
_MAX_EXAMPLES = 3


def predict_frame(model: TableModel, ids: pl.Series, features: pl.DataFrame) -> pl.DataFrame:
    """The id, the prediction, each class's probability, and whether the row is unlike the training rows."""
    if model.rule is not None:
        proba = model.adapter.predict_proba(features)
        columns = [pl.Series(PREDICTION, model.labels).gather(model.rule.decide(proba))]
        columns += map(pl.Series, [f"p_{label}" for label in model.labels], proba.T)
    else:
        values = model.adapter.predict_values(features).T
        several = [f"{PREDICTION}_{target}" for target in model.targets or range(1, len(values) + 1)]
        columns = list(map(pl.Series, several if several[1:] else [PREDICTION], values))
    if model.novelty is not None:
        columns.append(pl.Series(UNUSUAL, model.novelty.is_unusual(features)))
    return pl.DataFrame([ids.alias(unique_name(ids.name, [column.name for column in columns])), *columns])


def noting_drift(model: TableModel, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same batches, and after them one note if an important column has moved."""
    # The table's other columns may differ between batches.
    monitor, columns = DriftMonitor(), list(dict.fromkeys([*model.features, *model.log_keys]))
    for batch in batches:
        monitor.add(batch._replace(frame=batch.frame[columns]))
        yield batch
    monitor.note(model)


def ids_and_features(model: TableModel, batch: Batch) -> tuple[pl.Series, pl.DataFrame]:
    """Of a batch from `model.batches`. Without an id column, the rows are numbered from 1."""
    frame = batch.frame
    if model.id is not None and model.id in frame.columns:
        return frame[model.id], frame[model.features]
    return pl.Series(ROW, batch.start + np.arange(1, len(frame) + 1, dtype=np.int64)), frame[model.features]


def risk_index(model: TableModel) -> int:
    """Which column of the predictions ranks the rows: the rare class's probability, or the first value."""
    return 2 + model.rarest if model.labels else 1


def riskiest(model: TableModel, batches: Iterable[pl.DataFrame], top: int | None) -> pl.DataFrame:
    """The predictions by falling risk, equals in input order. With `top`, memory holds no more than those."""

    def ranked(frames: list[pl.DataFrame]) -> pl.DataFrame:
        risk = pl.nth(risk_index(model))
        return pl.concat(frames).sort(risk, descending=True, maintain_order=True).slice(0, top)

    kept: list[pl.DataFrame] = []
    for batch in batches:
        kept = [*kept, batch] if top is None else [ranked([*kept, batch])]
    return ranked(kept)


def amount_column(model: TableModel, typed: str | None) -> dict[str, ColumnSchema]:
    """The name and the schema of the column that says what is at stake in each row, if one is given."""
    if typed is None:
        return {}
    name = names.match([typed], model.schema.names, "the model").get(typed, typed)
    column = model.schema.columns.get(name, ColumnSchema("number"))
    if column.kind != "number":
        raise RarekinError(f"{option('amount')} needs a column of numbers, and {name!r} isn't one.")
    return {name: column}


def unique_name(name: str, taken: Iterable[str]) -> str:
    """A name for one of the user's columns that differs from the names that rarekin writes beside it."""
    folded = {other.casefold() for other in taken}
    while name.casefold() in folded:
        name += " (input)"
    return name


class Tally:
    """Running counts over batches of predictions, for the summary at the end."""

    def __init__(self) -> None:
        self.rows = self.unusual = 0
        self.predicted: Counter[Any] = Counter()  # How many rows were given each class.
        self.examples: list[str] = []  # Why the first few unusual rows are so.
        self.drift = DriftMonitor()

    def predict(self, model: TableModel, batch: Batch) -> pl.DataFrame:
        """The batch's predictions, which are counted on the way."""
        ids, features = ids_and_features(model, batch)
        predictions = predict_frame(model, ids, features)
        self.rows += len(predictions)
        self.drift.add(batch)
        if model.labels:
            self.predicted.update(dict(predictions[PREDICTION].value_counts().iter_rows()))
        if model.novelty is not None:
            unusual = predictions[UNUSUAL].arg_true()
            self.unusual += len(unusual)
            for row in unusual.head(_MAX_EXAMPLES - len(self.examples)):
                reason = model.novelty.why_unusual(features.slice(row, 1))
                self.examples.append(f"{predictions.columns[0]} {ids[row]}: {reason}")
        return predictions

    def merge(self, later: Self) -> None:
        self.rows += later.rows
        self.drift.merge(later.drift)
        self.unusual += later.unusual
        self.predicted.update(later.predicted)
        self.examples = [*self.examples, *later.examples][:_MAX_EXAMPLES]
