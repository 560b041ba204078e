"""Metrics, splits, out-of-fold scores, stacking and decision thresholds. Nothing here knows a model."""
