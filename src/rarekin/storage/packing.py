"""Turns a fitted model into JSON values and a list of arrays. `unpacking` is the way back.

What JSON has no word for becomes an object with a key that starts with `$`.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from rarekin.errors import RarekinError
from rarekin.storage.archive import ARRAY_KINDS, array_name
from rarekin.storage.estimators import name_of


class Packer:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []

    def estimator(self, estimator: Any, fitted: bool = True) -> dict[str, Any]:
        if isinstance(estimator, Pipeline):
            return self._pipeline(estimator, fitted)
        name = name_of(estimator)
        parameters = {
            key: self.value(value, f"{name}'s {key}", fitted=False)
            for key, value in estimator.get_params(deep=False).items()
        }
        packed = {"$estimator": name, "parameters": parameters}
        return packed | self._fitted_parts(estimator, name) if fitted else packed

    def value(self, value: Any, where: str, fitted: bool = True) -> Any:
        """An estimator that is a parameter only describes what to fit, so `fitted` is False below there."""
        match value:
            case np.bool_() | np.integer() | np.floating() | np.str_():
                return self.value(value.item(), where)
            case float() if not math.isfinite(value):
                return {"$float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self._array(value, where)
            case list() | range():
                return [self.value(item, where, fitted) for item in value]
            case tuple():
                return {"$tuple": self.value(list(value), where, fitted)}
            case Mapping() if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: self.value(item, where, fitted) for key, item in value.items()}
            case Mapping():
                return {"$pairs": self.value([list(pair) for pair in value.items()], where, fitted)}
            case np.random.RandomState() | np.random.Generator():
                return None  # Its state is NumPy's own business, and it has done its work.
            case _ if hasattr(value, "get_params"):
                return self.estimator(value, fitted)
            case _ if hasattr(value, "__array__") and not isinstance(value, np.generic):
                return self._array(np.asarray(value), where)
        found = "function" if callable(value) else type(value).__name__
        raise RarekinError(
            f"{where} is a {found}, and a model file holds only names, numbers and arrays. "
            "Choose one of the built-in options instead"
        )

    def _array(self, array: NDArray[Any], where: str) -> dict[str, Any]:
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
