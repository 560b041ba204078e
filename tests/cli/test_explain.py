from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin.tables.formats import delimited
from rarekin.workflow import explain as explaining


def test_neighbours_come_with_their_ids_as_written_and_their_distances(rarekin, answers, write):
    write("t.csv", "id,x,label", "007,1,ok", "010,2,ok", "0420,9,bad")
    settings = ("--set", "n_neighbors=2", "--set", "scale=none")
    rarekin("fit", "t.csv", "--target", "label", "--id", "id", "--method", "knn", *settings)
    lines = answers("explain", "t.rarekin", "-", stdin="id,x\n0001,8\n")
    assert lines["id", "neighbour", "label", "weight", "distance", "x"].rows() == [
        ("0001", None, None, None, None, 8),
        ("0001", "0420", "bad", 0.5, 1, 9),
        ("0001", "010", "ok", 0.5, 6, 2),
    ]


@pytest.mark.parametrize("method", ["rare", "dnn", "knn", "krnn", "smote-knn"])
def test_past_rows_show_their_original_values_and_labels(method, answers, claims):
    lines = answers("explain", claims.model(method), claims.new_file, "--top", 3, "--neighbours", 2)
    values = ["amount", "age", "channel"]
    own, past = lines.filter(pl.col("neighbour").is_null()), lines.filter(pl.col("neighbour").is_not_null())
    top = answers("predict", claims.model(method), claims.new_file, "--top", 3)
    assert own[top.columns].equals(top)
    assert set(own["claim", *values].rows()) < set(claims.new["claim", *values].rows())
    assert set(past["neighbour", *values, "label"].rows()) < set(claims.past.rows())
    assert set(past["claim"]) == set(own["claim"])
    assert past.group_by("claim", "label").len()["len"].max() == 2


def test_all_weights_of_a_class_add_up_to_its_probability(answers, claims):
    lines = answers("explain", claims.model("rare"), claims.new_file, "--row", "01005", "--neighbours", 1000)
    assert lines.filter(label="fraud")["weight"].sum() == pytest.approx(lines["p_fraud"][0], abs=1e-4)
    assert set(lines["near_in"][0].split(", ")) <= {"amount", "age", "channel"}


def test_rows_are_asked_for_by_id_in_any_order(rarekin, answers, claims):
    explain = ("explain", claims.model("knn"), claims.new_file)
    lines = answers(*explain, "--row", "01009", "--row", "01002")
    assert lines["claim"].unique(maintain_order=True).to_list() == ["01009", "01002"]
    assert "Did you mean '01009'?" in rarekin(*explain, "--row", "01009x", expect=2).stderr


def test_a_row_that_is_asked_for_gets_the_reasons_that_review_gives(rarekin, answers, claims):
    case = answers("review", claims.model("rare"), claims.new_file, "--top", 1).row(0, named=True)
    said = rarekin("explain", claims.model("rare"), claims.new_file, "--row", case["claim"]).stderr
    assert all(case[name] in said for name in ("reason_1", "reason_2", "similar_cases"))


def test_the_users_columns_may_be_named_like_ours(rarekin, answers, write):
    write("t.csv", "weight,row,query,features,y", "70,1,1,4,a", "90,2,2,3,b")
    rarekin("fit", "t.csv", "--target", "y", "--method", "knn", "--set", "n_neighbors=1")
    lines = answers("explain", "t.rarekin", "t.csv", "--row", 2, "--report", "page.html")
    assert lines.columns[-4:] == ["weight (input)", "row (input)", "query", "features"]
    assert lines.row(1)[-4:] == (90, 2, 2, 3)


def test_the_regressor_shows_its_neighbours_targets(rarekin, answers, write):
    write("t.csv", "x,price", "1,10", "2,20", "9,90")
    rarekin("fit", "t.csv", "--target", "price", "--method", "knn-regressor", "--set", "n_neighbors=2")
    lines = answers("explain", "t.rarekin", "-", "--report", "page.html", stdin="x\n1.2\n")
    assert lines["price", "weight"].rows() == [(None, None), (10, 0.5), (20, 0.5)]


@pytest.mark.parametrize("options", [["--top", 4], ["--row", 199, "--row", 3], []])
def test_rows_are_chosen_alike_however_the_file_is_cut(options, answers, claims, monkeypatch):
    explain, table = ("explain", claims.model("knn"), "-", *options), claims.new.drop("claim").write_csv()
    whole = answers(*explain, stdin=table)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    monkeypatch.setattr(explaining, "MAX_QUERIES", 7)
    assert answers(*explain, stdin=table).equals(whole)


def test_results_are_written_in_bounded_chunks_and_lose_nothing(rarekin, claims, write, monkeypatch):
    claims.new.with_columns(claims.new["age"].cast(pl.Float64).scatter(190, 40.5)).write_csv("new.csv")
    explain = ("explain", claims.model("knn"), "new.csv")
    rarekin(*explain, "-o", "whole.parquet", "--report", "whole.html")
    sizes, table = [], explaining.Explanation.table
    monkeypatch.setattr(explaining, "MAX_CELLS", 3000)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    monkeypatch.setattr(
        explaining.Explanation, "table", lambda self: sizes.append((lines := table(self)).shape) or lines
    )
    rarekin(*explain, "-o", "chunks.parquet", "--report", "chunks.html")
    assert max(rows * columns for rows, columns in sizes) <= 3000
    assert_frame_equal(pl.read_parquet("chunks.parquet"), pl.read_parquet("whole.parquet"))
    assert 40.5 in pl.read_parquet("chunks.parquet")["age"]
    assert Path("chunks.html").read_bytes() == Path("whole.html").read_bytes()
