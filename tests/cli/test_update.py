import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from rarekin import KNeighborsClassifier, Model, load, save
from rarekin.estimators.history import encoder
from rarekin.estimators.rare import sampling
from rarekin.workflow import fit as fitting
from tests.storage.conftest import Parts
from tests.storage.keeping import FORMAT_1, invented, invented_log

KNN = ("--method", "knn", "--set", "n_neighbors=7", "--goal", "f1")
FIT = ("--target", "outcome", "--id", "claim")


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


@pytest.fixture
def months(claims, write):
    """Two months with remarks, branches, days, weights, and a column that is empty in the first."""
    both = pl.concat([claims.past[:200], claims.new[:100]])
    random, n = np.random.default_rng(0), len(both)
    words = random.choice(["glass", "broken", "stolen", "bike", "water", "in", "the", "cellar"], (n, 6))
    both = both.with_columns(
        remark=pl.Series(map(" ".join, words)),
        branch=pl.Series(random.integers(40, size=n)),
        day=np.datetime64("2024-01-01") + np.arange(n),
        times=pl.Series(random.integers(1, 4, n)),
        score=pl.Series([None] * 200 + random.normal(size=100).round(2).tolist(), dtype=pl.Float64),
    )
    both[210, "channel"], both[211, "channel"], both[212, "channel"] = "Fax", "Fax", "FAX "
    both[220, "channel"], both[230, "age"] = "WEB", None
    both[:200].write_csv("one.csv")
    both[200:].write_csv("two.csv")
    both.write_csv("both.csv")
    return both


@pytest.mark.parametrize(
    "options",
    [
        (
            "--seed",
            3,
            "--goal",
            "recall=0.8",
            "--group",
            "branch",
            "--weight",
            "times",
            "--drop",
            "day",
            "--drop",
            "remark",
        ),
        (*KNN, "--time", "day", "--base-rate", "3%"),
        ("--method", "c45", "--positive", "ok", "--drop", "remark", "--text", "branch"),
    ],
    ids=["rare", "knn", "c45"],
)
def test_an_update_is_a_fit_on_the_combined_table(options, rarekin, months):
    rarekin("fit", "one.csv", *FIT, *options)
    rarekin("fit", "both.csv", *FIT, *options)
    said = rarekin("update", "one.rarekin", "two.csv").stderr
    assert "How the old model did on the 100 new rows" in said
    assert "Added 100 rows and replaced 0" in said
    assert (
        rarekin("predict", "one.rarekin", "both.csv").stdout
        == rarekin("predict", "both.rarekin", "both.csv").stdout
    )


def test_several_tables_are_one_whatever_their_formats(rarekin, months):
    months[200:].select(reversed(months.columns)).rename({"age": "Age"}).write_parquet("two.parquet")
    rarekin("fit", "both.csv", *FIT, *KNN)
    rarekin("fit", "one.csv", "two.parquet", *FIT, *KNN)
    assert (
        rarekin("predict", "one.rarekin", "both.csv").stdout
        == rarekin("predict", "both.rarekin", "both.csv").stdout
    )


def test_several_tables_need_the_same_columns_and_errors_name_their_table(rarekin, months):
    months[200:].drop("age").write_csv("short.csv")
    assert "short.csv lacks 'age' of one.csv" in rarekin("fit", "one.csv", "short.csv", *FIT, expect=2).stderr
    assert "short.csv lacks 'age' of one.csv" in rarekin("fit", "short.csv", "one.csv", *FIT, expect=2).stderr
    rarekin("fit", "short.csv", "one.csv", *FIT, *KNN, "--drop", "age")
    assert "given twice" in rarekin("fit", "one.csv", "./one.csv", *FIT, expect=2).stderr
    months[200:].with_columns(months[200:, "amount"].cast(pl.String).scatter(4, "lots")).write_csv("bad.csv")
    assert "line 6 of bad.csv" in rarekin("fit", "one.csv", "bad.csv", *FIT, expect=2).stderr


