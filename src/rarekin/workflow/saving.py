"""A `TableModel` to and from a model file. What is not the estimator goes in the manifest's `table`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier

from rarekin.errors import RarekinError
from rarekin.estimators.rare.held_out import HeldOut
from rarekin.state import SavedState
from rarekin.storage.model_file import opened_model, write_model
from rarekin.tables.record import Reading
from rarekin.workflow.familiarity import Familiarity
from rarekin.workflow.past_rows import PastRows
from rarekin.workflow.table_model import TableModel, encoder_of, last_step

_TYPES = {"number": pl.Float64(), "boolean": pl.Boolean(), "date": pl.Datetime(), "text": pl.String()}


def save_table_model(model: TableModel, path: Path) -> None:
    record = {
        "method": model.method,
        "targets": model.targets,
        "id": model.id,
        "positive": model.positive,
        "rest": model.rest,
        "reading": model.reading.to_json(),
        "past": model.past and model.past.export(),
        "familiarity": model.familiarity and model.familiarity.export(),
        "held_out": model.held_out and model.held_out.export(),
        "threshold": model.threshold,
        "factors": model.factors,
        "goal": model.aimed_at,
    }
    write_model(path, model.estimator, record)


def open_table_model(path: Path) -> TableModel:
    with opened_model(path) as (estimator, record):
        if record is not None:
            return _restored(estimator, record)
    return _around(estimator, path)


def _restored(estimator: Any, record: SavedState) -> TableModel:
    final = last_step(estimator)
    n_classes = len(final.classes_) if is_classifier(final) else 0
    record.require(_predicts_one_thing(final), "model", "makes no predictions")
    features = list(estimator.feature_names_in_)
    targets = record.values("targets", str)
    record.require(len(targets) == 1 or (targets and not n_classes), "targets", "are too many or too few")
    id_, rest, goal = (
        record.value(name, str) if record.has(name) else None for name in ("id", "rest", "goal")
    )
    columns = [*([] if id_ is None else [id_]), *features, *targets]
    positive = record.integer("positive", high=1) if n_classes == 2 else None
    reading = Reading.from_json(record.value("reading", object))
    record.require(sorted(reading.names) == sorted(columns), "reading", "is of other columns")
    return TableModel(
        estimator,
        features,
        reading,
        positive,
        record.value("method", str),
        targets,
        id_,
        rest,
        PastRows.restored(_part(record, "past"), columns, n_classes),
        Familiarity.restored(_part(record, "familiarity"), features),
        HeldOut.restore(_part(record, "held_out"), n_classes) if record.has("held_out") else None,
        record.number("threshold", 0, 1) if record.has("threshold") and n_classes == 2 else None,
        record.array("factors", (n_classes,), low=0) if record.has("factors") else None,
        goal,
    )


def _part(record: SavedState, name: str) -> SavedState:
    return SavedState(record.value(name, dict))


def _around(estimator: Any, path: Path) -> TableModel:
    """What can be told of the table from an estimator that was saved from Python."""
    final = last_step(estimator)
    if not _predicts_one_thing(final):
        raise RarekinError(
            f"{path} holds a {type(final).__name__}, and the commands need a regressor, or a classifier with "
            "one target. Open it in Python with rarekin.load."
        )
    if not hasattr(estimator, "feature_names_in_"):
        raise RarekinError(
            f"The model in {path} was fitted on an array, so its columns have no names to match. Fit it on a "
            "data frame, or open it in Python with rarekin.load."
        )
    features = list(estimator.feature_names_in_)
    kinds = _kinds_taken(estimator)
    empty = pl.DataFrame(schema={name: _TYPES[kind] for name, kind in zip(features, kinds, strict=True)})
    model = TableModel(estimator, features, Reading.of(empty))
    return replace(model, positive=model.rarest) if len(model.labels) == 2 else model


def _kinds_taken(estimator: Any) -> list[str]:
    """Of each column. Without an encoder, only C4.5 takes anything but numbers."""
    if (encoder := encoder_of(estimator)) is not None:
        return list(encoder.kinds_)
    if hasattr(estimator, "steps") or hasattr(estimator, "estimator_"):
        return _kinds_taken(estimator[0] if hasattr(estimator, "steps") else estimator.estimator_)
    kinds = {}
    if schema := getattr(estimator, "_schema", None):
        kinds = dict.fromkeys(schema.nominal, "text") | dict.fromkeys(schema.dates, "date")
    return [kinds.get(column, "number") for column in range(estimator.n_features_in_)]


def _predicts_one_thing(final: Any) -> bool:
    return isinstance(final.classes_, np.ndarray) if is_classifier(final) else hasattr(final, "predict")
