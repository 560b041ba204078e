"""The tidy frames of reasons by column and by word. They are built in NumPy, as `explanations` are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from rarekin.core.arrays import Floats, Integers
from rarekin.estimators.rare.text import TextModel
from rarekin.estimators.validation import require_count
from rarekin.tables.frames import ConformedTable


def column_frame(query: Integers, column: Integers, names: list[str], **values: Any) -> pl.DataFrame:
    named = pl.Series(np.array(names, dtype=object)[column].tolist(), dtype=pl.String)
    return pl.DataFrame({"query": query, "column": named, **values})


def contribution_frame(values: Floats, names: list[str]) -> pl.DataFrame:
    """`values` is (queries, columns)."""
    query, column = np.indices(values.shape).reshape(2, -1)
    return column_frame(query, column, names, contribution=values.ravel())


def word_frame(
    table: ConformedTable,
    texts: Mapping[int, TextModel],
    names: list[str],
    n: int,
    scales: Floats | None = None,
) -> pl.DataFrame:
    """Each text's `n` heaviest words in each direction, with the weights over their column's scale."""
    require_count("n", n)
    found = []
    for at, (column, model) in enumerate(texts.items()):
        (values, codes), scale = table.strings(column), 1.0 if scales is None else scales[at]
        for query, code in enumerate(codes.tolist()):
            words = sorted(model.word_weights(values[code] or "").items(), key=lambda word: -word[1])
            shown = [own for own in words[:n] if own[1] > 0] + [own for own in words[-n:] if own[1] < 0]
            found += [(query, names[column], word, weight / scale) for word, weight in shown]
    schema = {"query": pl.Int64, "column": pl.String, "word": pl.String, "weight": pl.Float64}
    return pl.DataFrame(sorted(found, key=lambda entry: entry[0]), schema, orient="row")
