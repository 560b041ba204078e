"""Builds a model from a manifest and its arrays, refusing whatever `packing` would not have written."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from rarekin import limits
from rarekin.errors import RarekinError
from rarekin.state import SavedState
from rarekin.storage.archive import ArchiveReader
from rarekin.storage.estimators import class_named


class Unpacker:
    def __init__(self, archive: ArchiveReader) -> None:
        self._archive = archive
        self._text_bytes = 0

    def estimator(self, packed: Any, fitted: bool = True) -> Any:
        match packed:
            case {"$pipeline": [_, *_] as steps}:
                return self._pipeline(steps, fitted)
            case {"$estimator": str(name), "parameters": dict(parameters)}:
                estimator = class_named(name)(**self.value(parameters, fitted=False))
                if fitted:
                    self._restore(estimator, packed)
                return estimator
        raise RarekinError("its manifest doesn't describe an estimator")

    def value(self, packed: Any, fitted: bool = True) -> Any:
        match packed:
            case list():
                return [self.value(item, fitted) for item in packed]
            case {"$array": str(name)}:
                return self._archive.array(name)
            case {"$text": list(items)} if all(isinstance(item, str) for item in items):
                return self._text(items)
            case {"$objects": list(items)}:
                return np.fromiter(self.value(items), dtype=object, count=len(items))
            case {"$float": "inf" | "-inf" | "nan" as word}:
                return float(word)
            case {"$tuple": list(items)}:
                return tuple(self.value(items, fitted))
            case {"$pairs": list(pairs)}:
                return dict(self.value(pairs, fitted))
            case {"$estimator": _} | {"$pipeline": _}:
                return self.estimator(packed, fitted)
            case dict() if any(key.startswith("$") for key in packed):
                raise RarekinError("its manifest holds a value of an unknown kind")
            case dict():
                return {key: self.value(item, fitted) for key, item in packed.items()}
        return packed

    def _text(self, items: list[str]) -> NDArray[np.str_]:
        # NumPy pads every text to the longest, so a short manifest could ask for a vast array.
        self._text_bytes += 4 * len(items) * max(map(len, items), default=0)
        if self._text_bytes > limits.MANIFEST_BYTES:
            raise RarekinError("its labels take more room than a model's may")
        return np.array(items, dtype=np.str_)

    def _pipeline(self, packed_steps: list[Any], fitted: bool) -> Any:
        from sklearn.pipeline import Pipeline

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
