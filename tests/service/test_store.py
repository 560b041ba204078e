import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
import sqlalchemy as sa

from rarekin import RarekinError
from rarekin.service import store as module
from rarekin.service.store import ConflictError, Entry, Store

KEPT = Path(__file__).parent / "schema_1"


@pytest.fixture
def store(store_url):
    with closing(Store(store_url)) as opened:
        yield opened


def entry(verdict, reviewer, key="a"):
    return Entry(key=key, verdict=verdict, note="née", reviewer=reviewer, expected=0.5, cells={"x": 1.5})


def test_verdicts_are_appended_and_never_replaced_unseen(store):
    first = store.append(entry("yes", "Ann"), 0)
    assert store.append(entry("yes", "Ann"), 0) == first
    for seen in (0, None):
        with pytest.raises(ConflictError, match="Ann has decided this case as 'yes'"):
            store.append(entry("no", "Bo"), seen)
    store.append(entry("no", "Bo"), first.number)
    store.append(entry(None, "Bo"), None)
    store.append(entry("unsure", "Ann"), None)
    assert [each.verdict for each in store.entries()] == ["yes", "no", None, "unsure"]
    assert store.entries()[0] == first
    assert first[:6] == ("a", "yes", "née", "Ann", 0.5, {"x": 1.5})


def test_of_reviewers_who_race_one_wins_and_each_gets_other_cases(store):
    def work(name):
        leased = store.lease(name, name, map(str, range(40)), 5, 0)[0]
        try:
            return leased, store.append(entry("yes", name), 0)
        except ConflictError:
            return leased, None

    with ThreadPoolExecutor(8) as pool:
        leases, saved = zip(*pool.map(work, "ABCDEFGH"), strict=True)
    assert sorted(int(key) for keys in leases for key in keys) == list(range(40))
    assert [each for each in saved if each] == store.entries()
    assert len(store.entries()) == 1


def test_a_lease_ends_and_skips_what_was_decided_meanwhile(store, monkeypatch):
    assert store.lease("1", "Ann", "abc", 1, 0) == (["a"], {})
    monkeypatch.setattr(module, "LEASE_SECONDS", -1)
    assert store.lease("2", "Bo", "abc", 1, 0) == (["b"], {"a": "Ann"})
    assert store.lease("3", "Cy", "abc", 1, 0)[0] == ["b"]
    store.append(entry("yes", "Cy", key="b"), 0)
    assert store.lease("2", "Bo", "abc", 1, 0)[0] == ["c"]


def test_a_migration_runs_once_and_whole_or_not_at_all(store, store_url, monkeypatch):
    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE rarekin_leases ADD COLUMN extra TEXT")

    steps, saved = module.MIGRATIONS, store.append(entry("yes", "Ann"), 0)
    monkeypatch.setattr(module, "MIGRATIONS", [*steps, add_column, add_column])
    with pytest.raises(RarekinError, match="extra"):
        Store(store_url)
    monkeypatch.setattr(module, "MIGRATIONS", [*steps, add_column])
    for _ in range(2):
        Store(store_url).close()
    assert store.entries() == [saved]
    monkeypatch.setattr(module, "MIGRATIONS", steps)
    with pytest.raises(RarekinError, match="needs a newer rarekin"):
        Store(store_url)


def test_a_store_that_cannot_be_used_is_one_message_without_the_password(postgres, tmp_path):
    (tmp_path / "text.db").write_text("no database " * 100)
    causes = {
        postgres.replace("s3cret-word", "wrong-word"): "password authentication failed",
        f"sqlite:///{tmp_path / 'text.db'}": "not a database",
        "sqlite://": "would lose the verdicts",
        "mysql://": "SQLite or PostgreSQL",
    }
    for url, cause in causes.items():
        with pytest.raises(RarekinError, match=cause) as raised:
            Store(url)
        assert "wrong-word" not in str(raised.value)


def test_the_kept_store_of_schema_1_reads_as_it_did(tmp_path):
    """The kept files are never rewritten."""
    expected = json.loads((KEPT / "expected.json").read_text(encoding="utf-8"))
    with closing(
        Store(sa.URL.create("sqlite", database=shutil.copy(KEPT / "verdicts.sqlite", tmp_path)))
    ) as store:
        assert [each._asdict() for each in store.entries()] == expected["verdicts"]
        assert store.events(0, 10)[0] == expected["events"]
        (batch,) = store.batches()
        assert {batch.name: pl.read_parquet(store.parquet(batch.number)).to_dicts()} == expected["batches"]


def test_the_kept_stores_verdicts_still_find_their_cases(serve, model, claims, tmp_path):
    url = f"sqlite:///{shutil.copy(KEPT / 'verdicts.sqlite', tmp_path)}"
    with serve(model, claims.new_file, url) as client:
        verdicts = {each["id"]: each["verdict"] for each in client.get("/verdicts").json()["verdicts"]}
        assert verdicts == {"01001": "no", "01003": "unsure", "N-1": "yes"}
        assert len(client.get("/cases?limit=999").json()["cases"]) == 200 + 2 - 3


def test_a_failing_store_acknowledges_no_verdict(serve, model, claims, store, store_url):
    verdict = {"id": "01001", "verdict": "yes"}
    with serve(model, claims.new[:3], store_url) as client:
        for names, status in (
            ("rarekin_verdicts RENAME TO away", 503),
            ("away RENAME TO rarekin_verdicts", 200),
        ):
            with store.writing() as connection:
                connection.exec_driver_sql(f"ALTER TABLE {names}")
            assert client.post("/verdicts", json=verdict).status_code == status
    assert len(store.entries()) == 1
