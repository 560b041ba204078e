# ALIAS
# ruff: noqa
import sys

from rarekin.tables.formats import delimited

sys.modules[__name__] = delimited
