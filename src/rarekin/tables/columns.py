# ALIAS
# ruff: noqa
from rarekin.tables.schema import ColumnSchema as Column, kind_of

__all__ = ["Column", "kind_of"]
