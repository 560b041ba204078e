"""Runs trials, each one method on one fold, through joblib: in processes, or on a cluster's workers."""

import math
import threading
import time
import warnings
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from joblib import Parallel, delayed, parallel_config
from joblib.parallel import BACKENDS, get_active_backend
from sklearn.utils.validation import has_fit_parameter

from rarekin.core import notes, progress
from rarekin.core.arrays import Array, Floats, Integers
from rarekin.core.errors import RarekinError
from rarekin.core.imports import import_for_good
from rarekin.engine.threads import thread_count
from rarekin.estimators.methods import METHODS, MethodSpec, build_method
from rarekin.scoring.metrics import Scores, score_predictions
from rarekin.tables.encoder import TableEncoder
from rarekin.tables.inputs import take_rows
from rarekin.tables.labeled import LabeledTable

_OVERHEAD_IN_CELLS = 10_000  # What any fit costs, however small its table. It steadies the progress bar.


class Trial(NamedTuple):
    data: LabeledTable
    spec: MethodSpec
    repeat: int
    fold: int
    test_fold: Integers  # The fold in which each sample is tested.
    seed: int


class TrialResult(NamedTuple):
    scores: Scores | None
    seconds: tuple[float, float] = (0.0, 0.0)  # To fit, and to predict.
    notes: tuple[str, ...] = ()
    error: str | None = None


def process_count(n_jobs: int | None) -> int:
    """None is what `joblib.parallel_config` says, else one for each CPU."""
    return thread_count(get_active_backend()[1] if n_jobs is None else n_jobs)


def run_trials(trials: Mapping[int, Trial], n_jobs: int) -> Generator[tuple[int, TrialResult], None, None]:
    """Each trial's number and result, as they finish."""
    options: dict[str, Any] = {}
    if isinstance(get_active_backend()[0], BACKENDS["loky"]):
        options |= {"initializer": import_for_good, "initargs": (__name__,)}
        # Compiled here, the code is announced and made once, and the workers find it in the cache.
        for trial in trials.values():
            _warm_up(trial.spec)
    pool = Parallel(min(n_jobs, len(trials)) or 1, return_as="generator_unordered", batch_size=1, **options)
    cells = {number: math.prod(trial.data.X.shape) + _OVERHEAD_IN_CELLS for number, trial in trials.items()}
    # The largest tables go first, so that no process is left alone with one at the end.
    order, spelling = sorted(trials, key=lambda number: -cells[number]), notes.spelling()
    with progress.task("Comparing", sum(cells.values())) as advance:
        results = pool(delayed(run_trial)(number, trials[number], spelling) for number in order)
        try:
            for number, result in results:
                yield number, result
                advance(cells[number])
        except BrokenExecutor as error:
            raise RarekinError(
                "A worker process died, most likely for lack of memory. Try one job at a time "
                f"({notes.option('n_jobs', 1)})."
            ) from error
        finally:
            with warnings.catch_warnings(action="ignore"):  # After Ctrl-C, joblib warns of unused results.
                results.close()


def run_trial(number: int, trial: Trial, spelling: notes.Spelling) -> tuple[int, TrialResult]:
    """Its notes and its error come back as text, since it may be in another process."""
    # On a cluster, a named forest would otherwise send each of its trees out as a task of its own.
    nesting = parallel_config("threading") if isinstance(trial.spec.method, str) else nullcontext()
    with notes.spelled_by(spelling), _capture_warnings() as remarks, nesting:
        try:
            result = _fit_and_score(trial)
        except RarekinError as error:
            result = TrialResult(None, error=_one_line(error))
        except Exception as error:  # Whatever one method raises must not cost the others their results.
            result = TrialResult(None, error=f"{type(error).__name__}: {_one_line(error)}")
    return number, result._replace(notes=tuple(dict.fromkeys(map(_one_line, remarks))))


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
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


def _fit_and_score(trial: Trial) -> TrialResult:
    data, spec = trial.data, trial.spec
    train_rows = np.flatnonzero(trial.test_fold != trial.fold)
    test_rows = np.flatnonzero(trial.test_fold == trial.fold)
    X = data.X if spec.may_name_columns else _array_if_numeric(data.X)
    train, test = take_rows(X, train_rows), take_rows(X, test_rows)
    model = spec.build(data.positive, trial.seed)
    _warm_up(spec)
    # A method that holds samples out for itself must keep groups together as well.
    grouped = data.groups is not None and has_fit_parameter(model, "groups")
    extras = {"groups": take_rows(data.groups, train_rows)} if grouped else {}

    start = time.perf_counter()
    if spec.needs_encoding:
        encoder = TableEncoder().fit(train)
        train, test = encoder.transform(train), encoder.transform(test)
    model.fit(train, data.y[train_rows], **extras)
    fitted = time.perf_counter()
    classes = np.asarray(getattr(model, "classes_", np.unique(data.y[train_rows])))
    by_class = _class_scores(model, test, classes)
    if hasattr(model, "decide"):
        predicted = model.decide(by_class)
    else:
        predicted = classes[by_class.argmax(axis=1)] if spec.predicts_argmax else model.predict(test)
    end = time.perf_counter()

    if np.isnan(by_class).any():
        raise RarekinError("It gave scores that are not numbers (NaN).")
    scores = score_predictions(data.y[test_rows], np.ravel(predicted), by_class, classes, data.positive)
    return TrialResult(scores, (fitted - start, end - fitted))


def _array_if_numeric(X: Any) -> Any:
    """Every step that meets a frame converts it anew, which on a small table takes longer than the fit."""
    if isinstance(X, pl.DataFrame) and all(dtype.is_float() or dtype.is_integer() for dtype in X.dtypes):
        array = X.cast(pl.Float64).to_numpy(order="c")
        if not np.isinf(array).any():  # The refusal should name the column.
            return array
    return X


def _warm_up(spec: MethodSpec) -> None:
    """Run a method of ours on a few rows, so that no fold is timed while code loads or compiles."""
    if isinstance(spec.method, str) and not METHODS[spec.method].external_baseline:
        _fit_once(spec.method)


@cache
def _fit_once(method: str) -> None:
    X = np.random.default_rng(0).normal(size=(60, 3))
    X[:30] = X[:30].round()  # Ties and duplicates have code of their own.
    with progress.watched_by(None):
        build_method(method).fit(X, X.sum(axis=1) > 1).predict_proba(X)


def _class_scores(model: Any, X: Any, classes: Array) -> Floats:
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
