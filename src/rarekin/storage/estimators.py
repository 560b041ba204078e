"""The fixed list of classes that a model file may name. Each is imported only when a file names it."""

from importlib import import_module
from typing import Any

from rarekin.errors import RarekinError

_RIVALS = "rarekin.estimators.rivals"

HOMES = {
    "C45Classifier": f"{_RIVALS}.c45",
    "CCWClassifier": f"{_RIVALS}.ccw",
    "CostSensitiveKNN": f"{_RIVALS}.cost_knn",
    "DNNClassifier": "rarekin",
    "KNeighborsClassifier": "rarekin",
    "KNeighborsRegressor": "rarekin",
    "KRNNClassifier": f"{_RIVALS}.krnn",
    "KernelDensity": "rarekin",
    "MetaCost": f"{_RIVALS}.metacost",
    "NearestNeighbors": "rarekin",
    "PNNClassifier": f"{_RIVALS}.pnn",
    "RareClassifier": "rarekin",
    "ResampledClassifier": f"{_RIVALS}.resampled",
    "TableEncoder": "rarekin",
}


def class_named(name: str) -> Any:
    if name not in HOMES:
        raise RarekinError(f"it names an estimator, {name!r}, that this version of rarekin doesn't have")
    return getattr(import_module(HOMES[name]), name)


def name_of(estimator: object) -> str:
    kind = type(estimator)
    if kind.__name__ not in HOMES or class_named(kind.__name__) is not kind:
        raise RarekinError(
            f"{kind.__module__}.{kind.__name__} is not one of rarekin's estimators, and a model file holds "
            "no others. To scale or encode columns, use rarekin's TableEncoder"
        )
    return str(kind.__name__)
