"""`horizon`, against labels and warnings that are worked out by plain loops."""

import datetime as dt
import statistics

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rarekin import Model, RarekinError, fit, write_report
from rarekin.core import notes
from rarekin.estimators.history.horizon import outcomes_ahead
from rarekin.reports import summary_text
from rarekin.workflow import history

WEEK = dt.timedelta(7)
ROLES = {"time": "day", "entity": "machine", "horizon": "7d", "method": "knn", "set": {"n_neighbors": 9}}


def maintenance_log():
    """Vibration rises over the days before a failure. Machine 0 is retired early."""
    random, rows = np.random.default_rng(0), []
    for machine in range(8):
        failures = np.flatnonzero(random.random(260) < 0.025)
        for day in range(170 if machine == 0 else 200):
            wait = min([each - day for each in failures if each >= day], default=99)
            rows.append(
                (
                    dt.date(2024, 1, 1) + dt.timedelta(day),
                    f"M{machine}",
                    random.normal() + 3 * (wait < 6),
                    int(wait == 0),
                )
            )
    return pl.DataFrame(rows, ["day", "machine", "vibration", "failure"], orient="row").sort("day", "machine")


LOG = maintenance_log()
PAST, LATER = LOG[:1120], LOG[1120:]


def by_loop(rows, horizon):
    """Of (time, entity, label)."""
    end, found = max(time for time, _, _ in rows), []
    for now, entity, _ in rows:
        own = [(time, label) for time, other, label in rows if other == entity]
        ahead = [label for time, label in own if now < time <= now + horizon]
        is_watched = max(own, key=lambda row: row[0])[0] >= now + horizon and None not in ahead
        is_known = entity is not None and now + horizon <= end and (1 in ahead or is_watched)
        found.append(int(1 in ahead) if is_known else None)
    return found


@pytest.fixture(scope="module")
def result():
    with notes.collected():
        return fit(PAST, "failure", **ROLES)


@settings(max_examples=60, phases=[Phase.generate], derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 20), st.sampled_from(["a", "a", "b", None]), st.sampled_from([0, 0, 0, 1, None])
        ),
        min_size=1,
    ),
    st.sampled_from([1, 2.5, 4]),
)
def test_outcomes_equal_a_plain_loop(rows, horizon):
    rows = sorted(rows, key=lambda row: row[0])
    log = pl.DataFrame(rows, {"time": pl.Float64, ":machine": pl.String, "label": pl.Int8}, orient="row")
    np.testing.assert_array_equal(
        outcomes_ahead(log, "machine", horizon, rows[-1][0]), np.array(by_loop(rows, horizon), float)
    )


def test_it_learns_the_coming_failure_from_the_past_ones(result):
    training, expected = result.model.training, by_loop(PAST["day", "machine", "failure"].rows(), WEEK)
    first = training.numbers[0]
    assert training.numbers.tolist() == [
        n for n, label in enumerate(expected, 1) if n >= first and label is not None
    ]
    assert training.codes.tolist() == [expected[number - 1] for number in training.numbers]
    for row in training.frame[::40].iter_rows(named=True):
        earlier = PAST.filter(pl.col("day") < row["day"], machine=row["machine"], failure=1)["day"].max()
        days = earlier and (row["day"] - earlier).days
        assert row["machine: days since last positive"] == (days if days and days <= 90 else None)
    assert "has such a row within the next 7 days" in summary_text.learned_from(result)[0]


