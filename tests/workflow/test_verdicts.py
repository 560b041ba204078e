"""The loop from no labels: review, give verdicts, update."""

from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from scipy.stats import betabinom
from sklearn.metrics import roc_auc_score

from rarekin import Model, RareClassifier, RareDetector, RarekinError, fit, read_table, write_report
from rarekin.workflow import passes
from tests.conftest import invented_claims
from tests.storage.keeping import invented_log

CLAIMS = invented_claims(600, 1)
ROWS, IS_FRAUD = CLAIMS.drop("outcome"), CLAIMS["outcome"] == "fraud"


@pytest.fixture(scope="module")
def unlabelled():
    return fit(ROWS, id="claim").model


def decided(listed, truth=CLAIMS):
    table = listed.table()
    places = table["row"] - 1 if "row" in table.columns else truth["claim"].search_sorted(table["claim"])
    return table.with_columns(verdict=truth["outcome"].gather(places).replace({"fraud": "yes", "ok": "no"}))


@pytest.mark.parametrize("flags", [{"id": "claim"}, {"drop": "claim"}])
def test_verdicts_teach_and_no_case_is_listed_twice(flags):
    model, seen, hits = fit(ROWS, **flags).model, [], []
    assert isinstance(model.estimator, RareDetector)
    assert model.predict(ROWS).table().columns[1:] == ["score", "unusual"]
    for _ in range(3):
        verdicts = decided(model.review(ROWS, 15))
        verdicts.write_csv("list.csv")
        seen, hits = [*seen, *verdicts[:, 1]], [*hits, (verdicts["verdict"] == "yes").sum()]
        model = model.update(labels="list.csv").model
    assert len(set(seen)) == 45
    assert model.training.totals.rows.tolist() == [555, 45 - sum(hits), sum(hits)]
    assert hits[-1] >= 9 > 15 * IS_FRAUD.mean()
    assert set(model.review(ROWS, 15, all=True).table()[:, 1]) & set(seen)


def test_a_workbook_has_a_drop_down_and_is_read_back(rarekin):
    ROWS.with_columns(score=pl.col("age") * 2, claim="-" + pl.col("claim") + "x").write_csv("t.csv")
    said = rarekin("fit", "t.csv", "--id", "claim", "--report", "fit.html").stderr
    assert "unusual is not the same as bad" in said
    said = rarekin(
        "review", "t.rarekin", "t.csv", "--top", 4, "-o", "list.xlsx", "--report", "list.html"
    ).stderr
    assert "expects" not in said
    book = openpyxl.load_workbook("list.xlsx")
    sheet = book["Review"]
    column = [cell.value for cell in sheet[1]].index("verdict") + 1
    assert sheet.data_validations.dataValidation[0].formula1 == '"yes,no,unsure"'
    for row, verdict in enumerate(["Yes", "no", "unsure"], 2):
        sheet.cell(row, column, verdict)
    book.save("list.xlsx")
    said = rarekin("update", "t.rarekin", "--labels", "list.xlsx").stderr
    assert "Of the 2 reviewed rows, 1 turned out 'yes'" in said
    assert "Recall" not in said
    assert "differ from the training rows" not in said
    assert Model.load("t.rarekin").training.totals.rows.tolist() == [598, 1, 1]


def test_a_verdict_that_means_nothing_is_refused(unlabelled):
    listed = unlabelled.review(ROWS, 2).table()
    with pytest.raises(RarekinError, match="verdict 'yse', which is none of no, yes, unsure"):
        unlabelled.update(labels=listed.with_columns(verdict=pl.Series(["yse", "no"])))
    with pytest.raises(RarekinError, match="Fill in its column 'verdict'"):
        unlabelled.update(labels=listed)


