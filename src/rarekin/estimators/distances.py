"""Reads scikit-learn's `metric`, `p` and `metric_params`, and measures what the engine can't."""

import math
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarekin.engine import metrics
from rarekin.errors import RarekinError, did_you_mean

_IN_THE_ENGINE = {
    **dict.fromkeys(["euclidean", "l2"], metrics.EUCLIDEAN),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], metrics.MANHATTAN),
    **dict.fromkeys(["chebyshev", "infinity"], metrics.CHEBYSHEV),
    "cosine": metrics.COSINE,
}
_BY_POWER = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# Without these, SciPy would estimate them afresh from each batch of queries.
_NEEDS = {"seuclidean": ["V"], "mahalanobis": ["VI", "V"]}


class Distance(NamedTuple):
    """A name that scikit-learn knows, a function of two rows or a `DistanceMetric`; and its arguments."""

    metric: Any
    arguments: dict[str, Any]

    @property
    def in_the_engine(self) -> metrics.Metric | None:
        if self.metric == "minkowski" and self.arguments["w"] is None and self.arguments["p"] >= 1:
            return metrics.minkowski(self.arguments["p"])
        return _IN_THE_ENGINE.get(self.metric) if isinstance(self.metric, str) else None

    def between(self, queries: Any, rows: Any) -> NDArray[np.float64]:
        from sklearn.metrics import DistanceMetric, pairwise_distances

        metric, arguments = self
        if metric == "pyfunc":
            arguments = dict(arguments)
            metric = arguments.pop("func")
        elif metric in ("minkowski", "chebyshev", "infinity") and sparse.issparse(rows):
            metric = DistanceMetric.get_metric(metric, **arguments)
        elif metric == "mahalanobis" and "V" in arguments:
            arguments = {"VI": np.linalg.inv(arguments["V"])}
        queries, rows = _narrowed(queries), _narrowed(rows)
        if hasattr(metric, "pairwise"):
            return np.asarray(metric.pairwise(queries, rows), np.float64)
        # scikit-learn zeroes the diagonal of a table against itself, so results would depend on the batch.
        queries = queries.copy() if queries is rows else queries
        return np.asarray(pairwise_distances(queries, rows, metric=metric, **arguments), np.float64)


def _narrowed(rows: Any) -> Any:
    """scikit-learn's compiled distances take only 32-bit indices."""
    if not sparse.issparse(rows) or rows.indices.dtype == np.int32:
        return rows
    return sparse.csr_matrix((rows.data, rows.indices, rows.indptr), shape=rows.shape)


def read_distance(metric: Any, p: Any, metric_params: Any) -> Distance:
    if not isinstance(metric_params, dict | None):
        raise RarekinError(f"metric_params must be a dictionary or None; got {metric_params!r}.")
    arguments = dict(metric_params or {})
    if "p" in arguments and p is not None:
        message = "Parameter p is found in metric_params, so the estimator's own p is ignored."
        warnings.warn(message, SyntaxWarning, stacklevel=4)
    if metric in ("minkowski", "p"):
        p, w = arguments.pop("p", 2 if p is None else p), arguments.pop("w", None)
        if not isinstance(p, Real) or not float(p) > 0:
            raise RarekinError(f"p must be a number above 0; got {p!r}.")
        if w is None and p in _BY_POWER:
            return Distance(_BY_POWER[float(p)], arguments)
        return Distance("minkowski", {**arguments, "p": p, "w": w})
    if not isinstance(metric, str):
        if not (callable(metric) or hasattr(metric, "pairwise")):
            raise RarekinError(f"metric must be a name or a function of two rows; got {metric!r}.")
    elif metric not in _IN_THE_ENGINE:
        _require_known(metric, arguments)
    return Distance(metric, arguments)


def _require_known(metric: str, arguments: dict[str, Any]) -> None:
    from sklearn.neighbors import VALID_METRICS

    known = sorted({name for names in VALID_METRICS.values() for name in names})
    if metric not in known:
        raise RarekinError(f"Metric {metric!r} not valid." + did_you_mean(metric, known))
    if metric in _NEEDS and not arguments.keys() & _NEEDS[metric]:
        raise RarekinError(f"The metric {metric!r} needs {_NEEDS[metric][0]!r} in metric_params.")
