from rarekin.engine.duplicates import group_sum as pooled  # ALIAS

__all__ = ["pooled"]
