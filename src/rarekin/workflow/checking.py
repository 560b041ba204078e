"""Holds a saved model against rows whose labels have since become known."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rarekin.errors import RarekinError
from rarekin.estimators.rare.held_out import HeldOut
from rarekin.notes import note
from rarekin.tables.columns import Column
from rarekin.tables.options import ReadOptions
from rarekin.tables.reading import read_as
from rarekin.tables.record import Reading
from rarekin.workflow.assessment import Assessment, NumberAssessment
from rarekin.workflow.examples import labelled_rows
from rarekin.workflow.table_model import TableModel

_UNKNOWN = -1


def check_model(
    model: TableModel, source: Path, options: ReadOptions, targets: Sequence[str]
) -> tuple[str, Assessment | NumberAssessment]:
    """The table's name, and how the model did on it. With no `targets`, they are named as in training."""
    targets = list(targets) or model.targets
    table = read_as(source, _reading_with(model, targets), options)
    frame = table.frame[labelled_rows(table.frame[targets], table.name)]
    model.note_if_learned_from(frame)
    if not model.labels:
        truth, predicted = frame[targets].cast(pl.Float64).to_numpy(), model.values(frame[model.features])
        if truth.shape != predicted.shape:
            raise RarekinError(f"The model predicts {predicted.shape[1]} numbers. Give a --target for each.")
        return table.name, NumberAssessment.of(targets, truth, predicted, "rows")

    codes = _codes(model, frame[targets[0]])
    known = np.flatnonzero(codes != _UNKNOWN)
    scores = HeldOut(model.probabilities(frame[model.features][known]), codes[known], np.ones(len(known)))
    if not np.ptp(scores.codes):
        note(f"Every row is {str(model.labels[scores.codes[0]])!r}, so some of the scores can't be had.")
    return table.name, Assessment.of(model, scores)


def score_table(assessment: Assessment | NumberAssessment) -> pl.DataFrame:
    if isinstance(assessment, NumberAssessment):
        lines = [
            {
                "target": each.target,
                "rows": len(each.truth),
                "mae": each.mae,
                "rmse": each.rmse,
                "r2": each.r2,
            }
            for each in assessment.targets
        ]
        return pl.DataFrame(lines).fill_nan(None)
    quality = assessment.quality
    scores = {
        "auc": quality.auc.value,
        "ap": quality.average_precision.value,
        "f1": quality.f1.value,
        "accuracy": assessment.accuracy,
        "precision": quality.precision.value,
        "recall": quality.recall.value,
        "rows": int(assessment.n_rows),
    }
    if assessment.positive is not None:
        scores |= {
            name: int(rows) for name, rows in assessment.outcome(assessment.positive)._asdict().items()
        }
    return pl.DataFrame([scores]).fill_nan(None)


def _reading_with(model: TableModel, targets: list[str]) -> Reading:
    if not targets:
        raise RarekinError(
            "This model was saved from Python, so name the column of true labels with --target."
        )
    if model.labels:
        labels = tuple(map(str, model.labels))
        kinds = [
            model.reading.columns[model.targets[0]] if model.targets else Column("label", categories=labels)
        ]
    else:
        kinds = [model.reading.columns[name] for name in model.targets] or [Column("number")] * len(targets)
    if len(set(targets) - set(model.features)) != len(kinds):
        raise RarekinError(f"Give {len(kinds)} --target, and no column that the model learned from.")
    features = model.reading.select(model.features)
    return replace(features, columns=features.columns | dict(zip(targets, kinds, strict=True)))


def _codes(model: TableModel, labels: pl.Series) -> NDArray[np.int64]:
    places = {str(label): place for place, label in enumerate(model.labels)}
    unknown = _UNKNOWN if model.rest is None else places[model.rest]
    codes = labels.replace_strict(places, default=unknown, return_dtype=pl.Int64).to_numpy()
    if strays := labels.filter(codes == _UNKNOWN).to_list():
        found = ", ".join(map(repr, list(dict.fromkeys(strays))[:5]))
        if len(strays) == len(labels):
            known = ", ".join(map(repr, list(places)[:12]))
            raise RarekinError(f"Column {labels.name!r} holds {found}, but the model's classes are {known}.")
        note(f"Rows left out because the model doesn't know their label ({found}): {len(strays):,}.")
    return codes
