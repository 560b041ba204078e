"""Whatever is done to a model file, it gives an answer or rarekin's own error."""

import copy
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin import Model, RarekinError, fit

METHODS = [
    "rare",
    "detector",
    "rare-regressor",
    "dnn",
    "knn",
    "knn-regressor",
    "krnn",
    "pnn",
    "ccw",
    "cost-knn",
    "c45",
    "metacost-knn",
]
ODD_VALUES = [None, True, -1, 0, 3, 2**40, 10**30, -0.5, 1e300, "", "x", [], [1], {}, {"$float": "nan"}]
CHANGES_TO_ARRAYS = [
    lambda array: array[:-1],
    lambda array: array[:0],
    lambda array: array[::-1],
    lambda array: array[..., None],
    lambda array: array.T,
    lambda array: array.astype(np.float32),
    lambda array: np.concatenate([array, array]),
    lambda array: np.zeros_like(array),
    lambda array: np.full_like(array, 1),
    lambda array: (array + 1).astype(array.dtype),
    lambda array: (array * 1e9).astype(array.dtype),
    lambda array: (-1.0 * array).astype(array.dtype),
    lambda array: np.full(array.shape, np.nan).astype(array.dtype),
]

RANDOM = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "id": [f"r{number}" for number in range(40)],
        "size": pl.Series(RANDOM.normal(size=40) + (np.arange(40) < 10)).scatter(3, None),
        "kind": RANDOM.choice(["a", "b", "c"], 40),
        "day": np.datetime64("2024-01-01") + RANDOM.integers(0, 90, 40),
        "y": (np.arange(40) < 10) * 1,
    }
)


@pytest.fixture(scope="module", params=METHODS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    TABLE.write_csv(folder / "t.csv")
    with warnings.catch_warnings(action="ignore"):
        fit(folder / "t.csv", "y", id="id", method=request.param).model.save(folder / "m.rarekin")
    return folder / "m.rarekin"


def outcome(path):
    """The predictions, or None if the model or its use was refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model = Model.load(path)
            queries = model.predict(TABLE[8:12]).table()
            model.explain(TABLE[8:9], n=2).table()
    except RarekinError:
        return None
    assert len(queries) == 4
    return queries


def places_in(node, path=()):
    children = (
        node.items() if isinstance(node, dict) else enumerate(node[:4]) if isinstance(node, list) else ()
    )
    return [place for key, child in children for place in [(*path, key), *places_in(child, (*path, key))]]


@settings(max_examples=12)
@given(st.data())
def test_changed_bytes_are_refused_or_change_nothing(saved, data):
    content = bytearray(saved.read_bytes())
    start = data.draw(st.integers(0, len(content) - 1))
    content[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    saved.with_name("mangled").write_bytes(content)
    found = outcome(saved.with_name("mangled"))
    assert found is None or found.equals(outcome(saved))


@settings(max_examples=30)
@given(st.data())
def test_any_value_in_the_manifest_may_be_wrong_or_missing(saved, parts_of, data):
    parts = parts_of(saved)
    *path, key = data.draw(st.sampled_from(places_in(parts.manifest)))
    parent = parts.manifest
    for step in path:
        parent = parent[step]
    parent[key] = copy.deepcopy(data.draw(st.sampled_from(ODD_VALUES)))
    if data.draw(st.integers(0, 7)) == 7:
        del parent[key]
    outcome(parts.write(saved.with_name("mangled")))


@settings(max_examples=30)
@given(st.data())
def test_any_array_may_be_wrong(saved, parts_of, data):
    parts = parts_of(saved)
    name, change = (
        data.draw(st.sampled_from(list(parts.members))),
        data.draw(st.sampled_from(CHANGES_TO_ARRAYS)),
    )
    with np.errstate(all="ignore"):
        parts.set_array(name, change(np.atleast_1d(parts.array(name))))
    outcome(parts.write(saved.with_name("mangled")))
