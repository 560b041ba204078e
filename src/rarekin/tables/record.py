# ALIAS
# ruff: noqa
from rarekin.tables.schema import TableSchema as Reading
from rarekin.tables.parsing.convert import SchemaReader as Rereader

__all__ = ["Reading", "Rereader"]
