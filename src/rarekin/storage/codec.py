"""Turns models and data frames into JSON values and plain arrays, and back.

A value that JSON has no type for becomes an object with a key that starts with `$`.
"""

import datetime as dt
import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rarekin.core import limits
from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError
from rarekin.core.registry import ESTIMATORS, estimator_class
from rarekin.core.state import SavedState
from rarekin.storage.archive import ARRAY_KINDS, array_name

_MICROSECONDS_A_DAY = 86_400_000_000
_LAST_DAY = 90_000_000  # From 1970, either way. Beyond it, polars can't print a date.

# Each kind's type in a frame, its type in the file, and the largest size that a value may have.
_KINDS: dict[str, tuple[pl.DataType, type, float]] = {
    "boolean": (pl.Boolean(), np.bool_, np.inf),
    "integer": (pl.Int64(), np.int64, np.inf),
    "number": (pl.Float64(), np.float64, np.inf),
    "float32": (pl.Float32(), np.float32, np.inf),
    "date": (pl.Date(), np.int32, _LAST_DAY),
    "moment": (pl.Datetime("us"), np.int64, _LAST_DAY * _MICROSECONDS_A_DAY),
    "duration": (pl.Duration("us"), np.int64, _LAST_DAY * _MICROSECONDS_A_DAY),
    "time": (pl.Time(), np.int64, 1000 * _MICROSECONDS_A_DAY - 1),
}


