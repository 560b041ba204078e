import io
import stat

import polars as pl
import pytest

from rarekin import Model, RarekinError

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")


def cases(client, **query):
    return client.get("/cases", params=query).json()["cases"]


def ids(client, **query):
    return [case["id"] for case in cases(client, **query)]


def decide(client, id, verdict, expect=200, **more):
    response = client.post("/verdicts", json={"id": id, "verdict": verdict, **more})
    assert response.status_code == expect, response.text
    return response.json()


def verdicts(client):
    return {each["id"]: each["verdict"] for each in client.get("/verdicts").json()["verdicts"]}


def learn(client, **query):
    response = client.post("/learn", params=query)
    assert response.status_code == 200, response.text
    assert client.get("/progress").status_code == client.get("/").status_code == 200


def upload(client, frame, name="more.csv"):
    return client.post("/batches", params={"name": name}, content=frame.write_csv())


def test_the_queue_is_the_review_list_less_what_is_decided(serve, model, claims, answers, store_url):
    expected = answers("review", model, claims.new_file, "--top", 20)
    first, second, third = expected["claim"][:3]
    with serve(model, claims.new_file, store_url) as client:
        assert ids(client) == expected["claim"].to_list()
        assert [case["reasons"][0] for case in cases(client)] == expected["reason_1"].to_list()
        decide(client, first, "yes", note="Seen before")
        decide(client, int(second), "FRAUD")
        decide(client, second, "no")
        decide(client, third, "unsure")
        decide(client, third, None)
        assert "api has decided" in decide(client, first, "no", 409, reviewer="Bo")["detail"]
        assert "none of yes, no, unsure" in decide(client, first, "perhaps", 422)["detail"]
        assert "'nobody'" in decide(client, "nobody", "yes", 404)["detail"]
        assert "'note'" in decide(client, first, "yes", 422, note="\0")["detail"]
        assert "'limit'" in client.get("/cases?limit=0").json()["detail"]
    with serve(model, claims.new_file, store_url) as client:
        assert verdicts(client) == {first: "yes", second: "no"}
        assert ids(client, limit=9, reviewer="Ann") + ids(client, limit=9, reviewer="Bo") == ids(
            client, limit=18
        )
        assert ids(client, limit=18) == expected["claim"][2:].to_list()


def test_it_learns_what_update_learns_from_the_download_and_can_go_back(
    serve, model, claims, rarekin, tmp_path
):
    given, table = model.read_bytes(), claims.new.drop("outcome")
    with serve(model, table) as client:
        risks = {case["id"]: case["risk"] for case in cases(client, limit=30)}
        for id in (decided := list(risks)[:12]):
            decide(client, id, "no", note="=1+1")
        learn(client)
        learned = cases(client)
        assert learned[0]["risk"] < risks[learned[0]["id"]]
        for extension in ("csv", "xlsx"):
            (labels := tmp_path / f"labels.{extension}").write_bytes(
                client.get(f"/verdicts.{extension}").content
            )
            rarekin("update", model, "--labels", labels, "-o", tmp_path / f"{extension}.rarekin")
            expected = Model.load(tmp_path / f"{extension}.rarekin").review(table, 20).table()
            assert [case["risk"] for case in learned] == pytest.approx(expected["risk"].to_list())
        assert "'=1+1" in (tmp_path / "labels.csv").read_text()
        learn(client, back_to="given")
        assert ids(client, limit=18) == list(risks)[12:]
        learn(client)
    (file,) = (tmp_path / "claims.desk").glob("*.rarekin")
    assert not any(each.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for each in (file, file.parent))
    with serve(model, table) as client:
        assert cases(client) == learned
        for id in decided:
            decide(client, id, None)
        learn(client)
        assert {case["id"]: case["risk"] for case in cases(client, limit=30)} == risks
    assert model.read_bytes() == given


def test_it_learns_from_no_labels_and_no_ids(serve, fitted, claims, rarekin, tmp_path):
    table, is_fraud = claims.past.drop("outcome", "claim"), claims.past["outcome"] == "fraud"
    with serve(model := fitted(table), table) as client:
        assert ids(client) == Model.load(model).review(table).table()["row"][:20].to_list()
        rows = ids(client, limit=60)
        for row in rows[:30]:
            decide(client, row, "yes" if is_fraud[row - 1] else "no")
        learn(client)
        assert sum(is_fraud[row - 1] for row in ids(client, limit=30)) > sum(
            is_fraud[row - 1] for row in rows[30:]
        )
        (tmp_path / "labels.csv").write_bytes(client.get("/verdicts.csv").content)
    assert "Gave 30 rows a verdict" in rarekin("update", model, "--labels", tmp_path / "labels.csv").stderr
    # Verdicts follow their rows, not the rows' numbers.
    with serve(model, table.reverse()) as client:
        assert sorted(verdicts(client)) == sorted(401 - row for row in rows[:30])