def test_a_known_id_is_replaced_unless_the_new_row_has_no_label(rarekin, months):
    old = months[:200]
    corrected = old[:20].with_columns(outcome=pl.Series(["fraud"] * 15 + [None] * 5))
    corrected.write_csv("corrected.csv")
    pl.concat([corrected[:15], old[15:]]).write_csv("expected.csv")
    rarekin("fit", "one.csv", *FIT, *KNN)
    rarekin("fit", "expected.csv", *FIT, *KNN)
    said = rarekin("update", "one.rarekin", "corrected.csv", "-o", "new.rarekin").stderr
    assert "Added 0 rows and replaced 13" in said
    assert "old model did" not in said
    predicted = [
        rarekin("predict", f"{name}.rarekin", "both.csv").stdout for name in ("new", "expected", "one")
    ]
    assert predicted[0] == predicted[1] != predicted[2]


def test_an_id_that_names_a_group_replaces_nothing(rarekin, months):
    rarekin("fit", "one.csv", "--target", "outcome", "--id", "branch", "--group", "branch", *KNN)
    assert "from 300 rows" in rarekin("update", "one.rarekin", "two.csv").stderr


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_a_forgotten_row_leaves_no_byte_and_no_effect(method, rarekin, months):
    secret = months[:3].with_columns(
        claim=pl.Series(["X-77123", "X-77123", "X-88456"]),
        remark=pl.lit("the zanzibar bike in the zanzibar cellar"),
        channel=pl.lit("pigeon"),
        amount=pl.lit(987654.25),
    )
    pl.concat([months[:200], secret]).write_csv("more.csv")
    for table in ("more.csv", "one.csv"):
        rarekin("fit", table, *FIT, "--drop", "day", "--keep", "remark", "--method", method)
    traces = [b"X-77123", b"X-88456", b"zanzibar", b"pigeon", b"987654", np.float64(987654.25).tobytes()]
    assert all(trace in unpacked("more.rarekin") for trace in traces)
    assert (
        "Forgot 3 rows"
        in rarekin("update", "more.rarekin", "--forget", "X-77123", "--forget", " x-88456").stderr
    )
    assert not any(trace in unpacked("more.rarekin") for trace in traces)
    assert unpacked("more.rarekin") == unpacked("one.rarekin")


def test_rows_can_be_forgotten_by_their_group_or_by_any_column(rarekin, months):
    rarekin("fit", "both.csv", *FIT, *KNN, "--group", "branch")
    n_branch = (months["branch"] == 7).sum()
    assert (
        f"Forgot {n_branch} rows"
        in rarekin("update", "both.rarekin", "--forget", "branch=7", "-o", "a.rarekin").stderr
    )
    said = rarekin("update", "both.rarekin", "--forget", "Channel=fax", "-o", "b.rarekin").stderr
    assert "Forgot 3 rows" in said
    assert "both.rarekin still holds the forgotten rows" in said


def test_an_id_that_other_rows_mention_is_taken_out_there(rarekin, months):
    months[5, "remark"] = "see claim 00002"
    months.write_csv("both.csv")
    rarekin("fit", "both.csv", *FIT, *KNN)
    assert (
        "'00002' also stood in other rows, in 'remark'"
        in rarekin("update", "both.rarekin", "--forget", "00002").stderr
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a table"),
        (["--forget", "00002", "--forget", "0000x"], "No row of the model has '0000x' in 'claim'"),
        (["--forget", "outcome=fraud"], "only one class"),
        (["--forget", "outcome=fraud", "--forget", "outcome=ok"], "No row would be left"),
        (["short.csv"], "short.csv has no column 'outcome'"),
        (["unlabelled.csv"], "No row of unlabelled.csv has a label"),
        (["two.csv", "-o", "two.csv"], "shouldn't end in .csv"),
        (["two.csv", "--report", "no/page.html"], "no folder"),
    ],
)
def test_a_mistake_leaves_the_old_model_whole(arguments, message, rarekin, claims, months):
    shutil.copy(claims.model("knn"), "m.rarekin")
    months[200:].drop("outcome").write_csv("short.csv")
    months[200:].with_columns(outcome=None).write_csv("unlabelled.csv")
    assert message in rarekin("update", "m.rarekin", *arguments, expect=2).stderr.splitlines()[-1]
    assert Path("m.rarekin").read_bytes() == claims.model("knn").read_bytes()


