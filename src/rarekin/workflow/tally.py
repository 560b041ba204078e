"""Running counts over batches of predictions, for the summary at the end."""

from collections import Counter
from typing import Any, Self

import polars as pl

from rarekin.tables.reading import Batch
from rarekin.workflow.predictions import PREDICTION, UNUSUAL, predict_frame
from rarekin.workflow.table_model import TableModel

EXAMPLES = 3


class Tally:
    def __init__(self) -> None:
        self.rows = self.unusual = 0
        self.given: Counter[Any] = Counter()  # How many rows were given each class.
        self.examples: list[str] = []  # Why the first few unusual rows are so.

    def predict(self, model: TableModel, batch: Batch) -> pl.DataFrame:
        """The batch's predictions, which are counted on the way."""
        predictions = predict_frame(model, batch.frame, batch.start)
        self.rows += len(predictions)
        if model.labels:
            self.given.update(dict(predictions[PREDICTION].value_counts().iter_rows()))
        if model.familiarity is not None:
            unusual = predictions[UNUSUAL].arg_true()
            self.unusual += len(unusual)
            for row in unusual.head(EXAMPLES - len(self.examples)):
                reason = model.familiarity.why_unusual(batch.frame[model.features].slice(row, 1))
                self.examples.append(f"{predictions.columns[0]} {predictions[row, 0]}: {reason}")
        return predictions

    def merge(self, later: Self) -> None:
        self.rows += later.rows
        self.unusual += later.unusual
        self.given.update(later.given)
        self.examples = [*self.examples, *later.examples][:EXAMPLES]
