"""Applies a fitted estimator to each partition of a Dask array or frame."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from rarekin.cluster.base import ShardedEstimator
from rarekin.cluster.client import LazyHandle, broadcast, checked_client
from rarekin.cluster.partitions import partitions_of, require_table, whole_rows
from rarekin.core import notes
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError, RarekinWarning
from rarekin.core.formatting import did_you_mean
from rarekin.tables.write import unique_name
from rarekin.workflow.tasks import PREDICTION

# Those that give one result for each row, whatever rows come with it.
_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "transform",
    "kneighbors",
)


def predict(
    estimator: BaseEstimator,
    X: da.Array | dd.DataFrame,
    method: str = "predict",
    *,
    keep: Sequence[Hashable] = (),
) -> da.Array | tuple[da.Array, ...] | dd.DataFrame:
    """Apply a fitted estimator to every partition of a Dask array or frame, lazily.

    The estimator goes to each worker once, not with each partition. Only the first row is computed here, to
    learn the form of the answers. Notes that arise on a worker become warnings in the client.

    Parameters
    ----------
    estimator : fitted estimator or Pipeline
        One of rarekin's, or any other with scikit-learn's interface.
    X : Dask array or Dask DataFrame
        The queries. If the estimator knows its columns' names, a frame may have more, in any order.
    method : str, default="predict"
        Or "predict_proba", "predict_log_proba", "decision_function", "score_samples", "transform" or
        "kneighbors".
    keep : sequence of column names, default=()
        Columns of a frame, such as an id, to put before the answers.

    Returns
    -------
    Dask array, tuple of Dask arrays, or Dask DataFrame
        With the partitions of `X`. An array gives what the method gives. A frame gives a frame with its index
        and the columns `prediction`; `p_<label>`; `distance_1`, ..., `row_1`, ...; or the method's name.

    See Also
    --------
    ShardedKNeighborsClassifier : For training rows that don't fit in memory.

    Examples
    --------
    >>> from rarekin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1).fit([[0], [9]], ["ok", "fault"])
    >>> predict(model, da.from_array(np.array([[1], [8], [2]]), chunks=2)).compute().tolist()
    ['ok', 'fault', 'ok']
    """
    _check_call(estimator, X, method)
    kept: list[Hashable] = [keep] if isinstance(keep, str) else list(keep)
    if isinstance(X, da.Array):
        if kept:
            raise RarekinError("keep names columns of a frame, and X is an array.")
        return _of_array(estimator, whole_rows(X), method)
    return _of_frame(estimator, X, method, kept)


@dataclass(frozen=True)
class _Call:
    method: str
    empty: Sequence[Array]

    @property
    def __name__(self) -> str:
        """Dask names the tasks after it."""
        return self.method

    def __call__(self, rows: Any, model: LazyHandle[Any]) -> Sequence[Array]:
        with notes.sent_to(partial(distributed.warn, category=RarekinWarning)):
            return _arrays(getattr(model.get(), self.method)(rows)) if len(rows) else self.empty


def _of_array(estimator: Any, X: Any, method: str) -> Any:
    model, call = broadcast(checked_client(), estimator), _probe(estimator, X, method)
    answers = X.map_blocks(call, model, drop_axis=1, meta=np.empty(0, object))
    arrays = tuple(
        answers.map_blocks(
            itemgetter(index),
            chunks=(X.chunks[0], *empty.shape[1:]),
            new_axis=[1][: empty.ndim - 1],
            meta=empty,
        )
        for index, empty in enumerate(call.empty)
    )
    return arrays if arrays[1:] else arrays[0]


def _of_frame(estimator: Any, X: Any, method: str, keep: list[Hashable]) -> Any:
    features = list(getattr(estimator, "feature_names_in_", X.columns))
    for name in [*features, *keep]:
        if name not in X.columns:
            raise RarekinError(f"X has no column {name!r}." + did_you_mean(str(name), map(str, X.columns)))
    model, call = broadcast(checked_client(), estimator), _probe(estimator, X[features], method)
    predict_partition = partial(_predict_partition, call, features, keep, _column_names(estimator, call))
    X = X[list(dict.fromkeys([*keep, *features]))]
    return X.map_partitions(predict_partition, model, meta=predict_partition(dd.utils.make_meta(X), None))


def _predict_partition(
    call: _Call, features: list[Hashable], keep: list[Hashable], names: list[str], rows: Any, model: Any
) -> Any:
    arrays = call(rows[features], model)
    columns = [column for array in arrays for column in (array.T if array.ndim == 2 else [array])]
    kept = {unique_name(str(name), names): rows[name].array for name in keep}
    return pd.DataFrame(kept | dict(zip(names, columns, strict=True)), rows.index)


def _column_names(estimator: Any, call: _Call) -> list[str]:
    widths = [int(np.prod(empty.shape[1:])) for empty in call.empty]
    if call.method == "transform" and hasattr(estimator, "get_feature_names_out"):
        return list(estimator.get_feature_names_out())
    if call.method == "kneighbors":
        return [f"{name}_{rank + 1}" for name in ("distance", "row") for rank in range(widths[0])]
    if call.method.endswith("_proba") and len(widths) == 1 and hasattr(estimator, "classes_"):
        prefix = "p" if call.method == "predict_proba" else "log_p"
        return [f"{prefix}_{label}" for label in estimator.classes_]
    name = PREDICTION if call.method == "predict" else call.method
    return [name] if sum(widths) == 1 else [f"{name}_{index + 1}" for index in range(sum(widths))]


def _check_call(estimator: Any, X: Any, method: str) -> None:
    if isinstance(estimator, ShardedEstimator):
        raise RarekinError(f"A {type(estimator).__name__} takes Dask's queries itself. Call its own method.")
    offered = [name for name in _METHODS if hasattr(estimator, name)]
    if method not in offered:
        raise RarekinError(
            f"Can't apply {method!r} of a {type(estimator).__name__} to each partition."
            + did_you_mean(str(method), offered)
        )
    check_is_fitted(estimator)
    if not isinstance(X, da.Array | dd.DataFrame):
        raise RarekinError(
            f"X must be a Dask array or a Dask DataFrame, not a {type(X).__name__}. For rows in memory, call "
            f"the estimator's own {method}."
        )
    require_table(X)


def _probe(estimator: Any, X: Any, method: str) -> _Call:
    """Tries a real row, since an estimator may refuse a made-up one."""
    for partition in partitions_of(X):
        if len(row := dask.delayed(_first_row)(partition).compute()):
            return _Call(method, [array[:0] for array in _arrays(getattr(estimator, method)(row))])
    raise RarekinError("X has no rows.")


def _first_row(rows: Any) -> Any:
    return getattr(rows, "iloc", rows)[:1].copy()


def _arrays(answer: Any) -> list[Array]:
    parts = answer if isinstance(answer, tuple | list) else [answer]
    return [np.asarray(part.toarray() if hasattr(part, "toarray") else part) for part in parts]
