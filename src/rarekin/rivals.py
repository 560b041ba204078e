"""The methods for imbalanced data that DNN is compared with, as scikit-learn estimators."""

from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.ccw import CCWClassifier
from rarekin.estimators.rivals.cost_knn import CostSensitiveKNN
from rarekin.estimators.rivals.krnn import KRNNClassifier
from rarekin.estimators.rivals.metacost import MetaCost
from rarekin.estimators.rivals.pnn import PNNClassifier
from rarekin.estimators.rivals.resampled import ResampledClassifier
from rarekin.estimators.rivals.smote import WekaSMOTE

__all__ = [
    "C45Classifier",
    "CCWClassifier",
    "CostSensitiveKNN",
    "KRNNClassifier",
    "MetaCost",
    "PNNClassifier",
    "ResampledClassifier",
    "WekaSMOTE",
]
