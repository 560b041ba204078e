"""RareClassifier: a vote of training rows, in neighbourhoods that it learns."""

from rarekin.estimators.rare.classifier import RareClassifier
from rarekin.estimators.rare.goals import Goal
from rarekin.estimators.rare.held_out import HeldOut
from rarekin.estimators.rare.quality import Estimate, Quality

__all__ = ["Estimate", "Goal", "HeldOut", "Quality", "RareClassifier"]
