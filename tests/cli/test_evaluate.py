import re

import polars as pl
import pytest
from sklearn import metrics


def test_the_scores_are_scikit_learns(answers, claims):
    model = claims.model("rare")
    predictions, truth = answers("predict", model, claims.new_file), claims.new["outcome"] == "fraud"
    flagged, risk = predictions["prediction"] == "fraud", predictions["p_fraud"]
    assert answers("evaluate", model, claims.new_file).row(0, named=True) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(truth, risk),
            "ap": metrics.average_precision_score(truth, risk),
            "f1": metrics.f1_score(truth, flagged),
            "accuracy": metrics.accuracy_score(truth, flagged),
            "precision": metrics.precision_score(truth, flagged),
            "recall": metrics.recall_score(truth, flagged),
            "rows": 200,
            "caught": (truth & flagged).sum(),
            "false_alarms": (~truth & flagged).sum(),
            "missed": (truth & ~flagged).sum(),
        }
    )


def test_several_classes_get_macro_averages(rarekin, answers, claims, write):
    rarekin("fit", claims.fit[1], "--target", "channel", "--id", "claim", "--method", "knn", "--goal", "f1")
    predicted = answers("predict", "past.rarekin", claims.new_file)["prediction"]
    scores = answers("evaluate", "past.rarekin", claims.new_file, "--report", "page.html")
    assert scores["f1"].item() == pytest.approx(
        metrics.f1_score(claims.new["channel"], predicted, average="macro")
    )


def test_labels_may_be_respelled_missing_or_unknown(rarekin, answers, claims):
    labels = claims.new["outcome"].str.to_uppercase().scatter([0, 1], [None, "pending"])
    table = claims.new.with_columns(truth=labels).drop("outcome").write_csv()
    result = rarekin("evaluate", claims.model("knn"), "-", "--target", "truth", stdin=table)
    assert "1 row has no label" in result.stderr
    assert "doesn't know their label ('pending'): 1" in result.stderr.lower()
    expected = answers("evaluate", claims.model("knn"), "-", stdin=claims.new[2:].write_csv())
    assert pl.read_csv(result.stdout.encode()).equals(expected)


@pytest.mark.parametrize("label", ["ok", "fraud"])
def test_rows_of_one_class_have_no_auc(label, answers, claims, write):
    table = claims.new.filter(outcome=label).write_csv()
    scores = answers("evaluate", claims.model("knn"), "-", "--report", "page.html", stdin=table)
    assert scores["auc"].item() is None
    assert scores["accuracy"].item() > 0.3


def test_a_table_without_the_labels_is_refused(rarekin, claims):
    result = rarekin(
        "evaluate", claims.model("knn"), "-", stdin=claims.new.drop("outcome").write_csv(), expect=2
    )
    assert "no column 'outcome'" in result.stderr


def test_a_regressor_gets_its_errors(rarekin, answers, write):
    write("t.csv", "x,price", "1,10", "2,20", "9,90")
    rarekin("fit", "t.csv", "--target", "price", "--method", "knn-regressor", "--set", "n_neighbors=1")
    scores = answers("evaluate", "t.rarekin", "-", "--report", "page.html", stdin="x,price\n1,13\n9,86\n")
    assert scores.row(0) == pytest.approx(("price", 2, 3.5, 12.5**0.5, 1 - 12.5 / 36.5**2))


@pytest.mark.parametrize("command", ["evaluate", "predict"])
def test_the_training_rows_come_with_a_caution(command, rarekin, claims):
    assert "has seen their labels" in rarekin(command, claims.model("knn"), claims.fit[1]).stderr
    assert "has seen their labels" not in rarekin(command, claims.model("knn"), claims.new_file).stderr


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_it_recalls_what_fit_promised(method, rarekin, claims, write):
    fitted = rarekin(*claims.fit, "--method", method, "--goal", "recall=0.8").stderr
    precision, recall = re.findall(r"^  (?:Precision|Recall) +(\S+)", fitted, re.MULTILINE)
    said = rarekin("evaluate", "past.rarekin", claims.new_file).stderr
    assert f"a precision of {precision} and a recall of {recall}." in said
    assert "set for the goal recall=0.8" in said
