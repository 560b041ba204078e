"""Rank tests for comparing methods over many data sets."""

from rarekin.scoring.friedman import FriedmanResult, friedman

__all__ = ["FriedmanResult", "friedman"]
