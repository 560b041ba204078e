"""Wang and Yang's density-based nearest neighbour rule."""

from rarekin.estimators.dnn.classifier import DNNClassifier

__all__ = ["DNNClassifier"]
