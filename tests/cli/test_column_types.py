"""Whatever `fit` accepts works in every command, output format and page, and survives the model file."""

import datetime as dt
import uuid
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rarekin import Model, read_table
from rarekin.core import notes

START = dt.datetime(2021, 3, 1)


def _of(value, dtype=None):
    """Makes a column from integers of 0 to 39, and None."""
    return lambda levels: pa.array([None if level is None else value(level) for level in levels], dtype)


def _hours(level):
    return START + dt.timedelta(hours=31 * level)


TYPES = {
    "int8": _of(int, pa.int8()),
    "uint32": _of(lambda level: 4_000_000_000 + level, pa.uint32()),
    "uint64": _of(lambda level: 2**63 + level * 2**50, pa.uint64()),
    "float32": _of(lambda level: level / 8, pa.float32()),
    "float64": _of(lambda level: level * 1e200),
    "decimal": _of(lambda level: Decimal(level) / 4, pa.decimal128(12, 2)),
    "boolean": _of(lambda level: level % 2 == 0),
    "text": _of(lambda level: f"=é<{level}>"),
    "digits": _of(str),
    "category": lambda levels: _of(lambda level: f"k{level}")(levels).dictionary_encode(),
    "bytes": _of(lambda level: bytes([255, level])),
    "uuid": _of(lambda level: uuid.UUID(int=level).bytes, pa.uuid()),
    "json": _of(lambda level: f'{{"a": {level}}}', pa.json_()),
    "date": _of(lambda level: _hours(level).date()),
    "far date": _of(lambda level: dt.date(1 + 256 * level, 12, 31)),
    "seconds": _of(_hours, pa.timestamp("s")),
    "nanoseconds": _of(_hours, pa.timestamp("ns")),
    "zoned": _of(_hours, pa.timestamp("ms", "Asia/Kolkata")),
    "offset": _of(_hours, pa.timestamp("us", "+05:30")),
    "time": _of(lambda level: dt.time(level // 2, level), pa.time32("s")),
    "duration": _of(lambda level: dt.timedelta(hours=7 * level - 20), pa.duration("ns")),
    "period": lambda levels: pa.array(
        pd.array([None if level is None else pd.Period("2015-01") + level for level in levels], "period[M]")
    ),
    "empty": _of(lambda level: None),
    "list": _of(lambda level: [level, 1]),
    "record": _of(lambda level: {"a": level}),
}
NUMBERS = ["int8", "uint32", "uint64", "float32", "float64", "decimal"]
NEED_TEXT = ["list", "record"]
TEXTS = ["text", "digits", "category", "bytes", "uuid", "json", *NEED_TEXT]
FORMATS = [None, "csv", "tsv", "csv.gz", "parquet", "xlsx"]
ANY_TYPE = st.sampled_from([name for name in TYPES if name != "empty"])
# As a target, a column of the type holds two values. As a group or an id, it holds a value for each row.
ROLES = st.fixed_dictionaries({}, optional=dict.fromkeys(["target", "id", "group"], ANY_TYPE))


def write_table(path, levels, features, roles, with_missing):
    values = [None if with_missing and row == 2 else level for row, level in enumerate(levels)]
    columns = {name: TYPES[name](values) for name in features} | {"x": pa.array(levels)}
    for role, name in ({"target": "text"} | roles).items():
        columns[role] = TYPES[name]([level // 30 for level in levels] if role == "target" else levels)
    pq.write_table(pa.table(columns), path)


@pytest.fixture(scope="module")
def in_a_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("types"))
        yield


@settings(max_examples=8)
@given(
    features=st.lists(st.sampled_from(list(TYPES)), min_size=1, max_size=5, unique=True),
    roles=ROLES,
    with_missing=st.booleans(),
    method=st.sampled_from(["rare", "dnn", "knn", "smote-c45"]),
    formats=st.lists(st.sampled_from(FORMATS), min_size=1, max_size=1),
    pages=st.just(False),
)
@example(
    features=list(TYPES), roles={"id": "uuid"}, with_missing=True, method="rare", formats=FORMATS, pages=True
)
@example(
    features=list(TYPES),
    roles={"target": "duration", "id": "period"},
    with_missing=False,
    method="smote-c45",
    formats=["csv"],
    pages=False,
)
def test_every_type_works_everywhere(
    rarekin, in_a_folder, features, roles, with_missing, method, formats, pages
):
    def results(command, extension, *options):
        output = ["-o", f"out.{extension}"] if extension else []
        if printed := rarekin(command, "m.rarekin", "new.parquet", *options, *output).stdout:
            Path("out.csv").write_text(printed, encoding="utf-8")
        with notes.collected():
            ids = {"predict": ["prediction"], "explain": ["prediction", "neighbour"]}.get(command, [])
            ids += ["id"] * ("id" in roles and command in ("predict", "explain", "review"))
            return read_table(f"out.{extension or 'csv'}", ids=ids)

    write_table("past.parquet", list(range(40)), features, roles, with_missing)
    write_table("new.parquet", [39, 0, 35, 4], features, roles, with_missing)
    options = [word for role in {"target": None} | roles for word in (f"--{role}", role)]
    options += [word for name in features if name in NEED_TEXT for word in ("--text", name)]
    page = ["--report", "page.html"] if pages else []
    rarekin("fit", "past.parquet", *options, "--method", method, "-o", "m.rarekin", *page)
    compared = rarekin("compare", "past.parquet", *options, "--methods", "knn,c45", "--jobs", 1, "--folds", 2)
    assert compared.stdout.count(",ok,") == 2

    for extension in formats:
        predicted = results("predict", extension)["prediction"]
        assert predicted[0] != predicted[1]
        assert results("evaluate", extension, *page)["accuracy"].item() >= 0.75
        assert results("explain", extension, *page)["neighbour"].null_count() == 4
        assert results("review", extension, "--all", *page)["rank"].to_list() == [1, 2, 3, 4]
        assert "x" in results("drift", extension, *page)["column"]
        page = []
    inputs = Model.load("m.rarekin").inputs
    assert set(features) - set(inputs) <= {"empty", *TEXTS}  # Text that never repeats is taken for an id.
    assert rarekin("drift", "m.rarekin", "past.parquet").stdout.count(",stable,") == len(inputs) + 1

    # Each training row, as the model file gives it back, is the same as when it is read as a query.
    rarekin("explain", "m.rarekin", "past.parquet", "-o", "own.parquet")
    lines = pl.read_parquet("own.parquet")
    values, is_query = lines.select(inputs), lines["neighbour"].is_null()
    assert set(values.filter(~is_query).rows()) <= set(values.filter(is_query).rows())
    assert all(values[name].dtype.is_numeric() for name in NUMBERS if name in features)
    rarekin("update", "m.rarekin", "new.parquet", "-o", "updated.rarekin")


def test_every_type_is_streamed_as_it_is_read_whole(rarekin, in_a_folder, monkeypatch):
    def training_rows():
        flags = "--target", "target", "--id", "id", "--text", "list", "--text", "record"
        rarekin("fit", "past.parquet", *flags, "-o", "m.rarekin")
        return Model.load(Path("m.rarekin")).training.frame

    write_table("past.parquet", list(range(40)), TYPES, {"id": "uuid"}, with_missing=True)
    expected = training_rows()
    monkeypatch.setattr("rarekin.workflow.passes.STREAMED_ROWS", 0)
    monkeypatch.setattr("rarekin.workflow.passes.STREAMED_CELLS", 0)
    assert_frame_equal(training_rows(), expected)