def test_an_interrupted_fit_leaves_the_old_model_whole(rarekin, claims, months, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    shutil.copy(claims.model("knn"), "m.rarekin")
    monkeypatch.setattr(fitting, "_cross_validated", interrupt)
    rarekin("update", "m.rarekin", "two.csv", expect=130)
    assert Path("m.rarekin").read_bytes() == claims.model("knn").read_bytes()


def test_a_model_from_python_is_refused(rarekin, months):
    save(KNeighborsClassifier().fit(months[["amount"]], months["outcome"]), "m.rarekin")
    assert "saved from Python" in rarekin("update", "m.rarekin", "two.csv", expect=2).stderr


def test_a_file_of_format_1_is_fitted_again_with_its_settings(rarekin, write):
    old, new = invented(60, 1), invented(40, 3)
    new.write_csv("new.csv")
    pl.concat([old, new]).drop("two", "cost").write_csv("both.csv")
    rarekin("update", FORMAT_1 / "fit-knn.rarekin", "new.csv", "-o", "m.rarekin")
    rarekin(
        "fit",
        "both.csv",
        "--id",
        "id",
        "--target",
        "three",
        "--positive",
        "fault",
        "--method",
        "knn",
        "--goal",
        "balanced",
    )
    assert (
        rarekin("predict", "m.rarekin", "new.csv").stdout
        == rarekin("predict", "both.rarekin", "new.csv").stdout
    )


def test_a_file_of_format_1_without_its_time_column_says_what_to_run(rarekin, write):
    parts = Parts(FORMAT_1 / "fit-knn.rarekin")
    parts.manifest["table"]["held_out"]["held_out.basis"] = "time"
    said = rarekin("update", parts.write("m.rarekin"), "--forget", "1-001", expect=2).stderr
    flags = "--target three --positive fault --id id --method knn --goal balanced --time COL"
    assert f"`rarekin fit TABLE... {flags}`" in said


def test_a_regressor_is_updated_too(rarekin, months):
    fit = (
        "--target",
        "amount",
        "--id",
        "claim",
        "--method",
        "knn-regressor",
        "--weight",
        "times",
        "--drop",
        "remark",
    )
    rarekin("fit", "one.csv", *fit)
    rarekin("fit", "both.csv", *fit)
    assert "Mean error" in rarekin("update", "one.rarekin", "two.csv").stderr
    rows = months.drop("claim", "amount", "times", "remark")
    np.testing.assert_allclose(load("one.rarekin").predict(rows), load("both.rarekin").predict(rows))


def test_outcomes_may_come_in_a_file_of_ids(rarekin, months):
    months[200:].drop("outcome").write_csv("rows.csv")
    months[200:].select("claim", "outcome").reverse().write_csv("outcomes.csv")
    rarekin("fit", "one.csv", *FIT, *KNN)
    rarekin("update", "one.rarekin", "two.csv", "-o", "a.rarekin")
    rarekin("update", "one.rarekin", "rows.csv", "--labels", "outcomes.csv", "-o", "b.rarekin")
    assert unpacked("a.rarekin") == unpacked("b.rarekin")


def test_a_sample_says_what_it_cannot_do_and_is_exact_given_the_table(rarekin, answers, write, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_KEPT", 300)
    monkeypatch.setattr(fitting, "MAX_WHOLE_TABLE_BYTES", 0)
    table = invented(3000, 1).select("id", "size", "speed", y=pl.col("cost") > 3)
    table.write_csv("all.csv")
    table[1:].write_csv("less.csv")
    for name in ("all", "less"):
        assert (
            "similar cases come from those"
            in rarekin("fit", f"{name}.csv", "--target", "y", "--id", "id").stderr
        )
    kept = Model.load(Path("all.rarekin")).training.frame["id"]
    assert len(kept) < 1500
    assert set(answers("explain", "all.rarekin", "less.csv", "--top", 3)["neighbour"].drop_nulls()) <= set(
        kept
    )

    outside = table["id"].filter(~table["id"].is_in(kept.implode()))[-1]
    said = rarekin(
        "update", "all.rarekin", "--forget", kept[-1], "--forget", outside, "-o", "a.rarekin"
    ).stderr
    assert "keeps only a sample" in said
    assert not any(id_.encode() in unpacked("a.rarekin") for id_ in (kept[-1], outside))
    assert answers("predict", "a.rarekin", "all.csv")["p_true"].mean() == pytest.approx(
        table["y"].mean(), rel=0.15
    )

    said = rarekin("update", "all.rarekin", "all.csv", "--forget", table["id"][0], "-o", "b.rarekin").stderr
    assert "keeps only a sample" not in said
    assert answers("predict", "b.rarekin", "all.csv").equals(answers("predict", "less.rarekin", "all.csv"))


def test_a_sample_of_codes_needs_the_other_rows(rarekin, write, monkeypatch):
    monkeypatch.setattr(sampling, "_MIN_KEPT", 300)
    table = invented(2000, 1).select(
        "id", "size", y=pl.col("cost") > 3.2, shop=pl.format("S{}", pl.int_range(2000) % 400)
    )
    table.write_csv("all.csv")
    table[1:].write_csv("less.csv")
    for name in ("all", "less"):
        assert (
            "come from a sample"
            in rarekin("fit", f"{name}.csv", "--target", "y", "--id", "id", "--keep", "shop").stderr
        )
    rarekin("update", "all.rarekin", "--forget", table["id"][0], "-o", "new.rarekin")
    rows = table["size", "shop"][:50]
    np.testing.assert_array_equal(*(load(f"{name}.rarekin").predict_proba(rows) for name in ("new", "less")))

    parts = Parts("all.rarekin")  # As that of a table that is too large to keep.
    parts.manifest["table"]["past"]["others"] = None
    refusal = rarekin("update", parts.write("large.rarekin"), "--forget", table["id"][0], expect=2).stderr
    assert "codes in 'shop' again. Nothing was changed: give `update` the original table" in refusal


EVENTS = ("--target", "label", "--time", "time", "--entity", "machine", "--label-delay", "6h", *KNN)


@pytest.fixture
def log(write):
    """Its first part ends with rows that have no label yet. The second starts with those, labelled."""
    log = invented_log(400, 1)["id", "time", "machine", "size", "label"]
    log[:300].with_columns(label=pl.when(pl.int_range(300) < 290).then("label")).write_csv("one.csv")
    log[290:].write_csv("two.csv")
    log.write_csv("both.csv")
    invented_log(30, 2, first_hour=400).write_csv("next.csv")
    return log


@pytest.mark.parametrize("id_", ["--id", "--drop"])
def test_an_update_of_a_log_is_a_fit_on_the_whole_log(id_, rarekin, log):
    for table in ("one.csv", "both.csv"):
        rarekin("fit", table, *EVENTS, id_, "id")
    rarekin("update", "one.rarekin", "two.csv")
    updated, fitted = (rarekin("predict", f"{name}.rarekin", "next.csv").stdout for name in ("one", "both"))
    assert updated == fitted


def test_a_log_needs_no_column_but_its_time_and_entity(rarekin, log):
    for name in ("one", "two"):
        pl.read_csv(f"{name}.csv").drop("id", "size").write_csv(f"{name}.csv")
    assert (
        "Warning: Col"
        not in rarekin("fit", "one.csv", *EVENTS, "--id", "machine", "--report", "p.html").stderr
    )
    rarekin("update", "one.rarekin", "two.csv")
    for command in ("predict", "review", "evaluate", "drift"):
        assert rarekin(command, "one.rarekin", "next.csv").stdout.count("\n") > 1


@pytest.mark.parametrize("kept_rows", [50_000, 100])
def test_a_forgotten_entity_leaves_the_history(kept_rows, rarekin, log, monkeypatch):
    monkeypatch.setattr(encoder, "MIN_KEPT_ROWS", kept_rows)
    long = invented_log(1500, 1).select(log.columns).with_columns(pl.col("machine").replace("M3", "Zanzibar"))
    long[:1400].write_csv("one.csv")
    long[1400:].write_csv("two.csv")
    rarekin("fit", "one.csv", *EVENTS, "--id", "id")
    said = rarekin("update", "one.rarekin", "two.csv", "--forget", "machine=Zanzibar").stderr
    assert ("keeps only the end of its log" in said) == (kept_rows == 100)
    kept, own = unpacked("one.rarekin"), long.filter(machine="Zanzibar")["id"]
    assert not any(trace.encode() in kept for trace in ["Zanzibar", *own.tail(20)])
    assert Model.load(Path("one.rarekin")).history.rows["id"][-1] == long["id"][-1]
