# ALIAS
# ruff: noqa
from rarekin.tables.write import check_output, table_writer

__all__ = ["check_output", "table_writer"]
