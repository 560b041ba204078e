import re

import numpy as np
import polars as pl
import pytest

from rarekin import DNNClassifier, RareClassifier, load, read_table
from rarekin.workflow import train

KNN = ("--method", "knn")


def printed(name, result):
    return float(re.search(rf"^  {name} +([\d.]+)", result.stderr, re.MULTILINE)[1])


def test_it_names_the_positive_class_reads_each_column_and_says_what_to_expect(rarekin, claims, write):
    result = rarekin(*claims.fit)
    assert result.stdout == ""
    assert "The positive class is 'fraud', the rarer one" in result.stderr
    for line in (
        "claim .* the id",
        "amount +number",
        "age .* gaps flagged",
        "channel +text",
        "outcome .* target",
    ):
        assert re.search(line, result.stderr)
    model = load("past.rarekin")
    assert isinstance(model, RareClassifier)
    assert printed("AUC", result) == round(model.quality_.auc.value, 3)
    assert len(re.findall(r"[\d.%]+ to [\d.%]+", result.stderr)) == 5
    assert "Warning" not in result.stderr


def test_the_model_loads_in_python_as_the_estimator_that_python_would_fit(claims):
    model = load(claims.model("dnn"))
    new = read_table(claims.new_file, ids=["claim"]).select(model.feature_names_in_)
    own = DNNClassifier().fit(claims.past.drop("claim", "outcome"), claims.past["outcome"])
    np.testing.assert_allclose(model.predict_proba(new), own.predict_proba(new))
    np.testing.assert_array_equal(model.predict(new.to_pandas()), own.predict(new))


def test_drop_and_set_reach_the_model(rarekin, claims, write):
    rarekin(*claims.fit, *KNN, "--drop", "age", "--set", "n_neighbors=7", "--set", "scale=none")
    model = load("past.rarekin")
    assert list(model.feature_names_in_) == ["amount", "channel"]
    assert (model[-1].n_neighbors, model[0].scale) == (7, None)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["x,label", "1,a", "2,b"], ["--target", "lable"], "Did you mean 'label'?"),
        (["x,label", "1,a", "2,a"], ["--target", "label"], "only one class ('a')"),
        ([], ["--target", "label"], "empty"),
        (["x,label", "1,a", "inf,b", "2,b"], ["--target", "label"], "infinite"),
        (["x,label", "1,", "2,"], ["--target", "label"], "has a label"),
        (["x,label", "1,a", "2,b"], [], "as in --target label."),
        (["x,label", "1,a", "2,b"], ["--target", "label", "--drop", "x"], "is left to learn from"),
        (["x,label", "1,ok", "2,bad"], ["--target", "label", "--positive", "bda"], "Did you mean 'bad'?"),
        (["x,y,z", "1,2,3"], ["--target", "y", "--target", "z"], "Give one --target"),
        (["x,y", *(f"{i},{i}.5" for i in range(50))], ["--target", "y"], "knn-regressor"),
        (["x,y", "1,a"], ["--method", "dnnn"], "Did you mean 'dnn'?"),
        (["x,y", "1,a"], ["--method", "boosting"], "can't save"),
        (["x,y", "1,a"], ["--goal", "recall=90"], "recall"),
        (["x,y", "1,a"], [*KNN, "--set", "neighbors=3"], "Did you mean 'n_neighbors'?"),
        (["x,y", "1,a", "2,b"], ["--target", "y", *KNN, "--set", "n_neighbors=few"], "n_neighbors"),
        (["x,y", "1,a", "2,b", "3,c"], ["--target", "y", "--goal", "recall=0.9"], "--positive"),
        (["x,t,y", "1,u,a", "2,v,b"], ["--target", "y", "--time", "t"], "dates or numbers"),
        (["x,t,y", "1,1,a"], ["--target", "y", "--time", "t", "--id", "T"], "both --time and --id"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--group", "y"], "both --group and --target"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--report", "no/page.html"], "no folder"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--report", "t.HTM", "-o", "t.HTM"], "already uses t.HTM"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "-o", "t.csv"], "shouldn't end in .csv"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "-o", "-"], "standard output"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--report", "-"], "ends in .html"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--report", "page.pdf"], "ends in .html"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(lines, options, message, rarekin, write, tmp_path):
    write("t.csv", *lines)
    old = write("t.rarekin", "the old model")
    result = rarekin("fit", "t.csv", *options, expect=2)
    assert result.stderr.count("Error:") == 1
    assert message in result.stderr.splitlines()[-1]
    assert old.read_text() == "the old model\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.csv", "t.rarekin"]


def test_rows_with_no_label_are_left_out_with_a_note(rarekin, answers, write):
    write("t.csv", "x,y", "1,", "2,a", "3,", "8,b", "4,a")
    result = rarekin("fit", "t.csv", "--target", "y", *KNN, "--set", "n_neighbors=1")
    assert "2 rows have no label in 'y'" in result.stderr
    assert answers("explain", "t.rarekin", "t.csv", "--row", "4")["neighbour"].to_list() == [None, "4"]


def test_a_positive_class_among_several_is_set_against_the_rest(rarekin, answers, write):
    write("t.csv", "x,y", "1,a", "2,b", "8,c", "9,c", "3,a")
    rarekin("fit", "t.csv", "--target", "y", "--positive", " C", *KNN, "--set", "n_neighbors=1")
    predictions = answers("predict", "t.rarekin", "t.csv")
    assert predictions["prediction"].to_list() == ["rest", "rest", "c", "c", "rest"]
    assert predictions.columns[2:4] == ["p_c", "p_rest"]
    assert answers("evaluate", "t.rarekin", "t.csv")["accuracy"].item() == 1


