"""Held-out scores for a method that doesn't validate itself."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from rarekin.core import notes, progress
from rarekin.core.arrays import Floats, Integers, as_repeats
from rarekin.core.errors import RarekinError
from rarekin.estimators.protocols import Choice, TableLearner
from rarekin.scoring.out_of_fold import Basis, HeldOut
from rarekin.scoring.splits import MIN_CLASS_SIZE, make_folds, time_split
from rarekin.tables.keys import parse_times
from rarekin.tables.labeled import LabeledFile
from rarekin.tables.parsing.infer import century_of
from rarekin.workflow.adapter import EstimatorAdapter

N_FOLDS = 5
ALL_FOLDS_UP_TO = 20_000  # Rows. One fold of a larger table is evidence enough.
_MIN_ROWS_FOR_A_TIME = 400  # The latest quarter of fewer says too little.


def fitted(estimator: BaseEstimator, data: LabeledFile, weights: Floats | None) -> BaseEstimator:
    arguments: dict[str, Any] = {}
    if weights is not None:
        steps = [f"{name}__" for name, _ in estimator.steps] if isinstance(estimator, Pipeline) else [""]
        arguments = {f"{step}sample_weight": weights for step in steps}
    if isinstance(estimator, TableLearner):
        arguments |= {"groups": data.groups, "time": data.times}
    return cast(BaseEstimator, estimator).fit(data.X, data.y, **arguments)


def with_found_time(data: LabeledFile) -> tuple[LabeledFile, list[Choice]]:
    """If no time was given: with the latest of the dates that most rows have, where it allows a split."""
    schemas, frame = data.table.schema.columns, data.frame
    medians = {
        name: cast(float, frame[name].dt.epoch("s").median())
        for name in data.X.columns
        if schemas[name].kind == "date" and century_of(name) is None and 2 * frame[name].count() > len(frame)
    }
    if data.roles.time or not medians or data.n_rows < _MIN_ROWS_FOR_A_TIME:
        return data, []
    timed = replace(data, roles=replace(data.roles, time=(name := max(medians, key=medians.__getitem__))))
    try:
        with notes.collected():
            _splits(timed, 0)
    except RarekinError:
        return data, []
    return timed, [Choice("time", (name,), {})]


def held_out_scores(
    estimator: BaseEstimator, data: LabeledFile, weights: Floats | None, seed: int, gap: float | None
) -> tuple[HeldOut, Integers]:
    """Out-of-fold probabilities, or a regressor's values, and the samples that they are of."""
    splits = _splits(data, seed, gap or 0)
    rows = np.concatenate([test for _, test in splits])
    basis: Basis = "time" if data.roles.time else "groups" if data.roles.group else "rows"
    units = None if data.groups is None else np.unique(data.groups[rows], return_inverse=True)[1]
    predicted = _predict_held_out(estimator, data, weights, splits)
    return HeldOut(
        proba=predicted,
        codes=data.codes[rows],
        weights=as_repeats(weights, data.n_rows)[rows],
        basis=basis,
        units=units,
    ), rows


def _splits(data: LabeledFile, seed: int, gap: float = 0) -> list[tuple[Integers, Integers]]:
    """Training and test indices. If the samples allow none, the error is a clause that says why."""
    classes, groups, samples = data.classes, data.groups, np.arange(data.n_rows)
    if classes is not None and np.sort(classes.counts)[-2] < MIN_CLASS_SIZE:
        raise RarekinError(too_few(data))
    if (times := data.times) is not None:
        # With no classes, any cut that leaves a few samples on each side will do.
        rare = samples % 2 == 0 if classes is None else classes.codes == classes.counts.argmin()
        earlier, latest = time_split(parse_times(times, data.n_rows), rare, np.ones(data.n_rows), groups, gap)
        return [(samples[earlier], samples[latest])]
    if classes is not None:
        n_folds, (test_fold,), _ = make_folds(data.y, groups, N_FOLDS, 1, seed)
    else:
        distinct, units = np.unique(samples if groups is None else groups, return_inverse=True)
        if (n_folds := min(N_FOLDS, len(distinct))) < 2:
            raise RarekinError("there is no second row or group to test on.")
        test_fold = np.random.default_rng(seed).permutation(len(distinct))[units] % n_folds
    used = n_folds if data.n_rows <= ALL_FOLDS_UP_TO else 1
    return [(samples[test_fold != fold], samples[test_fold == fold]) for fold in range(used)]


def _predict_held_out(
    estimator: BaseEstimator,
    data: LabeledFile,
    weights: Floats | None,
    splits: list[tuple[Integers, Integers]],
) -> Floats:
    """For the test samples of each split in turn: each class's probability, or each target's value."""
    parts = []
    # The notes are dropped, since they would be about a fold and not about the user's table.
    with progress.task("Estimating the quality", len(splits)) as advance, notes.collected():
        for train_rows, test_rows in splits:
            own = None if weights is None else weights[train_rows]
            fold = EstimatorAdapter(fitted(clone(estimator), data.take(train_rows), own))
            if data.classes is None:
                parts.append(fold.predict_values(data.X[test_rows]))
            else:  # A class that is absent from the earlier samples gets 0.
                parts.append(np.zeros((len(test_rows), len(data.classes.labels))))
                seen = np.searchsorted(data.classes.labels, fold.labels)
                parts[-1][:, seen] = fold.predict_proba(data.X[test_rows]).clip(0, 1)
            advance(1)
    return np.vstack(parts)


def too_few(data: LabeledFile) -> str:
    group = data.roles.group
    what = "different rare rows" if group is None else f"groups of {group!r} with rare rows"
    return f"there are too few {what} to hold any out."
