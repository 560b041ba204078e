"""A log in many slices and partitions on disk, against the same log in one piece."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import fit
from rarekin.core import notes
from rarekin.estimators.history import choosing, encoder, partitions
from rarekin.tables.formats import columnar
from rarekin.workflow import passes

ROLES = {"id": "id", "time": "time", "entity": ["card", "shop"], "label_delay": "1d"}


def payments(n_rows, first_day, seed):
    """In no order, with ties, gaps in every column, and one card that has a third of the rows."""
    random = np.random.default_rng(seed)
    amount, hours = random.gamma(2, 20, n_rows).round(2), random.integers(24 * 40, size=n_rows)
    log = {
        "time": np.datetime64("2024-01-01", "ms") + 3_600_000 * (24 * first_day + hours),
        "card": [f"a card with the long name {n}" for n in np.maximum(random.integers(-15, 30, n_rows), 0)],
        "shop": random.integers(12, size=n_rows),
        "amount": amount,
        "kind": random.choice(["food", "fuel", "travel"], n_rows),
        "fraud": np.where(amount + random.normal(0, 15, n_rows) > 90, "yes", "no"),
    }
    columns = [each.scatter(random.integers(n_rows, size=9), None) for each in pl.DataFrame(log)]
    return pl.DataFrame(columns).with_row_index("id", 10_000 * seed)


PAST, NEW = payments(900, 0, 1), payments(400, 40, 2)


def in_pieces(patch):
    patch.setattr(columnar, "BATCH_CELLS", 2000)
    patch.setattr(partitions, "PARTITION_ROWS", 200)
    patch.setattr(partitions, "HELD_BYTES", 3000)
    for name, value in {
        "STREAMED_ROWS": 0,
        "STREAMED_CELLS": 0,
        "SAMPLE_CELLS": 0,
        "MIN_SAMPLE_ROWS": 300,
        "fit_in_memory": None,
    }.items():
        patch.setattr(passes, name, value)


@pytest.fixture(scope="module")
def model():
    with notes.collected():
        return fit(PAST, "fraud", **ROLES, method="knn", set={"weights": "distance"}).model


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("t.parquet", {"target": "fraud"}),
        ("t.csv", {"target": "fraud", "horizon": "12h"}),
        ("t.parquet", {"drop": "fraud"}),
    ],
)
def test_a_streamed_fit_gives_the_model_of_a_fit_in_memory(name, more, monkeypatch):
    monkeypatch.setattr(encoder, "MIN_KEPT_ROWS", 100)
    PAST.write_csv(name) if name.endswith("csv") else PAST.write_parquet(name)
    expected = fit(name, **ROLES, **more)
    with monkeypatch.context() as patch:
        in_pieces(patch)
        found = fit(name, **ROLES, **more)
    assert sorted(found.notes) == sorted(expected.notes)
    assert found.columns == expected.columns
    assert_frame_equal(found.model.training.frame, expected.model.training.frame, check_exact=True)
    assert found.model.training.numbers.tolist() == expected.model.training.numbers.tolist()
    assert_frame_equal(found.model.history.rows, expected.model.history.rows)
    assert_frame_equal(found.table(), expected.table())
    assert_frame_equal(found.model.predict(NEW).table(), expected.model.predict(NEW).table())


@pytest.mark.parametrize("verb", ["predict", "review", "evaluate", "drift"])
def test_each_verb_gives_the_same_in_pieces(verb, model, monkeypatch):
    # It overlaps the rows that the model keeps.
    pl.concat([NEW, PAST[:60]]).write_parquet("new.parquet")
    flags = {"top": 5, "per": "card"} if verb == "review" else {}
    expected = getattr(model, verb)("new.parquet", **flags)
    in_pieces(monkeypatch)
    found = getattr(model, verb)("new.parquet", **flags)
    assert_frame_equal(found.table(), expected.table())
    assert sorted(found.notes) == sorted(expected.notes)


def test_distinct_values_are_counted_exactly_and_then_roughly(monkeypatch):
    monkeypatch.setattr(choosing, "_KEPT_HASHES", 4096)
    found = choosing.DistinctValues()
    found.add(pl.Series([1.0, 2.0, None, 2.0]))
    assert (found.count, found.n_filled) == (2, 3)
    for start in range(0, 50_000, 10_000):
        found.add(pl.Series(np.arange(start, start + 20_000.0)))
    assert found.count == pytest.approx(60_000, rel=0.06)
