from rarekin.estimators.rivals.ordinal import OrdinalEncoding as Schema  # ALIAS

__all__ = ["Schema"]
