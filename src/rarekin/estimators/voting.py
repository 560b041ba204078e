from rarekin.estimators.neighborhoods import PAIR_BUDGET  # ALIAS

__all__ = ["PAIR_BUDGET"]
