"""Scores training rows by models that have not seen them, for methods that can't do so by themselves."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.base import clone

from rarekin import notes, progress
from rarekin.errors import RarekinError
from rarekin.estimators.rare.held_out import Basis, latest_rows
from rarekin.evaluation.folds import deal
from rarekin.workflow.examples import Examples

Rows = NDArray[np.int64]

FOLDS = 5
ALL_FOLDS_UP_TO = 20_000  # Rows. One fold of a larger table is evidence enough.


class Answers(NamedTuple):
    rows: Rows
    values: NDArray[np.float64]  # A column for each class's probability, or for each target.
    basis: Basis


def held_out_answers(estimator: Any, examples: Examples, seed: int) -> Answers:
    """Raises `RarekinError`, with a clause that says why, if the rows don't allow it."""
    times = examples.times
    splits = _by_folds(examples, seed) if times is None else [_by_time(examples, times)]
    features, y, classes = examples.X, examples.y, examples.classes
    found = []
    # The notes are dropped, since they would be about a fold and not about the user's table.
    with progress.task("Estimating the quality", len(splits)) as advance, notes.collected():
        for learned, held in splits:
            model = clone(estimator).fit(features[learned], y[learned])
            if classes is None:
                found.append(model.predict(features[held]).reshape(len(held), -1))
            else:
                found.append(_probabilities(model, features[held], classes.labels))
            advance(1)
    basis: Basis = "time" if examples.time is not None else "groups" if examples.group is not None else "rows"
    return Answers(np.concatenate([held for _, held in splits]), np.vstack(found), basis)


def _by_folds(examples: Examples, seed: int) -> list[tuple[Rows, Rows]]:
    groups = examples.groups
    if examples.classes is not None:
        n_folds, (places,), _ = deal(examples.y, groups, FOLDS, 1, seed)
    else:
        _, members = np.unique(np.arange(examples.n_rows) if groups is None else groups, return_inverse=True)
        n_folds = min(FOLDS, int(members.max()) + 1)
        if n_folds < 2:
            raise RarekinError("there is no second row or group to test on.")
        places = np.random.default_rng(seed).permutation(members.max() + 1)[members] % n_folds
    used = n_folds if examples.n_rows <= ALL_FOLDS_UP_TO else 1
    return [(np.flatnonzero(places != fold), np.flatnonzero(places == fold)) for fold in range(used)]


def _by_time(examples: Examples, times: NDArray[np.int64]) -> tuple[Rows, Rows]:
    if (classes := examples.classes) is not None:
        rare = classes.codes == classes.counts.argmin()
    else:
        rare = np.arange(examples.n_rows) % 2 == 0  # With no classes, any cut that leaves a few rows will do.
    earlier, latest = latest_rows(times.astype(np.float64), rare, np.ones(len(rare)), examples.groups)
    return np.flatnonzero(earlier), np.flatnonzero(latest)


def _probabilities(model: Any, features: pl.DataFrame, labels: NDArray[Any]) -> NDArray[np.float64]:
    """0 for a class that had not yet appeared in the earlier rows."""
    probabilities = np.zeros((len(features), len(labels)))
    probabilities[:, np.searchsorted(labels, model.classes_)] = model.predict_proba(features)
    return probabilities.clip(0, 1)
