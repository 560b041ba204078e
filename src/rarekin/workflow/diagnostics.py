"""What a fitted model shows of its table: the labels in doubt, and how the score moves with each column."""

from typing import NamedTuple

import numpy as np
import polars as pl

from rarekin.checks import labels as label_checks
from rarekin.checks.table import FEW_RARE_ROWS
from rarekin.core import notes, progress
from rarekin.core.arrays import Floats
from rarekin.core.errors import RarekinError
from rarekin.tables.labeled import LabeledFile
from rarekin.workflow.adapter import EstimatorAdapter
from rarekin.workflow.fitted import FittedModel
from rarekin.workflow.validation import ALL_FOLDS_UP_TO, fitted

_BACKGROUND_ROWS = 200
_LEVELS = (0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98)
_MAX_CATEGORIES = 9


class Effect(NamedTuple):
    """A column's partial dependence: the mean score if every row had each of these values."""

    values: pl.Series
    scores: Floats


def label_probabilities(model: FittedModel, data: LabeledFile, oof_proba: Floats) -> Floats:
    """Out-of-fold probabilities by which to judge the labels.

    Wrong labels blur the model that is to find them. So where it is cheap, a second model is fitted without
    the labels that the first one doubts.
    """
    proba = label_checks.isotonic_calibration(oof_proba, data.codes, data.weights)
    doubted = label_checks.label_issues(proba, data.codes, data.weights).samples
    others = np.setdiff1d(np.arange(data.n_rows), doubted)
    is_cheap = model.adapter.validates_itself and data.n_rows <= ALL_FOLDS_UP_TO and not data.is_sample
    smallest = np.bincount(data.codes[others], minlength=proba.shape[1]).min()
    if not (model.options and is_cheap and len(doubted) and smallest >= FEW_RARE_ROWS):
        return proba
    trusted = data.take(others)
    with notes.collected(), progress.task("Checking the labels", 1), progress.watched_by(None):
        try:
            second = EstimatorAdapter(fitted(model.options.build(model.task), trusted, trusted.weights))
        except RarekinError:  # The rows that are left allow no split by time.
            return proba
        if second.summary is None or second.summary.oof is None:
            return proba
        proba[others], proba[doubted] = second.summary.oof, second.predict_proba(data.X[doubted])
    return label_checks.isotonic_calibration(proba, data.codes, data.weights)


def partial_dependence(model: FittedModel, name: str) -> Effect | None:
    """At a column's quantiles, or its commonest categories. None for free text and for a constant."""
    training, kind = model.require_training("to vary"), model.adapter.kinds.get(name)
    shares = training.weights / training.weights.sum()
    drawn = training.frame[model.features][
        np.random.default_rng(0).choice(len(shares), 10 * _BACKGROUND_ROWS, p=shares)
    ]
    column, background = drawn[name], drawn.head(_BACKGROUND_ROWS)
    if kind in ("number", "date") and column.n_unique() > _MAX_CATEGORIES:
        filled = column.drop_nulls().sort()
        values = filled.gather([int(level * len(filled)) for level in _LEVELS]).unique(maintain_order=True)
    else:
        values = (
            column.alias("value")
            .value_counts()
            .sort("count", "value", descending=True)["value"]
            .head(_MAX_CATEGORIES)
        )
        values = values.sort(nulls_last=True) if kind in ("number", "boolean") else values
    if kind == "text" or len(values) < 2:
        return None
    varied = pl.concat([background] * len(values)).with_columns(
        values.gather(np.repeat(np.arange(len(values)), len(background))).alias(name)
    )
    with notes.collected(), progress.watched_by(None):
        return Effect(values.alias(name), model.scores(varied).reshape(len(values), -1).mean(axis=1))
