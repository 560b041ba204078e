# ALIAS
# ruff: noqa
from rarekin.tables.read import Batch, Table, learn_table, read_as, read_batches, read_table

__all__ = ["Batch", "Table", "learn_table", "read_as", "read_batches", "read_table"]
