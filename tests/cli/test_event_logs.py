"""What `--entity` promises, from file to answer. The features themselves are tested with the encoder."""

import numpy as np
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

from rarekin import HistoryEncoder, KNeighborsClassifier, Model, TableEncoder, load, save

FIT = ("fit", "past.csv", "--target", "fault", "--time", "time", "--method", "knn")
DELAYED = (*FIT, "--entity", "machine", "--label-delay", "30s")


@pytest.fixture
def log(write):
    """Readings by the second. Each machine has a level of its own, and a fault lifts it a little."""
    random = np.random.default_rng(0)
    machine, fault = np.tile(np.arange(4), 400), random.random(1600) < 0.08
    rows = pl.DataFrame(
        {
            "time": np.datetime64("2024-01-01", "ms") + 1000 * np.arange(400).repeat(4),
            "machine": machine,
            "heat": (100 + 5 * machine + random.normal(size=1600) + 5 * fault).round(2),
            "fault": fault.astype(int),
        }
    )
    rows[:1200].write_csv("past.csv")
    rows[1200:1400].write_csv("since.csv")
    rows[1400:].write_csv("new.csv")
    return rows


def test_history_finds_what_the_rows_alone_hide(rarekin, answers, log):
    rarekin(*FIT, "--drop", "machine")
    alone = answers("evaluate", "past.rarekin", "since.csv")["ap"][0]
    said = rarekin(*FIT, "--entity", "machine").stderr
    assert "No earlier label is used. With --label-delay" in said
    assert answers("evaluate", "past.rarekin", "since.csv")["ap"][0] > max(alone + 0.3, 0.7)


def test_the_first_rows_are_history_but_no_samples(rarekin, log, tmp_path):
    said = rarekin(*DELAYED).stderr
    model = Model.load(tmp_path / "past.rarekin")
    assert model.history.encoder.windows_ == {"machine": ["3 seconds", "30 seconds", "3 minutes"]}
    assert "first 240 rows, before 2024-01-01 00:01:00" in said
    assert model.training.numbers.tolist() == list(range(241, 1201))
    assert model.training.frame["machine: rows in 30 seconds"][0] == 30


def test_later_rows_and_young_labels_change_no_answer(rarekin, answers, log):
    rarekin(*DELAYED)
    expected = answers("predict", "past.rarekin", "since.csv")[:160]
    row = pl.int_range(len(log))
    young = pl.when(row >= 1200 + 160 - 4 * 30).then(1 - pl.col("fault")).otherwise("fault")
    changed = log.with_columns(fault=young, heat=pl.col("heat") + 50 * (row >= 1360))
    changed[1200:].write_csv("changed.csv")
    changed.sample(fraction=1, shuffle=True, seed=0).write_csv("all.csv")
    for more in ((), ("--history", "all.csv")):
        assert answers("predict", "past.rarekin", "changed.csv", *more)[:160].equals(expected)
    log[1200:].with_columns(fault=1).write_csv("changed.csv")
    assert not answers("predict", "past.rarekin", "changed.csv")[:160].equals(expected)


def test_a_gap_is_noted_until_the_history_fills_it(rarekin, log):
    rarekin(*DELAYED)
    predict = ("predict", "past.rarekin", "new.csv")
    assert "gap of 51 seconds" in rarekin(*predict).stderr
    assert "gap" not in rarekin(*predict, "--history", "since.csv").stderr


@pytest.mark.parametrize("fitted_by", ["the command", "Python"])
def test_the_commands_and_python_agree(fitted_by, rarekin, answers, log):
    X, y = log.drop("fault"), log["fault"]
    if fitted_by == "Python":
        steps = (
            HistoryEncoder("time", "machine", "30s"),
            TableEncoder(),
            KNeighborsClassifier(weights="distance"),
        )
        save(make_pipeline(*steps).fit(X[:1200], y[:1200]), "past.rarekin")
    else:
        rarekin(*DELAYED, "--set", "weights=distance")
    model = load("past.rarekin")
    model[0].partial_fit(X[1200:], y[1200:])
    found = answers("predict", "past.rarekin", "new.csv", "--history", "since.csv")["p_1"]
    np.testing.assert_allclose(found, model.predict_proba(X[1400:])[:, 1], atol=1e-9)


def test_a_log_needs_no_other_column(rarekin, answers, log):
    log[:1200].drop("heat").write_csv("past.csv")
    rarekin(*DELAYED)
    assert len(answers("predict", "past.rarekin", "since.csv")) == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--entity", "machine"), "--entity needs --time"),
        (("--time", "time", "--label-delay", "1d"), "--label-delay needs --entity"),
        (("--time", "time", "--entity", "machine", "--label-delay", "7"), "--label-delay needs a unit"),
    ],
)
def test_mistakes_are_named(flags, message, rarekin, log):
    assert message in rarekin("fit", "past.csv", "--target", "fault", *flags, expect=2).stderr
