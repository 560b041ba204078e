# ALIAS
# ruff: noqa
from rarekin.tables.parsing.raw import Origin, RawTable as Cells

__all__ = ["Origin", "Cells"]
