"""Small tables on which other tools stop or go wrong."""

import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

from rarekin import KNeighborsClassifier, NearestNeighbors, TableEncoder
from rarekin.tables.read import infer_and_read, read_with_schema

NUMBERS = pl.DataFrame({"a": [0, 1, 2, 8, 9], "b": [5, 5, 6, 1, 0]})
LABELS = pl.Series([0, 0, 0, 1, 1])


def nearest_one():
    return make_pipeline(TableEncoder(scale=None), KNeighborsClassifier(1))


def test_text_and_gaps():
    table = pl.DataFrame({"size": [1, 2, None, 8, 9], "colour": ["red", "red", "red", "blue", None]})
    model = nearest_one().fit(table, LABELS)
    queries = pl.DataFrame({"size": [8.0, 1.0, 1.5], "colour": ["blue", "red", "green"]})
    assert model[-1].n_samples_fit_ == 5
    assert model.predict_proba(queries)[:, 1].tolist() == [1, 0, 0]


def test_all_polars():
    assert nearest_one().fit(NUMBERS, LABELS).predict(pl.DataFrame({"a": [7], "b": [1]})).tolist() == [1]


def test_a_file_with_its_columns_in_another_order(saved):
    table = infer_and_read(saved(NUMBERS.with_columns(y=LABELS).write_csv()))
    model = nearest_one().fit(table.frame[table.features], table.frame["y"])
    query = read_with_schema(saved("b,a\n1,7\n"), table.schema.select(table.features))
    assert model.predict(query.frame).tolist() == ["1"]


def test_row_ids_survive(saved):
    table = infer_and_read(saved("id,x,label\n007,1,ok\n010,2,ok\n0420,9,bad\n"), ids=["id"])
    assert table.features == ["x"]
    (distances,), (rows,) = (
        NearestNeighbors(n_neighbors=2).fit(table.frame["x"].to_numpy()[:, None]).kneighbors([[8]])
    )
    assert (table.frame["id"][rows].to_list(), distances.tolist()) == (["0420", "010"], [1, 6])


@pytest.mark.filterwarnings("error")
def test_words_that_look_missing_are_values(saved):
    table = infer_and_read(saved("x,region,label\n1,NA,None\n2,EU,None\n9,NA,Severe\n"))
    assert table.frame.rows() == [(1, "NA", "None"), (2, "EU", "None"), (9, "NA", "Severe")]
