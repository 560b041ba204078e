"""The one table of rarekin's estimator classes: those that can be exported, saved and built by name.

Each is imported when it is first needed, so that `import rarekin` loads neither Numba nor scikit-learn.
"""

from importlib import import_module
from typing import Any

RIVALS = "rarekin.rivals"

ESTIMATORS = {
    "DNNClassifier": "rarekin.estimators.dnn",
    "HistoryEncoder": "rarekin.estimators.history",
    "KNeighborsClassifier": "rarekin.estimators.neighbors",
    "KNeighborsRegressor": "rarekin.estimators.neighbors",
    "KNeighborsTransformer": "rarekin.estimators.neighbors",
    "KernelDensity": "rarekin.estimators.density",
    "LocalOutlierFactor": "rarekin.estimators.neighbors",
    "NearestNeighbors": "rarekin.estimators.neighbors",
    "RareClassifier": "rarekin.estimators.rare",
    "RareDetector": "rarekin.estimators.detector",
    "RareRegressor": "rarekin.estimators.amounts",
    "TableEncoder": "rarekin.tables.encoder",
    "C45Classifier": RIVALS,
    "CCWClassifier": RIVALS,
    "CostSensitiveKNN": RIVALS,
    "KRNNClassifier": RIVALS,
    "MetaCost": RIVALS,
    "PNNClassifier": RIVALS,
    "ResampledClassifier": RIVALS,
}


def estimator_class(name: str) -> Any:
    return getattr(import_module(ESTIMATORS[name]), name)
