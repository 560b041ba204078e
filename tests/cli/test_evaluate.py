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
    labels = claims.new["outcome"].str.to_uppercase().scatter([0, 1], [None, "other"])
    table = claims.new.with_columns(truth=labels).drop("outcome").write_csv()
    result = rarekin("evaluate", claims.model("knn"), "-", "--target", "truth", stdin=table)
    assert "1 row has no label" in result.stderr
    assert "doesn't know their label ('other'): 1" in result.stderr.lower()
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


def test_top_flags_the_riskiest_rows_and_counts_their_money(rarekin, answers, claims):
    model, budget = claims.model("knn"), ("--top", 25, "--amount", "AMOUNT")
    frauds = claims.new.filter(outcome="fraud")

    def among(command, *options):
        return frauds.join(answers(command, model, claims.new_file, *options), "claim", "semi")

    result = rarekin("evaluate", model, claims.new_file, *budget)
    scores, caught = pl.read_csv(result.stdout.encode()).row(0, named=True), among("predict", "--top", 25)
    assert (scores["caught"], scores["false_alarms"]) == (len(caught), 25 - len(caught))
    assert scores["amount_caught"] == pytest.approx(caught["amount"].sum())
    assert scores["amount_missed"] == pytest.approx(frauds["amount"].sum() - caught["amount"].sum())
    assert scores["amount_caught_by_expected_loss"] == pytest.approx(among("review", *budget)["amount"].sum())
    assert f"would catch {scores['amount_caught_by_expected_loss']:,.0f}." in result.stderr


def test_outcomes_are_joined_by_id_and_the_odd_ones_counted(rarekin, claims, write):
    outcomes = claims.new["claim", "outcome"].rows()
    # As from a spreadsheet: without the leading zeros, and in another order.
    lines = [f"{int(claim)},{outcome}" for claim, outcome in outcomes[:4:-1]]
    write("outcomes.csv", "Claim,Outcome", *lines, *lines[:3], "01001,ok", "01001,fraud", "9,ok", "8,fraud")
    evaluate = ("evaluate", claims.model("knn"), "-")
    result = rarekin(*evaluate, "--labels", "outcomes.csv", stdin=claims.new.drop("outcome").write_csv())
    assert result.stdout == rarekin(*evaluate, stdin=claims.new[5:].write_csv()).stdout
    for count in ("no such id: 2 ('9', '8')", "count once: 3", "differ: 1 ('01001')", "5 rows have no label"):
        assert count in result.stderr


@pytest.mark.parametrize("options", [["--drop", "claim"], ["--number", "claim"]])
def test_without_an_id_outcomes_are_joined_by_their_other_column(options, rarekin, claims, write):
    rarekin(*claims.fit[:4], *options, "--method", "knn")
    claims.new["claim", "outcome"].reverse().write_csv("outcomes.csv")
    evaluate = ("evaluate", "past.rarekin", claims.new_file)
    assert rarekin(*evaluate, "--labels", "outcomes.csv").stdout == rarekin(*evaluate).stdout


def test_a_bare_list_of_row_numbers_names_the_positive_rows(rarekin, claims, write):
    rarekin(*claims.fit[:4], "--drop", "claim", "--method", "knn")
    write("frauds.csv", "row", *((claims.new["outcome"] == "fraud").arg_true() + 1))
    evaluate = ("evaluate", "past.rarekin", claims.new_file)
    assert rarekin(*evaluate, "--labels", "frauds.csv").stdout == rarekin(*evaluate).stdout


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["number,outcome", "1,ok"], [], "needs a column 'claim'"),
        (["claim,result", "01001,ok"], [], "no column 'outcome', nor 'verdict'"),
        (["claim,outcome", "A1,ok"], [], "starts with 'A1', and the table's with '01001'"),
        (["claim,outcome", "01001,"], [], "No id with an outcome"),
        (["claim,outcome", "01001,ok"], ["--amount", "cost"], "no column 'cost' for --amount"),
        (["claim,outcome", "01001,ok"], ["--amount", "channel"], "needs a column of numbers"),
        (["claim,outcome", "01001,ok"], ["--top", 3, "--goal", "f1"], "can't go with --goal"),
        (["claim,outcome", "01001,ok"], ["-o", "outcomes.csv"], "already uses outcomes.csv"),
    ],
)
def test_a_mistake_with_outcomes_or_budgets_is_named(lines, options, message, rarekin, claims, write):
    write("outcomes.csv", *lines)
    evaluate = ("evaluate", claims.model("knn"), claims.new_file, "--labels", "outcomes.csv")
    assert message in rarekin(*evaluate, *options, expect=2).stderr


def test_the_verdict_tells_chance_from_a_real_fall(rarekin, claims):
    def said(rows):
        return rarekin("evaluate", claims.model("rare"), "-", stdin=rows.write_csv()).stderr

    shuffled = claims.new.with_columns(pl.col("outcome").shuffle(seed=0))
    assert "Verdict: as promised" in said(claims.new)
    assert "Verdict: clearly worse" in said(shuffled)
    assert "only a large fall would show" in said(claims.new.head(15))
    fewer = pl.concat([claims.new.filter(outcome="ok"), claims.new.filter(outcome="fraud").head(2)])
    assert "precision falls with that share" in said(fewer)


def test_outcomes_of_the_reviewed_rows_alone_are_judged_by_precision(rarekin, claims, write):
    rarekin("review", claims.model("rare"), claims.new_file, "--top", 30, "-o", "reviewed.xlsx")
    said = rarekin("evaluate", claims.model("rare"), claims.new_file, "--labels", "reviewed.xlsx").stderr
    assert "did on 30 rows" in said
    assert "rests on precision alone" in said
    assert "Verdict: as promised" in said


@pytest.mark.parametrize("command", ["predict", "review", "explain", "evaluate"])
def test_one_note_says_that_an_important_column_has_moved(command, rarekin, claims):
    def notes(rows):
        return rarekin(command, claims.model("rare"), "-", "--top", 1, stdin=rows.write_csv()).stderr

    assert notes(claims.new.with_columns(pl.col("amount") * 0.4)).count("training rows in 'amount'") == 1
    assert "differ from the training rows" not in notes(claims.new)
