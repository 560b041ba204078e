"""Folds, scores, the catalogue of methods, and rank tests."""