def test_verdicts_on_a_later_table_need_no_other_file(unlabelled):
    later = invented_claims(200, 1001)
    verdicts = decided(unlabelled.review(later.drop("outcome"), 10), later)
    assert unlabelled.update(labels=verdicts).model.training.n_rows == 610
    whole = unlabelled.update(later.drop("outcome"), verdicts["claim", "verdict"]).model
    assert (whole.training.n_rows, whole.training.totals.rows[0]) == (800, 790)
    assert not set(whole.review(later, 10).table()["claim"]) & set(verdicts["claim"])


@pytest.mark.parametrize(
    ("label", "labels"), [("fraud", ["fraud", "no"]), (1, ["0", "1"]), (True, ["false", "true"])]
)
def test_a_few_known_positives_are_enough(label, labels):
    known = IS_FRAUD & (IS_FRAUD.cum_sum() <= 8)
    fitted = fit(ROWS.with_columns(y=pl.when(known).then(pl.lit(label))), "y", id="claim")
    assert (fitted.estimate, fitted.model.labels) == (None, labels)
    verdicts = decided(fitted.model.review(ROWS, 20))
    assert not set(verdicts["claim"]) & set(ROWS["claim"].filter(known))
    assert (verdicts["verdict"] == "yes").sum() >= 8
    assert fitted.model.update(labels=verdicts).model.training.totals.rows[0] == 572


def test_among_few_labels_the_class_to_find_may_be_the_larger():
    known = (IS_FRAUD & (IS_FRAUD.cum_sum() <= 20)) | (pl.int_range(600, eager=True) < 6)
    model = fit(CLAIMS.with_columns(pl.when(known).then("outcome")), "outcome", id="claim").model
    assert model.labels[model.task.positive] == "fraud"


def test_it_becomes_a_classifier_once_the_labels_allow(unlabelled):
    model = unlabelled.update(labels=CLAIMS.select("claim", verdict=IS_FRAUD)).model
    assert isinstance(model.estimator, RareClassifier)
    assert model.predict(ROWS).table().columns[1:] == ["prediction", "p_no", "p_yes", "unusual"]


def test_only_an_audit_speaks_for_the_rows_that_were_not_listed(unlabelled):
    assert unlabelled.evaluate(ROWS, decided(unlabelled.review(ROWS, 20))).table()["recall"][0] is None
    verdicts = decided(unlabelled.review(ROWS, 20, audit=80))
    assert verdicts["audit"].to_list() == [False] * 20 + [True] * 80
    assert verdicts["claim"].n_unique() == 100
    verdicts.write_csv("list.csv")
    k = (verdicts["verdict"][20:] == "yes").sum()
    expected = betabinom.ppf(0.05, 500, k, 81 - k), betabinom.ppf(0.95, 500, k + 1, 80 - k)
    missed = IS_FRAUD.sum() - (verdicts["verdict"] == "yes").sum()
    for found in (unlabelled.evaluate(ROWS, "list.csv"), unlabelled.update(labels="list.csv").before):
        figures = found.table().row(0, named=True)
        assert (figures["missed_low"], figures["missed_high"]) == expected
        assert figures["missed_low"] < missed < figures["missed_high"]
        assert figures["precision"] == (verdicts["verdict"][:20] == "yes").mean()
        write_report(found, "page.html")
        assert "rows that nobody has looked at" in Path("page.html").read_text()


@pytest.mark.parametrize("top", [None, 30])
def test_a_list_that_goes_wrong_is_clearly_worse(top, claims):
    model, new = Model.load(claims.model("rare")), invented_claims(1500, 5001)
    verdicts = decided(model.review(new.drop("outcome"), 30), new)["claim", "verdict"]
    assert not model.evaluate(new.drop("outcome"), verdicts, top=top).worse
    wrong = verdicts.select("claim", outcome=pl.Series(["fraud", "ok", "ok"] * 10))
    assert model.evaluate(new.drop("outcome"), wrong, top=top).worse == ["precision"]


