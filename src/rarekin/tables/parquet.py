# ALIAS
# ruff: noqa
from rarekin.tables.formats.columnar import BATCH_CELLS, parts_of, refusing_damage

__all__ = ["BATCH_CELLS", "parts_of", "refusing_damage"]
