"""RareDetector: ranks rows by how unusual they are, and learns from whatever labels there are."""

from rarekin.estimators.detector.estimator import RareDetector

__all__ = ["RareDetector"]