def test_reviewed_rows_do_not_flatter_a_classifiers_estimate(claims):
    model, new = Model.load(claims.model("rare")), invented_claims(1500, 5001)
    result = model.update(labels=decided(model.review(new.drop("outcome"), 50), new))
    assert (result.added, result.is_estimate_older, result.estimate.n_rows) == (50, True, 400)
    result.model.save("m.rarekin")
    assert len(Model.load("m.rarekin").task.held_out.codes) == len(model.task.held_out.codes)


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_a_training_row_is_not_its_own_similar_case(method, claims):
    Model.load(claims.model(method)).review(claims.past, 10).write("list.xlsx")
    similar = read_table("list.xlsx", sheet="Similar cases", ids=["claim", "similar_case"])
    assert similar["claim"].n_unique() == 10
    assert not (similar["claim"] == similar["similar_case"]).any()


def test_listed_rows_are_not_taken_for_a_table_in_another_unit():
    size = np.r_[np.linspace(0.1, 1, 40), np.linspace(100, 200, 960)]
    model = fit(pl.DataFrame({"size": size, "y": size < 2}), "y").model
    listed = model.review(pl.DataFrame({"size": size + 0.01}), 20)
    assert listed.table()["size"].max() < 2
    assert listed.notes == []


def test_a_streamed_table_needs_no_labels(monkeypatch):
    for name in ("STREAMED_ROWS", "STREAMED_CELLS"):
        monkeypatch.setattr(passes, name, 0)
    monkeypatch.setattr("rarekin.estimators.detector.sampling.MAX_DRAWN", 200)
    for name, write in (("t.csv", ROWS.write_csv), ("t.parquet", ROWS.write_parquet)):
        write(name)
        model = fit(name, id="claim").model
        verdicts = decided(model.review(name, 10))
        later = model.update(labels=verdicts).model
        assert later.training.totals.rows[1:].sum() == 10
        assert later.update(labels=verdicts).model is later
        assert not set(later.review(name, 10).table()["claim"]) & set(verdicts["claim"])


def test_a_log_needs_no_labels():
    log = invented_log(300, 1)["id", "time", "machine", "size"]
    model = fit(log, id="id", time="time", entity="machine", label_delay="6h").model
    verdicts = model.review(log, 4).table().with_columns(verdict=pl.Series(["yes", "no"] * 2))
    model.update(labels=verdicts).model.save("m.rarekin")
    later = Model.load("m.rarekin")
    assert not set(later.review(log, 20).table()["id"]) & set(verdicts["id"])
    assert later.update(forget=verdicts["id"][0]).forgotten == 1


def test_lists_that_were_joined_count_each_case_once(unlabelled):
    listed = unlabelled.review(ROWS, 3).table()
    lists = [
        listed.with_columns(verdict=pl.Series(each)) for each in (["yes", "yes", None], ["yes", "no", "no"])
    ]
    result = unlabelled.update(labels=pl.concat(lists))
    assert (result.added, result.decided, result.model.training.totals.rows.tolist()) == (0, 2, [598, 1, 1])
    assert "outcomes differ: 1" in " ".join(result.notes)


def test_the_numbers_of_a_later_table_are_not_those_of_the_training_rows(claims):
    model = Model.load(claims.model("knn"))
    verdicts = (
        model.review(claims.new.drop("claim", "outcome"), 3).table().with_columns(verdict=pl.lit("yes"))
    )
    result = model.update(labels=verdicts)
    assert (result.added, result.replaced) == (3, 0)
    with pytest.raises(RarekinError, match="names its rows by number"):
        model.update(labels=verdicts["rank", "row", "risk", "verdict"])


@pytest.mark.parametrize("labels", [IS_FRAUD, IS_FRAUD.cast(pl.Int8), CLAIMS["outcome"]])
def test_a_model_without_labels_is_judged_by_any_words_for_yes_and_no(labels, unlabelled):
    expected = roc_auc_score(IS_FRAUD, unlabelled.predict(ROWS).table()["score"])
    assert unlabelled.evaluate(ROWS.with_columns(y=labels), target="y").quality.auc.value == pytest.approx(
        expected
    )
