"""Rank tests for comparing methods over many data sets."""

from rarekin.evaluation.ranks import FriedmanResult, friedman

__all__ = ["FriedmanResult", "friedman"]
