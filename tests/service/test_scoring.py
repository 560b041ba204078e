import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import KNeighborsClassifier, Model, save


def as_json(frame):
    return pl.read_csv(io.StringIO(frame.write_csv())).to_dicts()


def scored(client, rows, **more):
    response = client.post("/predict", json={"rows": rows, **more})
    assert response.status_code == 200, response.text
    return response.json()["rows"]


def test_predict_gives_what_the_commands_give(serve, model, claims, answers):
    rows, expected = claims.new.to_dicts(), answers("predict", model, claims.new_file)
    listed = answers("review", model, claims.new_file, "--top", 1).row(0, named=True)
    with serve(model) as client:
        assert_frame_equal(pl.DataFrame(scored(client, rows)), expected)
        assert_frame_equal(pl.DataFrame([scored(client, [row])[0] for row in rows[:9]]), expected[:9])
        explained = scored(client, [row for row in rows if row["claim"] == listed["claim"]], reasons=True)
    assert explained[0]["reasons"] == [listed[f"reason_{n}"] for n in (1, 2, 3) if listed[f"reason_{n}"]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_log", [False, True])
def test_units_zones_and_odd_names_survive_the_store(serve, fitted, log, tmp_path, is_log):
    table = log.with_columns(
        time=pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%S+05:30"),
        heat=pl.col("heat").cast(pl.String) + "%",
        **{"^on$": pl.col("heat") > 108, "cost": pl.format("€{},000.50", pl.int_range(pl.len()) % 7 + 1)},
    )
    table[:600].write_csv(tmp_path / "past.csv")
    table[600:612].drop("fault").write_csv(new := tmp_path / "new.csv")
    roles = {"time": "time", "entity": "machine"} if is_log else {}
    model = fitted(tmp_path / "past.csv", "fault", id="reading", **roles)
    expected = Model.load(model).predict(new).table()
    with serve(model) as client:
        found = [scored(client, [row])[0] for row in pl.read_csv(new).to_dicts()]
        client.post("/batches?name=new.csv", content=new.read_bytes()).raise_for_status()
    assert_frame_equal(pl.DataFrame(found), expected)
    with serve(model) as client:
        risks = {case["id"]: case["risk"] for case in client.get("/cases").json()["cases"]}
        assert client.get("/", params={"column": "^on$", "value": "yes"}).status_code == 200
    assert risks == pytest.approx(dict(expected["reading", "p_1"].rows()))


def test_a_bad_request_names_its_cause(serve, model):
    good = b'{"amount": 5, "age": 30, "channel": "web"}'
    bodies = {
        b"{": "Invalid JSON",
        b"\xff\xfe": "Invalid JSON",
        b"[" * 5000: "Invalid JSON",
        b"[]": "JSON object",
        b"{}": "'rows': Field required",
        b'{"rows": []}': "at least 1",
        b'{"rows": [{}]}': "no rows|amount",
        b'{"rows": [%s, 3]}' % good: "Row 2 must be an object",
        b'{"rows": [%s], "reason": true}' % good: "'reason'",
        b'{"rows": [{"amount": 5, "age": 30}]}': "'channel'",
        b'{"rows": [%s, {"amont": 5, "age": 30, "channel": "web"}]}' % good: "Row 2 has no column 'amount'",
        b'{"rows": [%s, {"amount": [5], "age": 30, "channel": "web"}]}' % good: "Row 2, column 'amount'",
        b'{"rows": [%s, {"amount": "much", "age": 30, "channel": "web"}]}' % good: "row 2: column 'amount'",
        b'{"rows": [{"amount": 5, "age": 30, "channel": "\\ud800"}]}': "Invalid JSON",
    }
    with serve(model) as client:
        for body, cause in bodies.items():
            response = client.post("/predict", content=body)
            assert response.status_code == 422, body
            assert pl.Series([response.json()["detail"]]).str.contains(cause)[0], response.text
        for odd in (b"1e999", b"NaN", b"9" * 400, b"true", b'""', b'"\\u0000"'):
            for column in (b"5", b'"web"'):
                body = b'{"rows": [%s], "reasons": true}' % good.replace(column, odd)
                assert client.post("/predict", content=body).status_code in (200, 422), body
        for n_rows, reasons in ((10_001, b"false"), (201, b"true")):
            body = b'{"rows": [%s], "reasons": %s}' % (b",".join([good] * n_rows), reasons)
            assert client.post("/predict", content=body).status_code == 413


def test_a_bare_estimator_only_scores(serve, tmp_path):
    X = pl.DataFrame({"x": [0.0, 1, 9]})
    save(KNeighborsClassifier(n_neighbors=1).fit(X, ["ok", "ok", "fault"]), tmp_path / "bare.rarekin")
    with serve(tmp_path / "bare.rarekin") as client:
        assert scored(client, [{"x": 8}])[0]["prediction"] == "fault"
        assert "bare estimator" in client.get("/").text
        assert client.post("/batches?name=a.csv", content=b"x\n1\n").status_code == 422


@pytest.mark.filterwarnings("ignore")
def test_rows_of_a_log_sent_one_by_one_get_the_batchs_answers(serve, log_model, log, store_url):
    """Across retries, a restart and two servers, and with two rows that differ only in their id."""
    new = pl.concat([log[600:606], log[605].with_columns(reading=pl.lit("twin")), log[606:630]])
    rows, expected = as_json(new), Model.load(log_model).predict(new).table()
    with serve(log_model, store=store_url) as client:
        found = [[scored(client, [row])[0] for _ in range(2)][1] for row in rows[:12]]
        assert client.post("/predict", json={"rows": [rows[12] | {"heat": "hot"}]}).status_code == 422
    with serve(log_model, store=store_url) as one, serve(log_model, store=store_url) as other:
        found += [scored([one, other][at % 2], [row])[0] for at, row in enumerate(rows[12:])]
        assert_frame_equal(pl.DataFrame(scored(one, rows)), expected)
    assert_frame_equal(pl.DataFrame(found), expected)
    assert Model.load(log_model).predict(rows[-1]).table()[0, "p_1"] != expected[-1, "p_1"]


@pytest.mark.filterwarnings("ignore")
def test_a_label_can_follow_its_row(serve, log_model, log):
    new = log[600:].with_columns(fault=1)
    rows, bare = as_json(new), as_json(new.drop("fault"))
    with serve(log_model) as client:
        scored(client, bare[:-1])
        before = scored(client, bare[-1:])
        scored(client, rows[:-1])
        scored(client, bare[:-1])
        after = scored(client, bare[-1:])
    assert after != before
    assert_frame_equal(pl.DataFrame(after), Model.load(log_model).predict(new).table()[-1])