def test_amounts_and_several_classes_have_verdicts_of_their_own(serve, fitted, claims):
    with serve(fitted(claims.past, "amount", id="claim"), claims.new.drop("amount")) as client:
        first, before = ids(client)[0], cases(client)[1]
        assert "a number" in decide(client, first, "yes", 422)["detail"]
        assert decide(client, first, 25000.5)["verdict"] == "25000.5"
        learn(client)
        assert {case["id"]: case["score"] for case in cases(client)}[before["id"]] > before["score"]
    model = fitted(claims.past, "channel", id="claim", method="knn")
    with pytest.raises(RarekinError, match="holds verdicts on 'amount'"), serve(model, claims.new):
        pass
    with serve(model.rename(model.with_name("other.rarekin")), claims.new[:5]) as client:
        assert "phone, post, web, unsure" in decide(client, "01001", "no", 422)["detail"]
        assert decide(client, "01001", "Web")["verdict"] == "web"
        learn(client)


def test_batches_are_added_once_and_kept(serve, model, claims, store_url):
    with serve(model, store=store_url) as client:
        assert cases(client) == []
        assert upload(client, claims.new[:30]).json()["added"] == 30
        decide(client, "01001", "yes")
        corrected = claims.new[:40].with_columns(pl.col("amount") + 1)
        assert upload(client, corrected, "../../up.csv").json()["added"] == 10
        assert "'channel'" in upload(client, claims.new.drop("channel")).json()["detail"]
        for name, content in (("a.xlsx", b"PK\3\4"), ("b.parquet", b"PAR1"), ("c.csv", b""), ("", b"\0\1")):
            assert client.post("/batches", params={"name": name}, content=content).status_code == 422
    with serve(model, store=store_url) as client:
        assert verdicts(client) == {"01001": "yes"}
        amounts = {case["id"]: case["values"]["amount"] for case in cases(client, limit=99)}
        assert amounts == dict(corrected[1:]["claim", "amount"].rows())
        for number, n_left in ((2, 29), (1, 0)):
            client.post("/batches/remove", params={"number": number}).raise_for_status()
            assert (len(ids(client, limit=99)), verdicts(client)) == (n_left, {"01001": "yes"})


def test_a_verdict_outlasts_its_table_and_stays_off_a_reused_id(serve, model, claims):
    week_1, week_2 = claims.new[:50], claims.new[50:100].with_columns(claim=claims.new["claim"][:50])
    with serve(model, week_1) as client:
        for id in week_1["claim"][:15]:
            decide(client, id, "no")
    with serve(model, week_2) as client:
        assert len(ids(client, limit=99)) == 50
        download = pl.read_csv(io.BytesIO(client.get("/verdicts.csv").content))
        assert download["amount"].equals(week_1["amount"][:15])
        learn(client)


def test_a_failure_to_learn_is_shown_and_loses_no_verdict(serve, fitted, claims):
    model = fitted(claims.past.with_columns(n=2), "outcome", id="claim", weight="n", method="knn")
    with serve(model, claims.new) as client:
        decide(client, "01001", "yes")
        assert "'n'" in client.post("/learn").json()["detail"]
        assert "Learning failed" in client.get("/").text
        assert verdicts(client) == {"01001": "yes"}
        decide(client, "01001", None)
        learn(client)
        assert "Learning failed" not in client.get("/").text


def test_under_a_horizon_verdicts_are_kept_but_not_learned(serve, fitted, log):
    model = fitted(
        log[:600], "fault", id="reading", time="time", entity="machine", horizon="2s", method="knn"
    )
    with serve(model, log[600:]) as client:
        decide(client, ids(client)[0], "yes")
        assert "later rows" in client.post("/learn").json()["detail"]
        assert "within 2s" in client.get("/").text
        assert "doesn't learn from verdicts" in client.get("/progress").text


def test_rows_that_the_model_has_labels_for_are_not_queued(serve, model, claims):
    with serve(model, pl.concat([claims.past[:50], claims.new[:5]])) as client:
        assert sorted(ids(client)) == claims.new["claim"][:5].to_list()


def test_a_log_shows_earlier_rows_and_learns_with_their_history(serve, log_model, log):
    with serve(log_model, log[600:].drop("fault")) as client:
        page = client.get("/?search=r609").text
        recent = page[page.index("Recent rows of machine press-1") : page.index("Similar past cases")]
        assert pl.Series([recent]).str.extract_all(r"\br\d+")[0].to_list() == [
            f"r{609 - 4 * n}" for n in range(9)
        ]
        decide(client, "r639", "yes")
        learn(client)
    (file,) = log_model.with_suffix(".desk").glob("*.rarekin")
    assert len(Model.load(file).history.rows) == 640
