"""`update` keeps its question and its rows, and `forget` leaves no trace."""

import os
import stat
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin import Model, RarekinError, fit, write_report
from tests.conftest import invented_claims

PAST, NEW = invented_claims(120, 1), invented_claims(60, 1001)


def knn(table=PAST, **flags):
    return fit(table, "outcome", method="knn", **{"id": "claim"} | flags).model


def content(model):
    model.save("saved.rarekin")
    with zipfile.ZipFile("saved.rarekin") as archive:
        return b"".join(map(archive.read, archive.namelist())).lower()


def counts(result):
    return result.added, result.replaced, result.model.training.n_rows


@pytest.mark.parametrize("flags", [{}, {"id": None, "drop": "claim"}, {"group": "claim"}])
def test_a_retry_or_a_cumulative_export_adds_nothing_twice(flags):
    once = knn(**flags).update(NEW)
    assert counts(once) == (60, 0, 180)
    for again in (NEW, NEW[5:6], pl.concat([NEW, PAST]).reverse()):
        assert once.model.update(again).model is once.model
    assert counts(knn(**flags).update(pl.concat([PAST, NEW]))) == (60, 0, 180)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_rows_that_repeat_by_nature_are_all_added_but_only_once(seed):
    random = np.random.default_rng(seed)
    table = pl.DataFrame(random.integers(2, size=(140, 3)), ["a", "b", "outcome"])
    once = knn(table[:100], id=None).update(table[100:])
    assert counts(once) == (40, 0, 140)
    assert counts(once.model.update(table[100:])) == counts(once.model.update(table)) == (0, 0, 140)


def test_ids_that_restart_or_name_customers_replace_nothing():
    restarted = NEW.with_columns(claim=PAST["claim"][:60])
    result = knn().update(restarted)
    assert counts(result) == (60, 0, 180)
    assert "quite other values: 60" in " ".join(result.notes)
    assert counts(result.model.update(restarted)) == (0, 0, 180)
    customers = pl.format("C{}", pl.int_range(pl.len()) % 30)
    assert counts(knn(PAST.with_columns(claim=customers)).update(NEW[:20].with_columns(claim=customers))) == (
        20,
        0,
        140,
    )


@pytest.mark.parametrize(
    "spelled", [pl.col("claim").cast(pl.Int64), " " + pl.col("claim"), pl.col("claim").cast(pl.Float64)]
)
def test_a_correction_is_found_however_its_id_is_spelled(spelled):
    corrected = PAST[:5].with_columns(spelled.alias("claim"), amount=pl.lit(1.5))
    result = knn().update(corrected)
    assert counts(result) == (0, 5, 120)
    assert result.model.training.frame["amount"][:6].to_list() == [1.5] * 5 + [PAST["amount"][5]]


def test_ids_that_differ_by_case_alone_stay_apart():
    model = knn(PAST.with_columns(PAST["claim"].clone().scatter([0, 1], ["aBcd", "AbCD"])))
    assert counts(model.update(PAST[:1].with_columns(claim=pl.lit("aBcd"), age=1))) == (0, 1, 120)
    with pytest.raises(RarekinError, match="may be different rows"):
        model.update(forget="aBcd")
    assert model.update(forget="claim==aBcd").model.training.frame["claim"][0] == "AbCD"
    assert b"abcd" not in content(model.update(forget=["aBcd", "AbCD"]).model)


def test_the_question_never_changes_by_itself():
    frauds = invented_claims(900, 2001).filter(outcome="fraud")
    model = knn().update(frauds).model
    assert model.training.totals.rows[0] > model.training.totals.rows[1]
    assert model.labels[model.task.positive] == "fraud"
    unsure = NEW.with_columns(NEW["outcome"].clone().scatter([0, 1], ["unsure", "Pending"]))
    assert knn().update(unsure).model.labels == ["fraud", "ok"]
    assert knn().update(unsure).added == 58
    with pytest.raises(RarekinError, match="has the label 'froad'"):
        knn().update(NEW.with_columns(NEW["outcome"].clone().scatter(0, "froad")))


@pytest.mark.parametrize("word", ["unknown", "NA", "Pending", "unsure", "-", " "])
def test_a_label_that_says_not_known_is_no_class(word):
    table = PAST.with_columns(PAST["outcome"].clone().scatter([0, 1, 2], word))
    table.write_csv("t.csv")
    for source in (table, "t.csv"):
        for positive in (None, "fraud"):
            model = knn(source, positive=positive)
            assert (model.labels, model.training.n_rows) == (["fraud", "ok"], 117)
    if word.strip():
        assert word in knn("t.csv", positive=word).labels


