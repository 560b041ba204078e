"""The fitted state that an estimator hands to a model file, and the checks it gets on the way back.

An estimator that can be saved has two methods. `_export_state()` returns a flat dictionary of JSON values,
NumPy arrays of numbers, other such estimators, and lists of those. `_import_state(state)` is called on an
unfitted estimator that has the saved parameters, and reads every value through `SavedState`, so that nothing
unchecked reaches compiled code. The model file itself carries the parameters, `classes_`, `n_features_in_`
and `feature_names_in_`, and sets them before `_import_state` runs.
"""

import math
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from rarekin.core.arrays import Array
from rarekin.core.errors import RarekinError

T = TypeVar("T")

Shape = tuple[int | str, ...]


class SavedState:
    """One estimator's saved values. A name in a shape stands for one size wherever it appears."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._sizes: dict[str, int] = {}

    def has(self, name: str) -> bool:
        return self._values.get(name) is not None

    def refuse(self, name: str, problem: str) -> NoReturn:
        raise RarekinError(f"its {name!r} {problem}")

    def require(self, holds: object, name: str, problem: str) -> None:
        if not holds:
            self.refuse(name, problem)

    def value(self, name: str, kind: type[T]) -> T:
        """A JSON value or a nested estimator."""
        value = self._values.get(name)
        if not isinstance(value, kind):
            self.refuse(name, f"is missing or is no {kind.__name__}")
        return value

    def optional(self, name: str, kind: type[T]) -> T | None:
        return self.value(name, kind) if self.has(name) else None

    def values(self, name: str, kind: type[T]) -> list[T]:
        items = self.value(name, list)
        self.require(all(isinstance(item, kind) for item in items), name, f"is no list of {kind.__name__}")
        return items

    def integer(self, name: str, low: int = 0, high: float = math.inf) -> int:
        value = self.value(name, int)
        self.require(low <= value <= high, name, "is out of range")
        return value

    def number(self, name: str, low: float = -math.inf, high: float = math.inf) -> float:
        value = self.value(name, float)
        self.require(math.isfinite(value) and low <= value <= high, name, "is out of range")
        return value

    def array(
        self,
        name: str,
        shape: Shape,
        dtype: DTypeLike = np.float64,
        *,
        low: float = -math.inf,
        high: float = math.inf,
        finite: bool = True,
    ) -> Array:
        """An array of exactly this type and shape, with every entry from `low` to `high`."""
        array: Array = self.value(name, np.ndarray)
        self.require(array.dtype == dtype, name, f"holds {array.dtype}, not {np.dtype(dtype)}")
        self.require(array.ndim == len(shape), name, f"has {array.ndim} dimensions, not {len(shape)}")
        for found, size in zip(array.shape, shape, strict=True):
            expected = self._sizes.setdefault(size, found) if isinstance(size, str) else size
            self.require(found == expected, name, "disagrees in size with the rest of the model")
        self.require(not finite or np.isfinite(array).all(), name, "holds values that are not finite")
        self.require(not ((array < low) | (array > high)).any(), name, "holds values out of range")
        return np.ascontiguousarray(array)

    def indices(self, name: str, shape: Shape, below: int, dtype: DTypeLike = np.int64) -> Array:
        return self.array(name, shape, dtype, low=0, high=below - 1)
