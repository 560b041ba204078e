"""Forests of random trees whose leaves remember their rows."""

from rarekin.trees.forest.forest import Forest

__all__ = ["Forest"]
