import datetime as dt
import math
import statistics

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import rarekin
from rarekin import HistoryEncoder, RarekinError
from rarekin.core import notes
from rarekin.estimators.history import encoder as encoder_module

START = dt.datetime(2024, 1, 1)
COLUMNS = {"time": pl.Int64, "card": pl.String, "shop": pl.Int64, "amount": pl.Float64, "y": pl.Int64}
ROWS = st.tuples(
    st.none() | st.integers(0, 40) | st.integers(0, 40),
    st.sampled_from(["a", "a", "b", "c", None]),
    st.sampled_from([1, 2, None]),
    st.sampled_from([None, 0.0, 0.1, 1e9 + 0.5, 1e18]) | st.integers(-5, 20).map(float),
    st.sampled_from([0, 1, 1, None]),
)


@pytest.fixture(autouse=True)
def told():
    with notes.collected() as messages:
        yield messages


def payments(n_rows=600, days=60, seed=0):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(days * 86_400, size=n_rows))
    return pl.DataFrame(
        {
            "time": np.datetime64(START, "ms") + seconds * np.timedelta64(1, "s"),
            "card": random.integers(8, size=n_rows),
            "amount": random.gamma(2, 20, n_rows).round(2),
            "kind": random.choice(["food", "fuel", "travel"], n_rows),
            "y": np.where(random.random(n_rows) < 0.2, "fraud", "ok"),
        }
    )


LOG = payments()
X, Y = LOG.drop("y"), LOG["y"]


def encoder(delay="3d"):
    return HistoryEncoder("time", ["card"], delay)


def by_loop(rows, row, feature, longest, start, delay):
    """One feature of one row, straight from its definition in the manual."""
    kind, entity, column, window = feature
    now = row["time"]
    if now is None or row[entity] is None:
        return None
    past = [r for r in rows if r[entity] == row[entity] and r["time"] is not None and r["time"] < now]
    inside = [r for r in past if r["time"] >= now - window]
    previous = max((r["time"] for r in inside), default=None)
    if kind == "count":
        covered = min((now - start) / window, 1)
        return len(inside) / covered if covered >= 0.25 else None
    if kind == "gap":
        return None if previous is None else now - previous
    if not column:
        known = [r for r in past if r["y"] is not None and delay <= now - r["time"] <= delay + window]
        return of_labels(kind, sorted((r["time"], r["y"]) for r in known), now)

    value = row[column]
    values = [r[column] for r in inside if r[column] is not None]
    if kind == "repeat":
        return values.count(value) / len(values) if values and value is not None else None
    if kind == "change":
        last = [r[column] for r in inside if r["time"] == previous and r[column] is not None]
        return value - statistics.mean(last) if last and value is not None else None
    usual = [r[column] for r in past if r["time"] >= now - longest and r[column] is not None]
    return of_numbers(kind, value, values, usual) if values else None


def of_labels(kind, known, now):
    positives = [time for time, label in known if label]
    if kind == "recency":
        return now - positives[-1] if positives else None
    if kind == "run":
        last_negative = max((time for time, label in known if not label), default=-1)
        return max((now - time for time in positives if time > last_negative), default=0)
    since = known[-3:][0][0] if known and kind == "latest" else -1
    return statistics.mean(label for time, label in known if time >= since) if known else None


def of_numbers(kind, value, values, usual):
    mean, deviation = statistics.mean(usual), statistics.pstdev(usual)
    if kind == "mean":
        return statistics.mean(values)
    if kind == "spread":
        return statistics.pstdev(values) / deviation if len(values) > 1 and deviation else None
    value = statistics.mean(values) if kind == "trend" else value
    if value is None:
        return None
    if kind == "ratio":
        return np.clip(value / mean, -1000, 1000) if mean > 1e-12 * deviation else None
    if len(usual) < 2:
        return None
    if not deviation:
        return 0 if value == mean else math.copysign(100, value - mean)
    return np.clip((value - mean) / deviation, -100, 100)