def test_evaluate_gives_what_a_replay_does(result):
    result.model.save("m.rarekin")
    model, flagged = Model.load("m.rarekin"), []
    found = model.evaluate(LATER.sample(fraction=1, shuffle=True, seed=0))
    by_machine = model.evaluate(LATER, by="machine").table()
    for day in LATER.partition_by("day"):
        flagged += (model.predict(day.drop("failure")).table()["prediction"] == 1).to_list()
        model = model.with_history(day)
    rows = LATER.with_columns(
        flagged=pl.Series(flagged), truth=pl.Series(by_loop(LATER["day", "machine", "failure"].rows(), WEEK))
    )
    waits = []
    for day, machine in rows.filter(pl.col("day") > LATER["day"][0], failure=1)["day", "machine"].rows():
        flags = rows.filter("flagged", pl.col("day").is_between(day - WEEK, day, "left"), machine=machine)
        waits.append((day - flags["day"].min()).days if len(flags) else None)
    warned, in_vain = [wait for wait in waits if wait], rows.filter("flagged", truth=0)
    expected = {
        "rows": rows["truth"].count(),
        "caught": len(rows.filter("flagged", truth=1)),
        "false_alarms": len(in_vain),
        "failures": len(waits),
        "warned": len(warned),
        "warning_time": statistics.median(warned),
        "false_alarms_per_entity": len(in_vain) / 8,
    }
    assert min(expected.values()) > 0
    assert found.table()[list(expected)].row(0, named=True) == expected
    assert by_machine["false_alarms_per_entity"].to_list() == [
        len(in_vain.filter(machine=f"M{n}")) for n in range(8)
    ]
    assert by_machine["failures", "warned"].sum().row(0) == (len(waits), len(warned))
    write_report(found, "page.html")
    with open("page.html", encoding="utf-8") as page:  # noqa: PTH123
        assert f"It warned of {len(warned)} of {len(waits)} failures" in page.read()


def test_an_update_is_a_fit_on_the_whole_log(result):
    updated, whole = result.model.update(LATER), fit(LOG, "failure", **ROLES).model
    assert_frame_equal(updated.model.training.frame, whole.training.frame)
    assert updated.before.table()["caught", "rows"].equals(
        result.model.evaluate(LATER).table()["caught", "rows"]
    )


def test_review_lists_each_machines_latest_row(result, monkeypatch):
    monkeypatch.setattr("rarekin.tables.formats.columnar.BATCH_CELLS", 2000)
    shuffled = LATER.sample(fraction=1, shuffle=True, seed=0)
    latest = LATER.with_columns(risk=result.model.predict(LATER).table()["p_1"]).group_by("machine").last()
    listed = result.model.review(shuffled, per="machine").table()
    assert_frame_equal(
        listed["machine", "day", "risk"],
        latest["machine", "day", "risk"],
        check_row_order=False,
        check_dtypes=False,
    )
    assert (
        result.model.review(shuffled, 2, per="machine").table()["risk"].to_list()
        == listed["risk"].top_k(2).sort(descending=True).to_list()
    )


def test_only_rows_whose_outcome_is_unknown_are_undecided(result):
    assert result.model.review(PAST, 500).rows["day"].n_unique() == 7


def test_what_an_update_cannot_do_is_said(result, monkeypatch):
    verdicts = result.model.review(LATER, 3).table().with_columns(verdict=pl.lit("yes"))
    with pytest.raises(RarekinError, match="outcome comes from the later rows"):
        result.model.update(labels=verdicts)
    with pytest.raises(RarekinError, match="longer stretch"):
        result.model.evaluate(LATER[:40])
    monkeypatch.setattr(history, "MAX_KEPT_ROWS", 500)
    with pytest.raises(RarekinError, match=r"horizon='7d'\)` on the whole log"):
        fit(PAST, "failure", **ROLES).model.update(LATER)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"time": None}, "horizon needs time and entity"),
        ({"entity": None}, "horizon needs time and entity"),
        ({"horizon": "200d"}, "The log spans 139 days"),
        ({"horizon": 7}, "horizon needs a unit"),
        ({"horizon": "0d"}, "longer than 0"),
        ({"horizon": "soon"}, "how far to look ahead"),
        ({"target": "vibration", "method": "rare", "set": None}, "predicts numbers"),
        ({"target": None, "method": "rare", "set": None}, "Blanks are unknown"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(RarekinError, match=message):
        fit(PAST, **{"target": "failure"} | ROLES | changes)
