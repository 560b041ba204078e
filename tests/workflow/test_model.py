"""`Model` gives what the commands give, from every kind of source."""

import datetime as dt
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import rarekin as rk
from rarekin import File, Model, RarekinError, RarekinWarning, fit, write_report
from rarekin.core import notes
from rarekin.tables.formats import columnar
from rarekin.tables.parsing.cells import convert_cells
from rarekin.tables.read import read_with_schema
from rarekin.tables.schema import ColumnSchema, TableSchema
from tests.conftest import invented_claims
from tests.storage.keeping import FORMAT_1, invented_log

VERBS = {
    "predict": ({"top": 30, "goal": "recall=0.9"}, ["--top", 30, "--goal", "recall=0.9"]),
    "review": ({"top": 4, "amount": "amount", "audit": 2}, ["--top", 4, "--amount", "amount", "--audit", 2]),
    "explain": ({"rows": [1003], "n": 2}, ["--row", 1003, "--neighbours", 2]),
    "evaluate": ({"by": "channel"}, ["--by", "channel"]),
    "drift": ({}, []),
}


@pytest.fixture(scope="module")
def model(claims):
    return Model.load(claims.model("rare"))


@pytest.mark.parametrize("verb", VERBS)
def test_every_source_gives_the_commands_table(verb, rarekin, claims, model):
    keywords, flags = VERBS[verb]
    rarekin(verb, claims.model("rare"), claims.new_file, *flags, "-o", "command.csv")
    new = claims.new
    for source in (
        claims.new_file,
        new,
        new.to_pandas().set_index("claim"),
        new.to_arrow(),
        new.to_dicts(),
        [new[:70], new[70:]],
    ):
        result = getattr(model, verb)(source, **keywords)
        result.write("python.csv")
        assert Path("python.csv").read_text() == Path("command.csv").read_text()
    assert result.table().write_csv() == Path("command.csv").read_text()
    assert len(json.loads(json.dumps(result.to_dict(), allow_nan=False))["rows"]) == len(result.table())
    assert "<table" in result._repr_html_()
    write_report(result, "page.html")
    assert "the table" in Path("page.html").read_text()


def test_fit_on_a_frame_is_the_commands_model(claims, model):
    fitted = fit(claims.past.to_pandas(), "outcome", id="claim")
    assert fitted.model.predict(claims.new).table().equals(model.predict(claims.new).table())
    assert fitted.estimate.quality.auc == fitted.model.estimator.quality_.auc
    json.dumps(fitted.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    "row",
    [
        {"claim": "7", "amount": 900, "age": None, "channel": "WEB "},
        {"claim": 7, "amount": "900", "age": "", "channel": "web", "other": 1},
        {"claim": "7", "Amount": 900.0, "age": float("nan"), "channel": "Web"},
    ],
)
def test_one_row_is_read_as_a_file_would_be(row, model):
    Path("one.csv").write_text("claim,amount,age,channel\n7,900,,web\n")
    assert model.predict(row).table().equals(model.predict("one.csv").table())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"amount": 1, "age": 2}, "no column 'channel'"),
        ({"amount": "lots", "age": 2, "channel": "web"}, "row 1: column 'amount' holds 'lots'"),
        ({"amount": float("inf"), "age": 2, "channel": "web"}, "infinite"),
        ([], "no rows"),
        (np.zeros((2, 3)), "got a ndarray"),
        (pl.LazyFrame({"a": [1]}), "Collect it"),
        (pd.DataFrame({"amount": []}), "no rows"),
        ("postgresql://me:word@127.0.0.1/x", "needs a query"),
    ],
)
def test_a_bad_source_is_refused_by_the_call_itself(source, message, model):
    with pytest.raises(RarekinError, match=message):
        model.predict(source)


def test_a_long_table_streams_and_can_be_read_again(claims, model, monkeypatch):
    whole = model.predict(claims.new).table()
    monkeypatch.setattr(columnar, "BATCH_CELLS", 200)
    result = model.predict(claims.new)
    assert [len(batch) for batch in result.batches()] == [40] * 5
    assert result.counts.rows == 200
    assert result.table().equals(whole)
    assert model.predict(claims.new, top=10**20).table().height == 200


def test_a_file_may_have_options_of_its_own(claims, model):
    Path("odd.csv").write_text(claims.new.write_csv(separator=":"))
    assert model.predict(File("odd.csv", separator=":")).table().equals(model.predict(claims.new).table())