@settings(max_examples=30, phases=[Phase.generate])
@given(st.lists(ROWS, min_size=15, max_size=50), st.sampled_from([0, 1, 2.5, 6]), st.integers(0, 45))
def test_every_feature_equals_a_plain_loop(drawn, delay, cut):
    drawn = [(0, "a", 1, 1.0, 0), (1, "a", 2, 2.5, 1), (2, "a", 1, 1.5, 0)] * 3 + drawn  # So that all vary.
    log = pl.DataFrame(drawn, COLUMNS, orient="row")
    is_old = (log["time"] <= cut + 2).fill_null(False)
    old, new = log.filter(is_old), log.filter(~is_old)
    model = HistoryEncoder("time", ["card", "shop"], delay, pos_label=1)
    with notes.collected():
        made = [model.fit_transform(old.drop("y"), old["y"])]
        made += [model.transform(new.drop("y"), new["y"])] if len(new) else []
    made, rows = pl.concat(made), pl.concat([old, new]).to_dicts()
    assert {"count", "gap", "repeat", "rate", "run"} <= {f.kind for f in model._named.values()}
    for name, feature in model._named.items():
        expected = [by_loop(rows, row, feature, model._windows(feature.entity)[-1], 0, delay) for row in rows]
        expected = np.array(expected, dtype=float)
        np.testing.assert_allclose(made[name].to_numpy(), expected, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("seed", range(3))
def test_later_rows_and_young_labels_change_no_earlier_row(seed):
    log, other = payments(seed=seed), payments(seed=seed + 10)
    model = encoder().fit(log[:300].drop("y"), log[:300]["y"])
    new, last = log[300:], log["time"][450]
    is_young = new["time"] > last - dt.timedelta(days=3)
    changed = new.with_columns(y=pl.when(is_young).then(other["y"][300:]).otherwise("y"))[:151]
    later = other.filter(pl.col("time") > last).with_columns(pl.col("amount") * 1e15)
    changed = pl.concat([changed, later, changed[-1:].with_columns(amount=-1.0)])  # The last one is a tie.
    before, after = (model.transform(table.drop("y"), table["y"])[:151] for table in (new, changed))
    assert_frame_equal(before, after, check_exact=True)

    flipped = new.with_columns(y=pl.when(is_young).then("y").otherwise(pl.lit("fraud")))
    assert not model.transform(flipped.drop("y"), flipped["y"])[:151].equals(before)


def test_the_training_rows_do_not_see_later_values_either():
    changed = pl.concat([LOG[:400], LOG[400:].with_columns(pl.col("amount") * -50, y=pl.lit("ok"))])
    before, after = (encoder().fit_transform(table.drop("y"), table["y"])[:400] for table in (LOG, changed))
    assert_frame_equal(before, after, check_exact=True)


def test_without_a_delay_no_label_is_used():
    assert_frame_equal(encoder(None).fit_transform(X, Y), encoder(None).fit_transform(X))


def test_the_order_of_rows_does_not_matter_even_among_ties():
    log = LOG.with_columns(pl.col("time").dt.date())
    order = np.random.default_rng(0).permutation(len(log))
    shuffled = encoder().fit_transform(log[order].drop("y"), log[order]["y"])
    assert_frame_equal(shuffled, encoder().fit_transform(log.drop("y"), log["y"])[order])


def test_overlapping_rows_count_once_and_real_repeats_twice():
    log = pl.concat([LOG, LOG[::5]]).sort("time")
    X, y = log.drop("y"), log["y"]
    model = encoder().fit(X[:500], y[:500])
    expected = model.transform(X[500:], y[500:])
    assert_frame_equal(model.transform(X[300:], y[300:])[200:], expected)
    assert_frame_equal(model.transform(X[:500]), encoder().fit_transform(X[:500], y[:500]))
    model.partial_fit(X[400:], y[400:]).partial_fit(X[350:].cast({"amount": pl.Float32}))
    assert_frame_equal(model.transform(X[500:]), expected, rel_tol=1e-3, abs_tol=1e-4)
    assert len(model._log) == len(log)


def test_a_label_that_arrives_later_fills_in_its_row():
    pending = Y.clone().scatter(range(450, 500), None)
    model = encoder().fit(X[:500], pending[:500])
    expected = encoder().fit(X[:500], Y[:500]).transform(X[500:])
    assert not model.transform(X[500:]).equals(expected)
    assert_frame_equal(model.partial_fit(X[450:500], Y[450:500]).transform(X[500:]), expected)


def test_a_long_log_is_cut_to_the_rows_that_later_ones_need(monkeypatch, told):
    whole = encoder().fit(X[:550], Y[:550])
    monkeypatch.setattr(encoder_module, "MIN_KEPT_ROWS", 10)
    cut = encoder().fit(X[:550], Y[:550])
    assert len(cut._log) < 0.7 * len(whole._log)
    assert_frame_equal(cut.transform(X[550:], Y[550:]), whole.transform(X[550:], Y[550:]))
    assert not told
    cut.transform(X[300:400])
    assert "The kept history begins at 2024-01-2" in told[0]


@pytest.mark.parametrize(
    ("step", "n_steps", "windows"),
    [
        (np.timedelta64(1000, "ms"), 20_000, ["3 seconds", "30 seconds", "10 minutes", "1 hour"]),
        (np.timedelta64(1, "D"), 60, ["1 day", "7 days", "30 days"]),
        (np.timedelta64(365, "D"), 8, ["1 year", "2 years", "5 years"]),
    ],
)
def test_windows_follow_the_pace_of_the_log(step, n_steps, windows):
    times = np.datetime64("2000-01-01") + np.arange(n_steps).repeat(2) * step
    log = pl.DataFrame({"time": times, "machine": ["a", "b"] * n_steps})
    assert HistoryEncoder("time", "machine").fit(log).windows_ == {"machine": windows}


def test_serial_numbers_prose_and_fixed_attributes_get_no_features():
    idle = X.with_row_index("serial").with_columns(
        remark=pl.format("case {}", "serial"), age=30 + pl.col("card")
    )
    made = encoder(None).fit_transform(idle)
    assert_frame_equal(made.drop("serial", "remark", "age"), encoder(None).fit_transform(X))


def test_a_mistyped_year_leaves_the_windows_alone():
    log = payments(3000).drop("y")
    typos = log.with_columns(log["time"].scatter([0, 1], [dt.datetime(1900, 1, 1), dt.datetime(2204, 1, 1)]))
    assert encoder(None).fit(typos).windows_ == encoder(None).fit(log).windows_


def test_pandas_polars_and_arrow_give_the_same_in_their_own_kind():
    expected = encoder().fit_transform(X, Y)
    frame = X.to_pandas().set_axis(np.arange(len(X))[::-1] // 2)
    made = encoder().fit_transform(frame, Y.to_pandas())
    assert made.index.equals(frame.index)
    assert list(made.columns) == encoder().fit(X, Y).get_feature_names_out().tolist()
    assert_frame_equal(pl.from_pandas(made), expected)
    assert_frame_equal(
        pl.from_arrow(encoder().fit_transform(X.to_arrow(), Y.to_list())).fill_nan(None), expected
    )
    for kind in ("pandas", "polars"):
        with sklearn.config_context(transform_output=kind):
            for table in (X, frame):
                made = encoder().fit_transform(table, Y)
                assert_frame_equal(pl.DataFrame(made).fill_nan(None), expected, check_dtypes=False)


def test_columns_that_arrive_in_another_form_give_the_same(told):
    model = encoder().fit(X[:500], Y[:500])
    expected = model.transform(X[500:], Y[500:]).drop("amount", "kind")
    as_text = X[500:].cast(pl.String).with_columns(pl.col("card").str.zfill(3))
    for other in (as_text, X[500:].cast({"card": pl.Float64, "kind": pl.Categorical})[:, ::-1]):
        assert_frame_equal(model.transform(other, Y[500:]).drop("amount", "kind"), expected)
    assert not told
    model.transform(X[500:].with_columns(card=pl.format("C{}", "card")), Y[500:].replace("fraud", "Y"))
    assert "such as 'Y', count as unknown" in told[0]
    assert "No 'card' of these rows is in the history" in told[1]


def test_a_gap_and_stale_labels_are_noted(told):
    model = encoder().fit(X[:400], Y[:400])
    model.transform(X[400:420])
    assert not told
    model.transform(X[500:])
    model.transform(X[400:])
    assert "The history has a gap of" in told[0]
    assert "call partial_fit" in told[0]
    assert told[1].startswith("The known labels end at")


def test_values_are_put_in_words():
    log = pl.DataFrame({"time": pl.date_range(dt.date(2024, 1, 1), dt.date(2024, 2, 20), eager=True)})
    log = log.with_columns(
        card=1, amount=9.0 + pl.int_range(pl.len()) % 3, kind=pl.Series(["a", "b", "c"] * 17)
    )
    model = encoder("2d").fit(log, np.arange(len(log)) >= 46)
    new = model.transform(log[-1:].with_columns(time=dt.date(2024, 2, 21), amount=60.0, kind=pl.lit("d")))
    said = {model.describe(name, value, "fraud") for name, value in new.row(0, named=True).items()}
    assert said >= {
        None,
        "amount is 6 times this card's 30-day mean",
        "amount is 49 above this card's previous one",
        "this card had 30 rows in the last 30 days",
        "this card's previous row was 1 day earlier",
        "this kind is new for this card in the last 30 days",
        "this card's known outcomes have all been fraud for 5 days",
        "it is a Wednesday",
    }
    assert all(model.describe(name, value) for name in model._named for value in (None, 0.0, -0.5, 1e30))


def test_it_is_saved_alone_and_in_a_pipeline(tmp_path):
    steps = encoder(dt.timedelta(days=3)), rarekin.TableEncoder(), rarekin.KNeighborsClassifier()
    pipeline = make_pipeline(*steps).fit(X[:500], Y[:500])
    rarekin.save(pipeline, tmp_path / "all.rarekin")
    rarekin.save(pipeline[0], tmp_path / "alone.rarekin")
    alone = rarekin.load(tmp_path / "alone.rarekin")
    assert_frame_equal(alone.transform(X[450:], Y[450:]), pipeline[0].transform(X[450:], Y[450:]))
    assert_frame_equal(clone(alone).fit_transform(X, Y), encoder().fit_transform(X, Y))
    assert alone.pos_label_ == "fraud"
    found = rarekin.load(tmp_path / "all.rarekin").predict_proba(X[500:].to_pandas())
    np.testing.assert_array_equal(found, pipeline.predict_proba(X[500:]))


@pytest.mark.parametrize(
    "delay", ["72h", "4320m", " 3 days", "259200s", np.timedelta64(3, "D"), pd.Timedelta("3D")]
)
def test_a_delay_may_be_written_in_many_ways(delay):
    assert_frame_equal(encoder(delay).fit_transform(X, Y), encoder("3d").fit_transform(X, Y))


@pytest.mark.parametrize(
    ("model", "table", "y", "message"),
    [
        (encoder(), X, None, "needs the labels"),
        (encoder(), X, Y[1:], "one label for each of the 600 rows"),
        (encoder(), X, X["amount"], "needs classes"),
        (encoder("7"), X, Y, "needs a unit, as in 7d"),
        (encoder("-1d"), X, Y, "how long a label takes"),
        (encoder("3M"), X, Y, "how long a label takes"),
        (encoder("7d"), X.with_columns(pl.col("time").dt.day()), Y, "holds numbers, not dates"),
        (encoder(), X.with_columns(time=START), Y, "never differs"),
        (encoder(), np.ones((600, 2)), Y, "finds its columns by name"),
        (HistoryEncoder("time", ["cards"]), X, None, "Did you mean 'card'"),
        (HistoryEncoder("time", []), X, None, "one or more columns"),
        (HistoryEncoder("kind", ["card"]), X, None, "dates or numbers"),
    ],
)
def test_mistakes_are_named(model, table, y, message):
    with pytest.raises(RarekinError, match=message):
        model.fit(table, y)
