"""Exact neighbour search, classification, regression and outlier detection, with scikit-learn's interface."""

from rarekin.estimators.neighbors.classifier import KNeighborsClassifier
from rarekin.estimators.neighbors.lof import LocalOutlierFactor
from rarekin.estimators.neighbors.nearest import NearestNeighbors
from rarekin.estimators.neighbors.regressor import KNeighborsRegressor
from rarekin.estimators.neighbors.transformer import KNeighborsTransformer

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
]