def test_notes_are_warnings_and_stay_with_their_result_across_threads(claims, model):
    moved = claims.new.with_columns(pl.col("amount") * 0.4)
    with notes.sent_to(None), pytest.warns(RarekinWarning, match="`Model.drift` compares"):
        model.predict(moved)
    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings(action="ignore"):
        results = list(pool.map(model.predict, [moved, claims.new] * 4))
    assert [len(result.notes) for result in results] == [1, 0] * 4


def test_a_log_takes_frames_and_keeps_its_history_in_the_file():
    log = invented_log(400, 1)["id", "time", "machine", "size", "label"]
    model = fit(
        log[:300], "label", id="id", time="time", entity="machine", label_delay="6h", method="knn"
    ).model
    expected = model.predict(log[380:].drop("label"), history=log[300:380]).table()
    model.with_history(log[300:380]).save("m.rarekin")
    later = Model.load("m.rarekin")
    assert later.predict(log[380:].drop("label")).table().equals(expected)
    assert later.drift(log[380:]).n_rows == 20
    assert later.update(log[380:]).added == 20


@pytest.mark.parametrize("method", ["knn", "c45", "rare"])
def test_load_decides_as_the_commands_do(method, claims):
    Model.load(claims.model(method)).with_goal("recall=0.95").save("m.rarekin")
    decisions = Model.load("m.rarekin").predict(claims.new).table()["prediction"].to_list()
    rows = claims.new.drop("claim", "outcome")
    assert decisions != Model.load(claims.model(method)).predict(rows).table()["prediction"].to_list()
    rk.save(rk.load("m.rarekin"), "again.rarekin")
    for name in ("m.rarekin", "again.rarekin"):
        assert rk.load(name).predict(rows).tolist() == decisions
    assert Model.load("again.rarekin").predict(rows).table()["prediction"].to_list() == decisions


def test_load_keeps_the_goal_of_an_old_file():
    path, queries = FORMAT_1 / "fit-knn.rarekin", rk.read_table(FORMAT_1 / "queries.csv")
    estimator = rk.load(path)
    kept = json.loads(path.with_suffix(".json").read_text())["predict: prediction"]
    assert estimator.predict(queries[list(estimator.feature_names_in_)]).tolist() == kept


def test_an_estimator_gets_the_verbs(claims):
    rows = claims.past.drop("claim", "outcome")
    estimator = rk.RareClassifier().fit(rows, claims.past["outcome"])
    model = Model.from_estimator(estimator)
    np.testing.assert_allclose(model.predict(rows).table()["p_fraud"], estimator.predict_proba(rows)[:, 0])
    assert model.review(claims.new, 3).table()["reason_1"].null_count() == 0
    with pytest.raises(RarekinError, match="lacks the training table"):
        model.drift(rows)


def test_each_group_gets_scikit_learns_figures(claims, model):
    rows = claims.new.join(model.predict(claims.new).table(), "claim")
    for found in model.evaluate(claims.new, by="channel").table().iter_rows(named=True):
        own = rows.filter(channel=found["channel"])
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(own["outcome"] == "fraud", own["p_fraud"]))
        assert found["flag_rate"] == pytest.approx((own["prediction"] == "fraud").mean())
        assert found["mean_risk"] == pytest.approx(own["p_fraud"].mean())
        assert found["positive_rate_low"] < (own["outcome"] == "fraud").mean() < found["positive_rate_high"]


def test_the_effects_follow_how_the_table_was_made(claims):
    effects = {
        values.name: (values, scores) for values, scores in fit(claims.past, "outcome", id="claim").effects()
    }
    assert effects["amount"][1][-1] > 0.5 > 0.1 > effects["amount"][1][0]
    assert effects["channel"][0][int(effects["channel"][1].argmax())] == "web"


def test_a_column_that_the_model_leans_on_may_not_arrive_empty(claims, model):
    emptied = claims.new.with_columns(amount=None)
    for verb in (model.predict, model.review, model.evaluate):
        with pytest.raises(RarekinError, match="'amount' is empty in all 200 rows"):
            verb(emptied)
    assert "amount" in [each.column for each in model.drift(emptied).moved]
    assert len(model.predict(emptied[:2]).table()) == 2
    assert len(model.predict(claims.new.with_columns(age=None)).table()) == 200


