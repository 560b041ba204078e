from rarekin.evaluation.methods import METHODS, build_method  # ALIAS

__all__ = ["METHODS", "build_method"]
