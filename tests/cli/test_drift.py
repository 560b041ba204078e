import polars as pl
import pytest

from rarekin import RareClassifier, save
from tests.storage.keeping import FORMAT_1, invented


@pytest.fixture
def halved(claims, tmp_path):
    claims.new.with_columns(pl.col("amount") / 2).drop("outcome").write_csv(tmp_path / "halved.csv")
    return tmp_path / "halved.csv"


@pytest.mark.parametrize("method", ["rare", "knn", "dnn", "c45"])
def test_drift_names_the_column_that_moved(answers, claims, halved, method):
    assert set(answers("drift", claims.model(method), claims.new_file)["status"]) == {"stable"}
    table = answers("drift", claims.model(method), halved)
    assert table.columns == ["column", "psi", "status", "detail"]
    assert table["column"].gather([0, -1]).to_list() == ["amount", "risk"]
    assert table["status"].to_list() == ["moved", "stable", "stable", "moved"]


def test_the_page_draws_then_and_now_and_keeps_text_as_text(rarekin, claims, tmp_path):
    claims.new.with_columns(channel=pl.lit("<script>x</script>")).write_csv(tmp_path / "new.csv")
    page = tmp_path / "drift.html"
    said = rarekin("drift", claims.model("rare"), tmp_path / "new.csv", "--report", page).stderr
    assert "1 of 3 columns has moved" in said
    assert "<script>" not in page.read_text()
    assert "&lt;script&gt;x&lt;/script&gt;&#39; in 100% of rows, was 0%" in page.read_text()


@pytest.mark.parametrize("name", ["fit-rare", "fit-knn", "fit-knn-regressor"])
def test_files_of_format_1_need_no_refit(answers, name, tmp_path):
    invented(200, 5).with_columns(pl.col("size") + 2).write_csv(tmp_path / "new.csv")
    table = answers("drift", FORMAT_1 / f"{name}.rarekin", tmp_path / "new.csv")
    assert table.filter(status="moved")["column"].to_list() == ["size", "risk"]


def test_a_model_from_python_has_nothing_to_compare_with(rarekin, claims, tmp_path):
    model = RareClassifier().fit(claims.past["amount", "age"], claims.past["outcome"])
    save(model, tmp_path / "model.rarekin")
    assert "rarekin fit" in rarekin("drift", tmp_path / "model.rarekin", claims.new_file, expect=2).stderr


def test_an_event_log_is_judged_by_its_own_columns(rarekin, answers, claims, tmp_path):
    def as_log(rows, name, first):
        times = pl.int_range(first, first + len(rows), eager=True)
        rows.with_columns(time=times, card=times % 23).write_csv(tmp_path / name)
        return tmp_path / name

    roles = ["--target", "outcome", "--id", "claim", "--time", "time", "--entity", "card"]
    rarekin("fit", as_log(claims.past, "past.csv", 0), *roles, "-o", tmp_path / "log.rarekin")
    later = as_log(claims.new.with_columns(age=None), "new.csv", len(claims.past))
    table = answers("drift", tmp_path / "log.rarekin", later)
    assert sorted(table["column"]) == ["age", "amount", "card", "channel", "risk", "time"]
    assert table.filter(status="moved")["column"].to_list() == ["age"]