class Packer:
    """Describes a model in JSON values, and collects its arrays."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def estimator(self, estimator: Any, fitted: bool = True) -> dict[str, Any]:
        if isinstance(estimator, Pipeline):
            return self._pipeline(estimator, fitted)
        name = type(estimator).__name__
        if name not in ESTIMATORS or estimator_class(name) is not type(estimator):
            raise RarekinError(
                f"{type(estimator).__module__}.{name} is not one of rarekin's estimators, and a model file "
                "holds no others. To scale or encode columns, use rarekin's TableEncoder"
            )
        parameters = {
            key: self.value(value, f"{name}'s {key}", fitted=False)
            for key, value in estimator.get_params(deep=False).items()
        }
        packed = {"$estimator": name, "parameters": parameters}
        return packed | self._fitted_parts(estimator, name) if fitted else packed

    def value(self, value: Any, where: str, fitted: bool = True) -> Any:
        """An estimator that is a parameter only describes what to fit, so `fitted` is False below there."""
        match value:
            case dt.timedelta() | np.timedelta64():
                return {"$microseconds": int(np.timedelta64(value) / np.timedelta64(1, "us"))}
            case np.bool_() | np.integer() | np.floating() | np.str_():
                return self.value(value.item(), where)
            case float() if not math.isfinite(value):
                return {"$float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self._array(value, where)
            case pl.DataFrame():
                return {"$frame": self.value({"n_rows": len(value), "columns": export_frame(value)}, where)}
            case list() | range():
                return [self.value(item, where, fitted) for item in value]
            case tuple():
                return {"$tuple": self.value(list(value), where, fitted)}
            case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.value(item, where, fitted) for key, item in value.items()}
            case Mapping():
                return {"$pairs": self.value([list(pair) for pair in value.items()], where, fitted)}
            case np.random.RandomState() | np.random.Generator():
                return None  # Its state depends on NumPy's version, and only `fit` uses it.
            case _ if hasattr(value, "get_params"):
                return self.estimator(value, fitted)
            case _ if hasattr(value, "__array__") and not isinstance(value, np.generic):
                return self._array(np.asarray(value), where)
        found = "function" if callable(value) else type(value).__name__
        raise RarekinError(
            f"{where} is a {found}, and a model file holds only names, numbers and arrays. "
            "Choose one of the built-in options instead"
        )

    def _array(self, array: Array, where: str) -> dict[str, Any]:
        if array.dtype.kind in ARRAY_KINDS and array.dtype.itemsize <= 8:
            self.arrays.append(array)
            return {"$array": array_name(len(self.arrays) - 1)}
        if array.dtype.kind in "UTO" and array.ndim == 1:
            return {"$text" if array.dtype.kind == "U" else "$objects": self.value(array.tolist(), where)}
        raise RarekinError(f"{where} is an array of {array.dtype}, which a model file can't hold")

    def _pipeline(self, pipeline: Pipeline, fitted: bool) -> dict[str, Any]:
        kept = [(name, step) for name, step in pipeline.steps if not _does_nothing_after_fit(step)]
        if not kept:
            raise RarekinError("the pipeline has no step that acts on new rows")
        return {"$pipeline": [[name, self.estimator(step, fitted)] for name, step in kept]}

    def _fitted_parts(self, estimator: Any, name: str) -> dict[str, Any]:
        try:
            check_is_fitted(estimator)
        except NotFittedError:
            raise RarekinError(f"the {name} is not fitted. Call its fit method first") from None
        own = vars(estimator)
        parts = {
            "classes": own.get("classes_"),
            "n_columns": own.get("n_features_in_"),
            "columns": own["feature_names_in_"].tolist() if "feature_names_in_" in own else None,
            # What `set_output` chose. scikit-learn has no call that reads it back.
            "output": own.get("_sklearn_output_config", {}).get("transform"),
            "state": estimator._export_state(),
        }
        return {
            key: self.value(part, f"part of {name}'s {key}")
            for key, part in parts.items()
            if part is not None
        }


def _does_nothing_after_fit(step: Any) -> bool:
    return step is None or step == "passthrough" or hasattr(step, "fit_resample")


class Unpacker:
    """Builds a model from a manifest that holds its arrays, refusing what `Packer` would not have written."""

    def __init__(self) -> None:
        self._text_bytes = 0

    def estimator(self, packed: Any, fitted: bool = True) -> Any:
        match packed:
            case {"$pipeline": [_, *_] as steps}:
                return self._pipeline(steps, fitted)
            case {"$estimator": str(name), "parameters": dict(parameters)}:
                if name not in ESTIMATORS:
                    raise RarekinError(f"it names an estimator, {name!r}, that this version doesn't have")
                estimator = estimator_class(name)(**self.value(parameters, fitted=False))
                if fitted:
                    self._restore(estimator, packed)
                return estimator
        raise RarekinError("its manifest doesn't describe an estimator")

    def value(self, packed: Any, fitted: bool = True) -> Any:
        match packed:
            case list():
                return [self.value(item, fitted) for item in packed]
            case {"$text": list(items)} if all(isinstance(item, str) for item in items):
                return self._text(items)
            case {"$objects": list(items)}:
                return np.fromiter(self.value(items), dtype=object, count=len(items))
            case {"$float": "inf" | "-inf" | "nan" as name}:
                return float(name)
            case {"$microseconds": int(count)}:
                return dt.timedelta(microseconds=count)
            case {"$tuple": list(items)}:
                return tuple(self.value(items, fitted))
            case {"$pairs": list(pairs)}:
                return dict(self.value(pairs, fitted))
            case {"$frame": dict(saved)}:
                state = SavedState(self.value(saved))
                return import_frame(state, "columns", state.integer("n_rows"))
            case {"$estimator": _} | {"$pipeline": _}:
                return self.estimator(packed, fitted)
            case dict() if any(key.startswith("$") for key in packed):
                raise RarekinError("its manifest holds a value of an unknown kind")
            case dict():
                return {key: self.value(item, fitted) for key, item in packed.items()}
        return packed

    def _text(self, items: list[str]) -> Array:
        # NumPy pads every text to the longest, so a short manifest could ask for a vast array.
        self._text_bytes += 4 * len(items) * max(map(len, items), default=0)
        if self._text_bytes > limits.MANIFEST_BYTES:
            raise RarekinError("its labels take more room than a model's may")
        return np.array(items, dtype=np.str_)

    def _pipeline(self, packed_steps: list[Any], fitted: bool) -> Any:
        steps = [(str(name), self.estimator(step, fitted)) for name, step in packed_steps]
        for (name, step), (_, following) in pairwise(steps if fitted else []):
            if len(step.get_feature_names_out()) != following.n_features_in_:
                raise RarekinError(f"its step {name!r} doesn't give the columns that the next one takes")
        return Pipeline(steps)

    def _restore(self, estimator: Any, packed: dict[str, Any]) -> None:
        saved = SavedState(packed)
        estimator.n_features_in_ = saved.integer("n_columns", low=1)
        if saved.has("columns"):
            columns = saved.values("columns", str)
            saved.require(len(columns) == estimator.n_features_in_, "columns", "are too many or too few")
            estimator.feature_names_in_ = np.array(columns, dtype=object)
        if is_classifier(estimator):
            estimator.classes_ = self.value(packed.get("classes"))
            outputs = estimator.classes_ if isinstance(estimator.classes_, list) else [estimator.classes_]
            saved.require(outputs and all(map(_are_classes, outputs)), "classes", "are no sorted labels")
        if saved.has("output"):
            saved.require(packed["output"] in ("default", "pandas", "polars"), "output", "is unknown")
            estimator.set_output(transform=packed["output"])
        estimator._import_state(SavedState(self.value(saved.value("state", dict))))


def _are_classes(labels: Any) -> bool:
    return (
        isinstance(labels, np.ndarray)
        and labels.ndim == 1
        and len(labels) > 0
        and (labels.dtype != object or all(isinstance(label, str | int | float) for label in labels))
        and bool((labels[:-1] < labels[1:]).all())
    )


def export_frame(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Plain values and arrays, so that a model file depends on no library's own format."""
    return [{"name": column.name} | _export_column(column) for column in frame.iter_columns()]


