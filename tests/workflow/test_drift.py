import datetime as dt
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from rarekin import fit
from rarekin.core import notes
from rarekin.tables.read import Batch
from rarekin.workflow import drift

WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefghij"), (3000, 6))]


def orders(n_rows, seed, first=0):
    """Every kind of column. `first` sets the serial number and the dates."""
    random = np.random.default_rng(seed)
    amount, serial = random.lognormal(5, 0.6, n_rows), first + np.arange(n_rows)
    placed = serial // 20 * 24 + random.integers(8, 18, n_rows)
    return pl.DataFrame(
        {
            "amount": amount,
            "debt": random.lognormal(7, 0.5, n_rows).round() * (random.random(n_rows) < 0.2),
            "rating": random.integers(1, 5, n_rows),
            "gift": random.random(n_rows) < 0.3,
            "channel": random.choice(["web", "post", "phone", None], n_rows, p=[0.5, 0.3, 0.1, 0.1]).tolist(),
            "shop": [f"S{number}" for number in random.zipf(1.2, n_rows) % 3000],
            "remark": [
                " ".join(WORDS[i % 3000] for i in random.zipf(1.4, n)) for n in random.integers(4, 15, n_rows)
            ],
            "reference": [f"R{number}" for number in serial],
            "serial": serial,
            "year": 2020 + serial // 750,
            "placed": [dt.datetime(2020, 1, 1) + dt.timedelta(hours=int(hours)) for hours in placed],
            "wait": [dt.timedelta(minutes=int(minutes)) for minutes in random.integers(1, 300, n_rows)],
            "fraud": 4 * np.log(amount / 400) + random.logistic(size=n_rows) > 0,
        }
    ).sample(fraction=1, shuffle=True, seed=0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drift") / "orders.parquet"
    orders(1500, 0).write_parquet(path)
    with notes.collected():
        return fit(path, "fraud", keep=["serial", "shop", "remark", "year"]).model


def monitor_of(rows):
    monitor = drift.DriftMonitor()
    monitor.add(Batch(rows, 0, 1))
    return monitor


def moved(model, rows):
    with notes.collected():
        return {each.column: each.detail for each in monitor_of(rows).report(model).moved}


@pytest.mark.parametrize("n_rows", [1, 10, 80, 2000])
def test_later_rows_of_the_same_kind_are_stable(model, n_rows):
    for seed in range(1, 4):
        report = monitor_of(orders(n_rows, seed, first=1500 * seed)).report(model)
        assert not report.moved
        assert not report.risk.moved


def test_the_training_rows_are_stable(model):
    report = monitor_of(model.training.frame[:700]).report(model)
    assert not report.moved
    assert not report.risk.moved


@pytest.mark.parametrize(
    ("name", "change", "n_rows", "words"),
    [
        ("amount", pl.col("amount") * 0.4, 80, "lower: median "),
        ("amount", pl.col("amount") * 1e6, 10, "higher: median "),
        ("amount", pl.lit(None, pl.Float64), 10, "empty in 100% of rows, was 0%"),
        ("amount", (pl.col("amount") - 150) * 3 + 150, 200, "below "),
        ("debt", pl.col("debt") * 0.4, 1000, "of rows, was "),
        ("rating", pl.col("rating") + 0.3, 80, "above 4"),
        ("rating", pl.col("rating").cast(pl.Float64).replace(2, 2.2), 200, "are new, such as 2.2; 0% would"),
        ("gift", ~pl.col("gift"), 80, "'true' in "),
        ("channel", pl.col("channel").replace("post", "app"), 80, "'app' in "),
        (
            "shop",
            pl.when(pl.col("serial") % 3 > 0).then("shop").otherwise(pl.lit("S2999")),
            80,
            "'S2999' in 3",
        ),
        ("shop", pl.col("shop").str.replace(r"S(\d\d+)", "T$1"), 500, "of its values are new, such as 'T1"),
        ("remark", pl.col("remark").str.head(20), 80, "length in characters lower: median 20"),
        ("remark", pl.col("remark").str.reverse(), 80, "of its words are new"),
        ("year", pl.col("year") - 10, 80, "lower: median 2012"),
        ("placed", pl.col("placed").dt.offset_by("-5y"), 80, "earlier: median 2015-"),
        ("placed", pl.col("placed").dt.offset_by("5h"), 200, "time of day later"),
        ("placed", pl.lit(None, pl.Datetime("us")), 80, "empty in 100%"),
        ("wait", pl.col("wait") * 3, 80, "above 4:59:00 in "),
    ],
)
def test_exactly_the_changed_column_is_named(model, name, change, n_rows, words):
    found = moved(model, orders(n_rows, 7, first=1500).with_columns(change.alias(name)))
    assert list(found) == [name]
    assert words in found[name]


def test_a_change_that_is_certain_but_slight_is_no_drift(model):
    assert not moved(model, orders(5000, 1, first=1500).with_columns(pl.col("amount") * 1.1))


def test_the_index_is_that_of_the_training_deciles(model):
    then, rows = model.training.frame["amount"].to_numpy(), orders(1000, 1)
    now = np.clip(rows["amount"].to_numpy() * 1.3, then.min(), then.max())
    edges = np.quantile(then, np.linspace(0, 1, 11))
    shares = np.histogram(now, edges)[0] / len(now)
    table = monitor_of(rows.with_columns(amount=now)).report(model).table()
    assert table.row(0)[:3] == (
        "amount",
        pytest.approx(((shares - 0.1) * np.log(shares / 0.1)).sum(), 0.02),
        "moved",
    )
    assert table.row(-1)[::2] == ("risk", "moved")


def test_risks_that_have_all_become_alike_have_moved(model):
    rows = orders(1, 1)[[0] * 200]
    amounts = pl.Series(np.geomspace(100, 600, 200))
    risks = model.adapter.predict_proba(rows.with_columns(amount=amounts)[model.features])
    usual = amounts[
        int(np.abs(risks[:, model.task.rarest] - model.training.frame["fraud"].eq("true").mean()).argmin())
    ]
    risk = monitor_of(rows.with_columns(amount=usual)).report(model).risk
    assert risk.moved
    assert risk.detail.startswith("rows differ less")


def test_a_weighted_sample_stands_for_the_whole_table(model):
    chances = np.where(model.training.frame["amount"] > 200, 1, 0.25)
    kept = model.training.at(np.flatnonzero(np.random.default_rng(0).random(1500) < chances))
    weights, rows = np.where(kept.frame["amount"] > 200, 1.0, 4.0), orders(1000, 1, first=1500)
    assert not moved(replace(model, training=replace(kept, weights=weights)), rows)
    assert list(moved(replace(model, training=kept), rows)) == ["amount"]


def test_the_note_names_only_columns_that_matter(model, monkeypatch):
    shares = dict.fromkeys(model.features, 0.0) | {"amount": 0.98, "gift": 0.02}
    monkeypatch.setattr(model.adapter, "importances", shares)
    rows = orders(300, 1, first=1500).with_columns(gift=True)
    with notes.collected() as said:
        monitor_of(rows).note(model)
        drift.DriftMonitor().note(model)
        monitor_of(rows.with_columns(pl.col("amount") * 0.4)).note(model)
    assert len(said) == 1
    assert "'amount' (lower: median" in said[0]
    assert "gift" not in said[0]


def test_the_sample_is_bounded_uniform_and_independent_of_the_batches(model, monkeypatch):
    monkeypatch.setattr(drift, "SAMPLED_ROWS", 300)
    rows = orders(2000, 1, first=1500).sort("amount")
    merged = drift.DriftMonitor()
    for start, stop in pairwise([0, 10, 700, 701, 2000]):
        part = drift.DriftMonitor()
        part.add(Batch(rows[start:stop], start, 0))
        merged.merge(part)
    report = merged.report(model)
    assert (report.n_rows, report.n_compared, report.moved) == (2000, 300, [])
    assert report.table().equals(monitor_of(rows).report(model).table())


def test_a_change_is_told_by_a_named_value_and_not_by_all_the_others(model):
    small = pl.format("S{}", pl.col("serial") + 99)
    rows = orders(2000, 1).with_columns(shop=pl.when(pl.col("shop") == "S1").then(small).otherwise("shop"))
    (shop,) = (each for each in monitor_of(rows).report(model).moved if each.column == "shop")
    assert shop.detail.startswith("'S1' in 0% of rows")
