"""Exact neighbour search, classification and regression, with scikit-learn's interface."""

from rarekin.estimators.neighbors.classifier import KNeighborsClassifier
from rarekin.estimators.neighbors.nearest import NearestNeighbors
from rarekin.estimators.neighbors.regressor import KNeighborsRegressor

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