def import_frame(state: SavedState, name: str, n_rows: int) -> pl.DataFrame:
    return pl.DataFrame([_import_column(SavedState(column), n_rows) for column in state.values(name, dict)])


def _export_column(column: pl.Series) -> dict[str, Any]:
    if isinstance(column.dtype, pl.Datetime | pl.Duration):
        column = column.cast(type(column.dtype)("us"))
    elif column.dtype.is_numeric() and column.dtype != pl.Float32:
        whole = column.cast(pl.Int64, strict=False)
        fits = column.dtype.is_integer() and whole.null_count() == column.null_count()
        column = whole if fits else column.cast(pl.Float64)
    missing = {"gaps": column.is_null().to_numpy()} if column.has_nulls() else {}
    for kind, (in_frame, in_file, _) in _KINDS.items():
        if column.dtype == in_frame:
            values = column.to_physical().fill_null(strategy="zero").to_numpy()
            return {"kind": kind, "values": values.astype(in_file, copy=False), **missing}
    text = column.cast(pl.String).fill_null("")
    strings = text.unique().sort()
    return {
        "kind": "text",
        "values": strings.search_sorted(text).to_numpy().astype(np.int64),
        # Kept apart, so that a search of the file can't find a forgotten id in the seam between two others.
        "utf8": np.frombuffer("\0".join(strings).encode(), np.uint8),
        "ends": (strings.str.len_bytes().cast(pl.Int64) + 1).cum_sum().to_numpy() - 1,
        **missing,
    }


def _import_column(state: SavedState, n_rows: int) -> pl.Series:
    kind = state.value("kind", str)
    if kind == "text":
        utf8 = state.array("utf8", ("bytes",), np.uint8).tobytes()
        ends = state.array("ends", ("strings",), np.int64, low=0, high=len(utf8))
        state.require((np.diff(ends) >= 0).all(), "ends", "is out of order")
        strings = [utf8[start + 1 : end].decode() for start, end in pairwise([-1, *ends.tolist()])]
        column = pl.Series(strings, dtype=pl.String).gather(state.indices("values", (n_rows,), len(strings)))
    else:
        state.require(kind in _KINDS, "kind", "is unknown")
        in_frame, in_file, largest = _KINDS[kind]
        values = state.array("values", (n_rows,), in_file, low=-largest, high=largest, finite=False)
        column = pl.Series(values).cast(in_frame)
    if state.has("gaps"):
        column = column.set(pl.Series(state.array("gaps", (n_rows,), np.bool_)), None)
    return column.alias(state.value("name", str))
