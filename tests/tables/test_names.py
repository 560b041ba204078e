"""Columns whose names polars, or our own code, could take for something else."""

import datetime as dt

import openpyxl
import pandas as pd
import polars as pl
import pytest

from rarekin import RarekinWarning, TableEncoder, read_table
from rarekin.tables.options import ReadOptions
from rarekin.tables.read import infer_and_read, read_with_schema
from tests.tables.writing_whole import write_table

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

PATTERNS = ["^a$", "*", "^(+$", "^.*$"]
OUR_OWN = ["line", "text", "cell", "word"]
ROWS = [(1.5, dt.date(2024, 1, 31), "=red", "ok"), (None, None, None, "bad")] * 5


def frame_named(names):
    return pl.DataFrame(dict(zip(names, zip(*ROWS, strict=True), strict=True)))


def write(names, path):
    if path.suffix == ".arff":
        kinds = ["real", "date", "string", "{ok,bad}"]
        lines = [f"@attribute '{name}' {kind}" for name, kind in zip(names, kinds, strict=True)]
        path.write_text("\n".join([*lines, "@data", *["1.5,2024-01-31,=red,ok", "?,?,?,bad"] * 5]))
    else:
        write_table(frame_named(names), path, keep_formulas=True)
    return path


@pytest.mark.parametrize("extension", [".csv", ".xlsx", ".parquet", ".arff"])
@pytest.mark.parametrize("names", [PATTERNS, OUR_OWN])
def test_any_name_is_read_and_found_again(tmp_path, names, extension):
    path = write(names, tmp_path / f"table{extension}")
    table = infer_and_read(path, ids=[names[2]])
    expected = [f"{name}_" for name in names] if names is PATTERNS else names
    assert (table.features, table.ids, table.targets) == (expected[:2], expected[2:3], expected[3:])
    for frame in (table.frame, read_with_schema(path, table.schema).frame):
        assert frame.cast({pl.Datetime: pl.Date}).rows() == ROWS


def test_a_new_name_gets_a_note_and_takes_no_other_columns(saved):
    with pytest.warns(RarekinWarning, match=r"'\*' of table.csv is called '\*__'"):
        assert read_table(saved("*,*_\n1,2\n")).row(0, named=True) == {"*__": 1, "*_": 2}


def test_a_parquet_column_without_a_name(tmp_path):
    pd.DataFrame({"a": [1], "": ["x"]}).to_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").row(0, named=True) == {"a": 1, "column_2": "x"}


def test_a_frame_from_python_keeps_its_names():
    frame, plain = frame_named(PATTERNS), frame_named(OUR_OWN)
    encoder = TableEncoder().fit(frame)
    assert list(encoder.treatments_) == PATTERNS
    assert encoder.transform(frame).tolist() == TableEncoder().fit_transform(plain).tolist()


def test_results_keep_their_names(tmp_path):
    write_table(frame_named(PATTERNS), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[:2] == [
        ",".join(PATTERNS),
        "1.5,2024-01-31,'=red,ok",
    ]
    write_table(frame_named(PATTERNS), tmp_path / "a.xlsx")
    assert list(next(openpyxl.load_workbook(tmp_path / "a.xlsx").active.values)) == PATTERNS


@pytest.mark.parametrize("save", ["to_csv", "to_excel", "to_parquet"])
def test_the_index_that_pandas_writes_is_neither_feature_nor_target(tmp_path, save):
    path = tmp_path / ("table.xlsx" if save == "to_excel" else "table")
    getattr(pd.DataFrame({"x": [1, 2, 3], "y": ["a", "b", "a"]}, index=[9, 4, 7]), save)(path)
    with pytest.warns(RarekinWarning, match="Nothing is learned from"):
        table = infer_and_read(path)
    assert (table.features, table.targets, table.frame.width) == (["x"], ["y"], 3)


@pytest.mark.filterwarnings("error")
def test_columns_without_names_are_used_when_asked_for(saved):
    path = saved(",x,y\n7,1,a\n8,2,b\n")
    assert infer_and_read(path, ids=["column_1"]).frame["column_1"].to_list() == ["7", "8"]
    assert infer_and_read(path, ReadOptions(number=["column_1"])).features == ["column_1", "x"]
    assert infer_and_read(saved("1,a\n2,b\n"), ReadOptions(header=0)).features == ["column_1"]


def test_the_default_target_is_the_last_column_that_is_free(saved):
    table = infer_and_read(saved("x,y,note,id\n1,a,p,7\n2,b,q,8\n"), ids=["ID"], drop=["note"])
    assert (table.features, table.targets) == (["x"], ["y"])
