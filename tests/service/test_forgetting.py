import io
import json
from contextlib import closing

import polars as pl
import pytest

from rarekin import Model
from rarekin.service.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")


def contents(url):
    with closing(Store(url)) as store:
        batches = [pl.read_parquet(store.parquet(each.number)).to_dicts() for each in store.batches()]
        return str([store.entries(), store.events(0, 999), batches])


def test_forget_reaches_a_case_that_only_the_desk_has(serve, model, claims, rarekin):
    batch = claims.new[:20].with_columns(
        claim="case-" + pl.col("claim"), remark=pl.lit("Like case-01001."), parent=pl.lit("case-01001")
    )
    with serve(model) as client:
        client.post("/batches?name=a.csv", content=batch.write_csv()).raise_for_status()
        for id, verdict in (("case-01001", "yes"), ("case-01001", "no"), ("case-01002", "yes")):
            client.post("/verdicts", json={"id": id, "verdict": verdict, "note": "See CASE-01001 too"})
        client.post("/learn").raise_for_status()
    folder, given = model.with_suffix(".desk"), model.read_bytes()
    assert b"case-01001" in (folder / "verdicts.sqlite").read_bytes()
    assert "No row of the model" in rarekin("update", model, "--forget", "nobody", expect=2).stderr
    said = rarekin("update", model, "--forget", "case-01001").stderr
    assert "Deleted 3 rows" in said
    assert [file.name for file in folder.iterdir()] == ["verdicts.sqlite"]
    assert b"case-01001" not in (folder / "verdicts.sqlite").read_bytes().lower()
    assert "case-01001" not in contents(f"sqlite:///{folder / 'verdicts.sqlite'}").lower()
    assert model.read_bytes() == given
    with serve(model) as client:
        assert [each["id"] for each in client.get("/verdicts").json()["verdicts"]] == ["case-01002"]
        assert len(client.get("/cases").json()["cases"]) == 18


def test_forget_reaches_an_entitys_scored_rows_in_any_store(serve, log_model, log, rarekin, store_url):
    with serve(log_model, log[620:], store_url) as client:
        rows = json.load(io.StringIO(log[600:620].write_json()))
        client.post("/predict", json={"rows": rows}).raise_for_status()
        for id in ("r620", "r621"):
            client.post("/verdicts", json={"id": id, "verdict": "no"}).raise_for_status()
    assert contents(store_url).count("press-1") == 6
    forget = ["update", log_model, "--forget", "machine=press-1"]
    if store_url.startswith("postgresql"):
        said = rarekin(*forget, expect=2).stderr
        assert "Give its URL with --store" in said
        assert "s3cret" not in said + (log_model.with_suffix(".desk") / "stores.txt").read_text()
        forget += ["--store", store_url]
    rarekin(*forget)
    assert (contents(store_url).count("press-1"), contents(store_url).count("press-0")) == (0, 6)
    assert "press-1" not in Model.load(log_model).history.rows["machine"]
