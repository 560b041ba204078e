"""Scores the rows of a request. Those of an event log become history, for every server of the store."""

import threading
from typing import Any

from rarekin.core import notes
from rarekin.core.errors import RarekinError
from rarekin.service.rows import Cells, aligned, cells_of, keys_of, read_rows
from rarekin.service.store import Store
from rarekin.tables.parsing.cells import convert_cells
from rarekin.tables.read import Batch
from rarekin.tables.sources import as_sources
from rarekin.workflow import reading
from rarekin.workflow.model import Model
from rarekin.workflow.predict import predict_frame
from rarekin.workflow.reasons import N_REASONS, Reasoner, main_reasons

_EVENTS_AT_ONCE = 50_000
_ROWS_TO_COMPILE = 20


class Scorer:
    """It answers by the model that it was given, whatever the desk learns."""

    def __init__(self, model: Model, store: Store) -> None:
        self._model, self._store = model, store
        self._reasoner = None if model.training is None else Reasoner(model)
        self._lock, self._last_event = threading.Lock(), 0
        self.is_stateless = model.history is None
        if not self.is_stateless:
            self._catch_up()
        if model.training is not None:
            rows = (model.training.frame if model.history is None else model.history.rows).tail(
                _ROWS_TO_COMPILE
            )
            with notes.collected():
                model.scores(model.training.frame[model.features].tail(_ROWS_TO_COMPILE))
                self._answer(cells_of(rows.tail(1)), reasons=True)

    def score(self, rows: list[Cells], reasons: bool) -> dict[str, Any]:
        """As `Predictions.to_dict`, with each row's main `reasons` if asked."""
        self._require_same_columns(rows)
        if (history := self._model.history) is None:
            return (not reasons and self._answer_one(rows)) or self._answer(rows, reasons)
        with self._lock:
            self._catch_up()
            answer = self._answer(rows, reasons)
            cells = cells_of(read_rows(self._model, rows, others=False))
            self._store.add_events(dict(zip(keys_of(self._model, cells), cells, strict=True)), history.target)
        return answer

    def _answer_one(self, rows: list[Cells]) -> dict[str, Any] | None:
        """A quarter quicker than `Model.predict`, for a single row that needs no parsing."""
        model = self._model
        if rows[1:] or (frame := convert_cells(rows, model.row_schema, [str(model.id)])) is None:
            return None
        with notes.collected() as messages:
            found = predict_frame(model, *reading.ids_and_features(model, Batch(frame, 0, 1)))
        return {"rows": found.to_dicts(), "notes": list(dict.fromkeys(messages))}

    def _answer(self, rows: list[Cells], reasons: bool) -> dict[str, Any]:
        model = self._model
        answer = model.predict(rows).to_dict()
        if reasons:
            model.require_training("against which reasons are given")
            assert self._reasoner is not None
            features = next(reading.batches(model, as_sources(rows))).frame[model.features]
            changes = model.scores(features) - self._reasoner.base
            found = self._reasoner.reasons(features, N_REASONS)
            for row, own, change in zip(answer["rows"], found, changes, strict=True):
                row["reasons"] = list(map(str, main_reasons(own, change)))
        return answer

    def _catch_up(self) -> None:
        while True:
            rows, self._last_event = self._store.events(self._last_event, _EVENTS_AT_ONCE)
            if rows:
                self._model = self._model.with_history(aligned(rows, self._model.inputs))
            if len(rows) < _EVENTS_AT_ONCE:
                return

    def _require_same_columns(self, rows: list[Cells]) -> None:
        """A column that is misspelt in one row would otherwise be read as a missing value."""
        if len(rows) > 1:
            needed = {*self._model.inputs, *self._model.log_keys} & {name for row in rows for name in row}
            for number, row in enumerate(rows, 1):
                if absent := needed - row.keys():
                    raise RarekinError(
                        f"Row {number} has no column {min(absent)!r}. Give null for a missing value."
                    )
