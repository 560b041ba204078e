"""RareClassifier: a stacked ensemble of trees and a kernel model, for tables with a rare class."""

from rarekin.estimators.rare.classifier import RareClassifier
from rarekin.scoring.out_of_fold import Estimate, HeldOut, Quality
from rarekin.scoring.thresholds import Goal

__all__ = ["Estimate", "Goal", "HeldOut", "Quality", "RareClassifier"]
