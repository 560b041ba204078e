"""Running counts over batches of predictions, for the summary at the end."""

import polars as pl

from rarekin.workflow.predictions import PREDICTION, UNUSUAL
from rarekin.workflow.table_model import TableModel

EXAMPLES = 3


class Tally:
    def __init__(self, model: TableModel) -> None:
        self._model = model
        self.rows = self.flagged = self.unusual = 0
        self.examples: list[str] = []  # Why the first few unusual rows are so.

    def add(self, frame: pl.DataFrame, predictions: pl.DataFrame) -> None:
        model = self._model
        self.rows += len(predictions)
        if model.positive is not None:
            self.flagged += int((predictions[PREDICTION] == model.labels[model.positive]).sum())
        if model.familiarity is not None:
            unusual = predictions[UNUSUAL].arg_true()
            self.unusual += len(unusual)
            for row in unusual.head(EXAMPLES - len(self.examples)):
                reason = model.familiarity.why_unusual(frame[model.features].slice(row, 1))
                self.examples.append(f"{predictions.columns[0]} {predictions[row, 0]}: {reason}")