@pytest.mark.parametrize(("labels", "classes"), [(["10", "2"], [2, 10]), (["010", "2"], ["010", "2"])])
def test_labels_become_numbers_only_if_nothing_is_lost(labels, classes, rarekin, write):
    write("t.csv", "x,y", *(f"{x},{labels[x % 2]}" for x in range(6)))
    rarekin("fit", "t.csv", "--target", "y", *KNN)
    assert load("t.rarekin").classes_.tolist() == classes


def test_a_file_that_declares_its_target_needs_no_option(rarekin, write):
    header = ["@relation t", "@attribute y {a,b}", "@attribute x real", "@attribute z real", "@inputs x"]
    write("t.dat", *header, "@outputs y", "@data", "a,1,1", "a,2,5", "b,9,2")
    rarekin("fit", "t.dat", "--method", "dnn")
    assert list(load("t.rarekin").feature_names_in_) == ["x"]


@pytest.mark.parametrize("cells", [[[1], [2, 3]], [{"a": 1}, {"a": 2}]])
def test_a_column_of_lists_is_named_and_can_be_read_as_text(cells, rarekin, answers, write):
    pl.DataFrame({"x": cells * 2, "y": ["a", "b"] * 2}).write_parquet("t.parquet")
    fit = ("fit", "t.parquet", "--target", "y", *KNN, "--set", "n_neighbors=1")
    assert "Column 'x' holds" in rarekin(*fit, expect=2).stderr
    rarekin(*fit, "--text", "x")
    assert answers("predict", "t.rarekin", "t.parquet")["prediction"].to_list() == ["a", "b"] * 2


@pytest.mark.parametrize("method", ["rare", "dnn", "knn"])
def test_two_rare_rows_fit_with_the_defaults_and_get_no_estimate(method, rarekin, write):
    write("t.csv", "x,y", *(f"{x},0" for x in range(8)), "20,1", "22,1")
    result = rarekin("fit", "t.csv", "--target", "y", "--method", method, "--report", "page.html")
    assert "No estimate: there are too few different rare rows" in result.stderr
    assert "Only 2 rows are '1'" in result.stderr


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_groups_are_held_out_together(method, rarekin, write):
    # Each customer's rows are near-copies with one label, and the labels have nothing to do with the values.
    random = np.random.default_rng(0)
    values = random.normal(size=(100, 3)).repeat(4, axis=0) + random.normal(scale=0.01, size=(400, 3))
    table = pl.DataFrame(values).with_columns(customer=np.arange(400) // 4, y=np.arange(400) // 4 % 4 == 0)
    table.write_csv("t.csv")
    fit = ("fit", "t.csv", "--target", "y", "--method", method)
    assert printed("AUC", rarekin(*fit, "--drop", "customer")) > 0.9
    grouped = rarekin(*fit, "--group", "customer")
    assert printed("AUC", grouped) < 0.65
    assert "left out its group" in grouped.stderr


@pytest.mark.parametrize("method", ["rare", "knn"])
def test_time_holds_out_the_latest_rows(method, rarekin, write):
    # The rule turns round for the latest fifth of the rows, which the file lists first.
    day, x = np.arange(400)[::-1], np.random.default_rng(0).normal(size=400)
    dates = np.datetime64("2024-01-01") + day
    pl.DataFrame({"day": dates, "x": x, "y": np.where(day < 320, x, -x) > 0.7}).write_csv("t.csv")
    result = rarekin("fit", "t.csv", "--target", "y", "--time", "day", "--drop", "day", "--method", method)
    assert printed("AUC", result) < 0.5
    assert list(load("t.rarekin").feature_names_in_) == ["x"]


@pytest.mark.parametrize(("method", "unscored"), [("rare", "'lone', 'pair'"), ("knn", "'lone'")])
def test_the_classes_that_the_averages_leave_out_are_named(method, unscored, rarekin, claims, write):
    labels = claims.past["outcome"].clone().scatter([0, 1, 2], ["pair", "lone", "pair"])
    claims.past.with_columns(labels).write_csv("t.csv")
    said = rarekin("fit", "t.csv", *claims.fit[2:], "--method", method).stderr
    assert f"average over the classes, except {unscored}, of which no row was scored" in said
    assert "except 'lone', 'pair'," in rarekin("evaluate", "t.rarekin", claims.new_file).stderr


def test_a_chosen_number_of_neighbours_is_told(rarekin, claims, write):
    said = rarekin(*claims.fit, *KNN, "--set", "n_neighbors=auto").stderr
    assert f"by leave-one-out, is {load('past.rarekin')[-1].n_neighbors_}." in said


def test_a_large_table_is_fitted_again_only_when_asked(rarekin, claims, write, monkeypatch):
    monkeypatch.setattr(train, "ESTIMATE_UP_TO", 100)
    assert "No estimate" in rarekin(*claims.fit, *KNN).stderr
    refusal = rarekin("predict", "past.rarekin", claims.new_file, "--goal", "f1", expect=2)
    assert "--threshold" in refusal.stderr
    assert printed("AUC", rarekin(*claims.fit, *KNN, "--goal", "f1")) > 0.7


def test_a_wide_table_lists_alike_columns_together(rarekin, write):
    pl.DataFrame(np.random.default_rng(0).normal(size=(12, 60))).with_columns(y=np.arange(12) % 2).write_csv(
        "t.csv"
    )
    result = rarekin("fit", "t.csv", "--target", "y", *KNN)
    assert ", ".join(f"column_{number}" for number in range(60)) in result.stderr


def test_a_model_that_learned_nothing_is_called_that(rarekin, claims, write):
    claims.past.with_columns(pl.col("outcome").shuffle(seed=1)).write_csv("t.csv")
    said = rarekin("fit", "t.csv", *claims.fit[2:], *KNN).stderr
    assert "Warning: The model may be no better than guessing" in said
