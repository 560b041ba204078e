"""One method on one fold: the piece of work that joblib hands to a process or a cluster's worker."""

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from joblib import parallel_config
from numpy.typing import NDArray
from sklearn.utils.validation import has_fit_parameter

from rarekin import notes, progress
from rarekin.errors import RarekinError
from rarekin.estimators.rivals.rows import take_rows
from rarekin.evaluation.catalogue import METHODS, build_method
from rarekin.evaluation.contenders import Contender
from rarekin.evaluation.data_sets import DataSet
from rarekin.evaluation.scores import Scores, score_predictions
from rarekin.tables.encoder import TableEncoder


class Trial(NamedTuple):
    data: DataSet
    contender: Contender
    repeat: int
    fold: int
    places: NDArray[np.int64]  # The fold in which each row is tested.
    seed: int
    spelling: notes.Spelling


class Outcome(NamedTuple):
    scores: Scores | None
    seconds: tuple[float, float] = (0.0, 0.0)  # To fit, and to predict.
    notes: tuple[str, ...] = ()
    error: str | None = None


def attempt(number: int, trial: Trial) -> tuple[int, Outcome]:
    """Run a trial. Its warnings and its error come back as text, since it may be in another process."""
    # On a cluster, a named forest would otherwise send each of its trees out as a task of its own.
    nesting = parallel_config("threading") if isinstance(trial.contender.method, str) else nullcontext()
    with notes.spelled_by(trial.spelling), _remarks() as remarks, nesting:
        try:
            outcome = _fit_and_score(trial)
        except RarekinError as error:
            outcome = Outcome(None, error=_one_line(error))
        except Exception as error:  # Whatever one method raises must not cost the others their results.
            outcome = Outcome(None, error=f"{type(error).__name__}: {_one_line(error)}")
    return number, outcome._replace(notes=tuple(dict.fromkeys(map(_one_line, remarks))))


@contextmanager
def _remarks() -> Iterator[list[str]]:
    """The notes given in this block, and the warnings of other libraries' classifiers.

    Recording warnings is not thread-safe, so on other threads than the main one they are shown as usual.
    """
    with notes.collected() as remarks:
        if threading.current_thread() is not threading.main_thread():
            yield remarks
            return
        with warnings.catch_warnings(record=True, action="ignore", category=FutureWarning) as caught:
            yield remarks
        remarks += [str(warning.message) for warning in caught]


def _fit_and_score(trial: Trial) -> Outcome:
    data, contender = trial.data, trial.contender
    learned, tested = np.flatnonzero(trial.places != trial.fold), np.flatnonzero(trial.places == trial.fold)
    X = data.X if contender.may_name_columns else _array_if_numeric(data.X)
    train, test = take_rows(X, learned), take_rows(X, tested)
    model = contender.build(data.positive, trial.seed)
    load_code(contender)
    # A method that holds rows out for itself must keep groups together as well.
    grouped = data.groups is not None and has_fit_parameter(model, "groups")
    extras = {"groups": take_rows(data.groups, learned)} if grouped else {}

    start = time.perf_counter()
    if contender.needs_encoding:
        encoder = TableEncoder().fit(train)
        train, test = encoder.transform(train), encoder.transform(test)
    model.fit(train, data.y[learned], **extras)
    fitted = time.perf_counter()
    classes = np.asarray(getattr(model, "classes_", np.unique(data.y[learned])))
    by_class = _class_scores(model, test, classes)
    if hasattr(model, "decide"):
        predicted = model.decide(by_class)
    else:
        predicted = classes[by_class.argmax(axis=1)] if contender.picks_the_likeliest else model.predict(test)
    end = time.perf_counter()

    if np.isnan(by_class).any():
        raise RarekinError("It gave scores that are not numbers (NaN).")
    scores = score_predictions(data.y[tested], np.ravel(predicted), by_class, classes, data.positive)
    return Outcome(scores, (fitted - start, end - fitted))


def _array_if_numeric(X: Any) -> Any:
    """Every step that meets a frame converts it anew, which on a small table takes longer than the fit."""
    if isinstance(X, pl.DataFrame) and all(dtype.is_float() or dtype.is_integer() for dtype in X.dtypes):
        array = X.cast(pl.Float64).to_numpy(order="c")
        if not np.isinf(array).any():  # The refusal should name the column.
            return array
    return X


def load_code(contender: Contender) -> None:
    """Run a method of ours on a few rows, so that no fold is timed while code loads or compiles."""
    if isinstance(contender.method, str) and not METHODS[contender.method].yardstick:
        _rehearse(contender.method)


@cache
def _rehearse(method: str) -> None:
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[:30] = X[:30].round()  # Ties and copies have code of their own.
    with progress.watched_by(None):
        build_method(method).fit(X, X.sum(axis=1) > 1).predict_proba(X)


def _class_scores(model: Any, X: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    """A column for each class, in which higher means likelier."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(X), dtype=np.float64)
    if hasattr(model, "decision_function"):
        margins = np.asarray(model.decision_function(X), dtype=np.float64)
        return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    return np.asarray(np.ravel(model.predict(X))[:, None] == classes, dtype=np.float64)


def _one_line(message: object) -> str:
    text = " ".join(str(message).split())
    return text if len(text) <= 300 else text[:297] + "..."