def test_a_list_of_ids_overturns_no_known_positive():
    both, found = pl.concat([PAST, NEW]), NEW.filter(outcome="fraud")
    model = knn().update(both.drop("outcome"), found[["claim"]]).model
    assert model.training.frame["outcome"].equals(both["outcome"])
    with pytest.raises(RarekinError, match="would raise every risk"):
        knn().update(NEW.drop("outcome"), found["claim", "outcome"])
    figures = (
        knn().evaluate(NEW.drop("outcome"), labels).table() for labels in (found["claim", "outcome"], NEW)
    )
    assert next(figures).equals(next(figures))
    only_positives = NEW.with_columns(pl.col("outcome").replace("ok", None))
    assert knn().evaluate(only_positives).table()["precision"][0] is None


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_a_forgotten_name_leaves_every_spelling_and_every_mention(method):
    firms = pl.Series([f"firm{n // 3}" for n in range(120)]).scatter(
        [0, 1, 2], ["Acme", "ACME ", "\uff21cme"]
    )
    remarks = pl.Series(
        [f"the parcel was {word} on day {n % 7}" for n, word in enumerate(["lost", "late"] * 60)]
    )
    table = PAST.with_columns(firm=firms, remark=remarks.scatter(50, "a friend of acme, acme said"))
    result = fit(table, "outcome", id="claim", group="firm", method=method).model.update(forget="acme")
    assert (result.forgotten, result.forgotten_ids) == (3, PAST["claim"][:3].to_list())
    assert b"cme" not in content(result.model)


def test_what_cannot_be_forgotten_for_sure_stops():
    table = PAST.with_columns(customer=pl.int_range(120) // 4, secret=pl.format("tax-{}x", pl.col("amount")))
    model = knn(table, group="customer")
    with pytest.raises(RarekinError, match="stands in several columns"):
        model.update(forget=17)
    with pytest.raises(RarekinError, match="keeps no column 'secret'"):
        model.update(forget=f"secret={table['secret'][0]}")


@pytest.mark.parametrize("method", ["rare", "knn", "detector"])
def test_a_column_that_is_not_learned_from_is_neither_kept_nor_needed(method):
    secrets = [f"{a}-{b}" for a, b in np.random.default_rng(0).integers(10**4, 10**5, (120, 2))]
    model = fit(PAST.with_columns(ssn=pl.Series(secrets)), "outcome", id="claim", method=method).model
    write_report(model.review(NEW, 3), "page.html")
    shown = (
        content(model)
        + Path("page.html").read_bytes()
        + model.explain(NEW, top=3).table().write_csv().encode()
    )
    assert not any(secret.encode() in shown for secret in secrets)
    assert Model.load("saved.rarekin").update(NEW).added == 60


def test_an_update_brings_back_no_column_that_the_model_left_out():
    random = np.random.default_rng(0)
    shop, words = random.integers(100, size=1200), random.choice(["red", "blue", "green", "grey"], (1200, 3))
    table = pl.DataFrame(
        {
            "shop": [f"s{each}" for each in shop],
            "size": (size := random.integers(3, size=1200)),
            "remark": [f"{' '.join(each)} {at % 50}" for at, each in enumerate(words)],
            "y": random.random(1200) < np.where(shop % 5, 0.03, 0.6) + 0.2 * (size > 1),
        }
    )
    model = fit(table[:1000], "y").model
    assert model.update(table[1000:]).model.inputs == model.inputs == ["shop", "size"]


def test_two_updates_cannot_undo_each_other_and_no_draft_stays():
    knn().save("m.rarekin")
    adding, forgetting = Model.load("m.rarekin"), Model.load("m.rarekin")
    Path(".m.rarekin.0123abcd.part").write_bytes(Path("m.rarekin").read_bytes())
    later = forgetting.update(forget="00007").model
    later.save("m.rarekin")
    with pytest.raises(RarekinError, match="has changed since"):
        adding.update(NEW).model.save("m.rarekin")
    later.update(NEW).model.save("m.rarekin")
    assert Model.load("m.rarekin").training.n_rows == 179
    assert [path.name for path in Path().iterdir()] == ["m.rarekin"]


def test_a_new_fit_replaces_its_like_and_keeps_a_model_that_has_learned_since():
    knn().save("m.rarekin")
    knn(NEW).save("m.rarekin")
    assert [path.name for path in Path().iterdir()] == ["m.rarekin"]
    Model.load("m.rarekin").update(PAST).model.save("m.rarekin")
    knn().save("m.rarekin")
    assert Model.load("m.kept-1.rarekin").training.n_rows == 180


@pytest.mark.parametrize("name", ["list.csv", "list.xlsx", "list.parquet"])
def test_only_an_untouched_output_is_replaced(name):
    model = knn()
    for top in (1, 2):
        model.review(NEW, top).write(name)
    assert len(list(Path().iterdir())) == 1
    Path(name).write_bytes(edited := Path(name).read_bytes()[:-1] + b"!")
    model.review(NEW, 3).write(name)
    assert Path(name.replace(".", ".kept-1.")).read_bytes() == edited


@pytest.mark.skipif(os.name != "posix", reason="Needs file modes")
@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o644, 0o644)])
def test_what_holds_rows_is_no_more_readable_than_their_source(mode, expected):
    PAST.write_csv("past.csv")
    Path("past.csv").chmod(mode)
    if os.geteuid() == 0:
        os.chown("past.csv", -1, 54321)
    usual = os.umask(0o022)
    try:
        knn("past.csv").save("m.rarekin")
        model = Model.load("m.rarekin")
        model.review(NEW, 2).write("list.xlsx")
        write_report(model.explain(NEW, top=1), "page.html")
        model.update(NEW).model.save("new.rarekin")
    finally:
        os.umask(usual)
    for name in ("m.rarekin", "list.xlsx", "page.html", "new.rarekin"):
        assert stat.S_IMODE(Path(name).stat().st_mode) == expected
        assert mode != 0o640 or Path(name).stat().st_gid == Path("past.csv").stat().st_gid
