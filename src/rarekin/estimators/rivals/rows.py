# ALIAS
# ruff: noqa
from rarekin.arrays import Floats as Floats, Integers as Integers
from rarekin.engine.duplicates import DistinctRows, merge_duplicates
from rarekin.estimators.validation import as_table as as_table, take_rows as take_rows
from types import SimpleNamespace


def distinct_rows(values: Floats, codes: Integers, repeats: Floats) -> SimpleNamespace:
    rows, weights, inverse = merge_duplicates(values, repeats, [codes], sort=True)
    order = inverse.argsort(kind="stable")
    return SimpleNamespace(rows=rows, weights=weights, order=order, sets=inverse[order])
