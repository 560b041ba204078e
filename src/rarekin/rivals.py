"""The methods for imbalanced data that DNN is compared with, as scikit-learn estimators."""

from rarekin.estimators.rivals.c45 import C45Classifier
from rarekin.estimators.rivals.dynamic_knn import KRNNClassifier, PNNClassifier
from rarekin.estimators.rivals.meta import MetaCost, ResampledClassifier
from rarekin.estimators.rivals.smote import WekaSMOTE
from rarekin.estimators.rivals.weighted_knn import CCWClassifier, CostSensitiveKNN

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
