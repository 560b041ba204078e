"""RareRegressor: a stacked ensemble for amounts that are mostly zero or small, with rare extremes."""

from rarekin.estimators.amounts.regressor import RareRegressor
from rarekin.scoring.amounts import AmountQuality, HeldOutAmounts

__all__ = ["AmountQuality", "HeldOutAmounts", "RareRegressor"]