def test_the_time_teaches_its_hour_and_may_be_absent_later():
    random = np.random.default_rng(0)
    hours = np.sort(random.integers(24 * 200, size=1200))
    when = pl.Series([dt.datetime(2024, 1, 1) + dt.timedelta(hours=int(hour)) for hour in hours])
    table = pl.DataFrame({"when": when, "x": random.normal(size=1200), "y": hours % 24 < 3})
    fitted = fit(table[:1000], "y", time="when")
    assert fitted.estimate.basis == "time"
    assert fitted.model.evaluate(table[1000:]).quality.auc.value > 0.95
    assert len(fitted.model.predict(table[1000:1010].drop("when")).table()) == 10


def test_one_line_for_each_value_is_its_riskiest(claims, model):
    risks = claims.new.join(model.predict(claims.new).table(), "claim")
    listed = model.review(claims.new, 10, per="channel").table()
    assert (
        listed["risk"].to_list() == risks.group_by("channel").max()["p_fraud"].sort(descending=True).to_list()
    )


def test_a_column_of_amounts_gets_every_verb():
    def table(n_rows, first):
        rows, random = invented_claims(n_rows, first), np.random.default_rng(first)
        loss = (rows["outcome"] == "fraud").to_numpy() * random.lognormal(6, 0.7, n_rows).round(2)
        return rows.drop("outcome").with_columns(loss=loss)

    fitted, new = fit(table(500, 1), "loss", id="claim"), table(300, 1001)
    model = fitted.model
    assert isinstance(model.estimator, rk.RareRegressor)
    expected = model.predict(new).table()["prediction"]
    listed = model.review(new, 5)
    assert listed.table()["score"].to_list() == expected.top_k(5).sort(descending=True).to_list()
    assert listed.table()["reason_1"][0].startswith("amount is")
    assert "on average" in listed.table()["similar_cases"][0]
    found = model.evaluate(new)
    figures = found.table().row(0, named=True)
    assert (figures["total"], figures["predicted_total"]) == pytest.approx(
        (new["loss"].sum(), expected.sum())
    )
    assert figures["gini"] > 0.6
    assert not model.drift(new).moved
    assert model.update(new).model.training.n_rows == 800
    for result in (fitted, listed, found, model.explain(new, top=2), model.evaluate(new, by="channel")):
        write_report(result, "page.html")
    assert "Lorenz curve" in Path("page.html").read_text()
    with pytest.raises(RarekinError, match="column 'loss' holds 'lots'"):
        fit(new.with_columns(new["loss"].cast(pl.String).scatter(5, "lots")), "loss")


def test_a_table_of_numbers_alone_is_updated_once_though_its_rows_repeat():
    size = np.arange(200) % 4
    table = pl.DataFrame({"size": size, "loss": (size + 0.5) * (np.arange(200) % 7) ** 2})
    first = fit(table, "loss").model.update(table[:3].with_columns(loss=pl.lit(7.25)))
    assert (first.added, first.model.training.n_rows) == (3, 203)
    assert not first.model.update(table[:3].with_columns(loss=pl.lit(7.25))).is_changed


CELLS = {
    "number": st.one_of(st.floats(), st.integers(), st.sampled_from(["1,5", True])),
    "text": st.one_of(
        st.text(max_size=4), st.sampled_from(["web", "WEB", " Web", "n/a", "NA", "007", "7", 7])
    ),
    "id": st.one_of(st.text(max_size=3), st.integers(-9, 9), st.just(7.0)),
    "boolean": st.sampled_from([True, False, 1, "yes"]),
    "date": st.one_of(st.dates(), st.datetimes(), st.dates().map(str), st.just("2024-02-30")),
}


@given(st.fixed_dictionaries({kind: st.none() | cells for kind, cells in CELLS.items()}))
def test_the_shortcut_for_one_row_gives_what_the_parsers_do(row):
    schema = TableSchema(
        {kind: ColumnSchema(kind, categories=("web", "007") * (kind == "text")) for kind in CELLS}
    )
    for name in CELLS:
        if (quick := convert_cells([row], schema.select([name]), ())) is not None:
            parsed = read_with_schema({name: row[name]}, schema.select([name])).frame
            assert quick.equals(parsed.cast(quick.schema))
