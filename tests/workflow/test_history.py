"""A model's history as rows arrive, and the gap that its estimate leaves."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import HistoryEncoder, Model, RarekinError, fit, load
from rarekin.estimators.history import encoder
from rarekin.estimators.rare import fitting
from rarekin.workflow import history, validation
from tests.storage.keeping import FORMAT_1, invented_log

LOG = invented_log(700, 1)["id", "time", "machine", "size", "label"]
ROLES = {"id": "id", "time": "time", "entity": "machine", "label_delay": "6h"}


def fitted(log, **more):
    return fit(log, "label", **ROLES | {"method": "knn", "set": {"weights": "distance"}} | more).model


def test_ids_match_in_any_letter_case_except_in_earlier_files():
    X, lower = LOG.drop("label"), pl.col("machine").str.to_lowercase()
    new = HistoryEncoder("time", "machine").fit(X[:600])
    assert_frame_equal(new.transform(X[600:].with_columns(lower)), new.transform(X[600:]))
    old, rows = (
        load(FORMAT_1.with_name("format_2") / "HistoryEncoder.rarekin"),
        invented_log(30, 4, first_hour=300)[:1],
    )
    gap = "machine: days since last row"
    assert old.transform(rows)[gap][0] > 0
    assert old.transform(rows.with_columns(lower))[gap][0] is None


def test_rows_sent_one_by_one_get_the_answers_of_their_batch():
    model = fitted(LOG[:600])
    # Among them are a second row that differs only in its id, and a row that is sent twice.
    new = pl.concat([LOG[600:610], LOG[609:610].with_columns(id=pl.lit("twin")), LOG[610:625]])
    expected, answers = model.predict(new).table(), []
    for row in new.iter_rows(named=True):
        answers.append(model.predict(row | {"label": None}).table())
        model = model.with_history(row | {"label": None}).with_history(row).with_history(row)
    assert_frame_equal(pl.concat(answers), expected)
    assert model.history.rows.tail(len(new) + 1)["id", "label"].rows() == [
        LOG["id", "label"].row(599),
        *new["id", "label"].rows(),
    ]


def test_an_update_learns_from_the_added_history():
    fitted(LOG[:500]).with_history(LOG[500:600]).save("m.rarekin")
    model = Model.load("m.rarekin")
    expected = fitted(LOG[:600]).predict(LOG[600:]).table()
    assert_frame_equal(model.update().model.predict(LOG[600:]).table(), expected)
    again = model.update(LOG[500:600])
    assert again.before.n_rows == 100
    assert_frame_equal(again.model.predict(LOG[600:]).table(), expected)
    assert model.update(forget=LOG["id"][550]).forgotten == 1


def test_the_end_of_a_long_log_learns_from_added_history_too(monkeypatch):
    monkeypatch.setattr(encoder, "MIN_KEPT_ROWS", 50)
    model = fitted(LOG[:500])
    assert not model.history.is_whole
    updated, given = model.with_history(LOG[500:600]).update().model, model.update(LOG[500:600]).model
    assert updated.training.n_rows == model.training.n_rows + 100
    assert_frame_equal(updated.predict(LOG[600:]).table(), given.predict(LOG[600:]).table())


def test_rows_beyond_those_kept_in_full_serve_the_history_and_are_forgotten_by_entity(monkeypatch):
    monkeypatch.setattr(encoder, "MIN_KEPT_ROWS", 50)
    expected = fitted(LOG[:600]).update(LOG[600:650], forget="M3").model
    monkeypatch.setattr(history, "MAX_KEPT_ROWS", 40)
    fitted(LOG[:600]).save("m.rarekin")
    model = Model.load("m.rarekin")
    assert len(model.history.rows) < 50 < len(model.history.encoder._log)
    found = model.update(LOG[600:650], forget="m3").model
    assert_frame_equal(found.history.encoder._log, expected.history.encoder._log, check_row_order=False)
    assert_frame_equal(found.predict(LOG[650:]).table(), expected.predict(LOG[650:]).table())
    assert model.update(forget=LOG["id"][599]).forgotten == 1
    with pytest.raises(RarekinError, match="on the log without those rows"):
        model.update(forget=LOG["id"][500])
    assert len(model.with_history(LOG[600:]).history.rows) < 50


@pytest.mark.parametrize(
    ("method", "horizon", "hours"), [("knn", None, 6), ("rare", None, 6), ("knn", "3h", 9)]
)
def test_the_estimate_leaves_a_gap(method, horizon, hours, monkeypatch):
    gaps = []

    def watch(module, name):
        def split(when, *arguments):
            found = original(when, *arguments)
            pairs = found if isinstance(found, list) else [found]
            gaps.extend(when[later].min() - when[earlier].max() for earlier, later in pairs)
            return found

        original = getattr(module, name)
        monkeypatch.setattr(module, name, split)

    watch(validation, "time_split")
    watch(fitting, "forward_splits")
    log = LOG.with_columns(time=dt.datetime(2024, 1, 1) + pl.duration(minutes=25 * pl.int_range(pl.len())))
    fit(log, "label", **ROLES, method=method, horizon=horizon)
    assert gaps
    np.testing.assert_allclose(24 * np.array(gaps), hours + 0.25, atol=0.25)
