import re

import numpy as np
import polars as pl
import pytest

from rarekin import DNNClassifier, RareClassifier, load, read_table
from rarekin.workflow import fit as fitting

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
        (["x,label", "1,", "2,"], ["--target", "label", "--method", "knn"], "has a label"),
        (["x,label", "1,a", "2,b"], ["--method", "knn"], "as in --target label."),
        (["x,label", "1,a", "2,b"], ["--target", "label", "--drop", "x"], "is left to learn from"),
        (["x,label", "1,ok", "2,bad"], ["--target", "label", "--positive", "bda"], "Did you mean 'bad'?"),
        (["x,y,z", "1,2,3"], ["--target", "y", "--target", "z"], "Give one --target"),
        (["x,y", *(f"{i},{i}.5" for i in range(50))], ["--target", "y", "--method", "knn"], "no classes"),
        (["x,y", "1,a"], ["--method", "dnnn"], "Did you mean 'dnn'?"),
        (["x,y", "1,a"], ["--method", "boosting"], "can't save"),
        (["x,y", "1,a"], ["--goal", "recall=90"], "recall"),
        (["x,y", "1,a"], [*KNN, "--set", "neighbors=3"], "Did you mean 'n_neighbors'?"),
        (["x,y", "1,a", "2,b"], ["--target", "y", *KNN, "--set", "n_neighbors=few"], "n_neighbors"),
        (["x,y", "1,a", "2,b", "3,c"], ["--target", "y", "--goal", "recall=0.9"], "--positive"),
        (["x,t,y", "1,u,a", "2,v,b"], ["--target", "y", "--time", "t"], "dates or numbers"),
        (["x,t,y", "1,1,a"], ["--target", "y", "--time", "t", "--id", "T"], "both --time and --id"),
        (["x,w,y", "1,1,a", "2,,b"], ["--target", "y", "--weight", "w"], "line 3: the weight column 'w' is"),
        (["x,w,y", "1,1,a", "2,-1,b"], ["--target", "y", "--weight", "w"], "'w' holds -1"),
        (["x,w,y", "1,0,a", "2,0,b"], ["--target", "y", "--weight", "w"], "is 0 in every"),
        (["x,w,y", "1,1,a", "2,many,b"], ["--target", "y", "--weight", "w"], "'many'"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--weight", "y"], "both --weight and --target"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--base-rate", "5"], "between 0 and 1"),
        (["x,y", "1,a", "2,b"], ["--target", "y", "--base-rate", "low"], "no share"),
        (["x,y", "1,a", "2,b", "3,c"], ["--target", "y", "--base-rate", "0.1"], "--positive"),
        (["x,y", "1,2"], ["--method", "knn-regressor", "--base-rate", "0.1"], "no base rate"),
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
    assert printed("AUC", result) < 0.7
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
    monkeypatch.setattr(fitting, "ESTIMATE_UP_TO", 100)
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


@pytest.mark.parametrize("method", ["knn", "c45", "dnn"])
def test_a_weight_counts_as_so_many_copies_of_its_row(method, rarekin, answers, claims, write):
    past = claims.past.drop_nulls()
    times = np.arange(len(past)) % 4
    past.with_columns(times=times).write_csv("weighted.csv")
    past[np.arange(len(past)).repeat(times)].write_csv("copied.csv")
    said = rarekin("fit", "weighted.csv", *claims.fit[2:], "--method", method, "--weight", "times").stderr
    assert f"Estimated on {times.sum()} training rows" in said
    rarekin("fit", "copied.csv", *claims.fit[2:], "--method", method)
    weighted, copied = (
        answers("predict", f"{name}.rarekin", claims.new_file) for name in ("weighted", "copied")
    )
    np.testing.assert_allclose(weighted["p_fraud"], copied["p_fraud"], atol=1e-6)


def test_the_class_with_the_least_weight_is_the_positive_one(rarekin, write):
    write("t.csv", "x,y,n", *(f"{x},bad,1" for x in range(8)), *(f"{x},good,90" for x in range(6, 12)))
    assert "positive class is 'bad'" in rarekin("fit", "t.csv", "--target", "y", "--weight", "n", *KNN).stderr


def test_a_base_rate_undoes_the_thinning_of_the_common_class(rarekin, answers, write):
    random = np.random.default_rng(0)
    x = random.normal(size=(16_000, 2))
    table = pl.DataFrame(x).with_columns(y=2 * x[:, 0] + random.logistic(size=len(x)) > 3)
    past, rate = table[:12_000], table["y"].mean()
    past.filter(past["y"].to_numpy() | (random.random(len(past)) < 0.1)).write_csv("t.csv")
    table[12_000:].write_csv("new.csv")
    said = rarekin("fit", "t.csv", "--target", "y", "--base-rate", f"{rate:.2%}")
    assert "taken as the share of 'true'" in said.stderr  # Though it is now the larger class.
    assert answers("predict", "t.rarekin", "new.csv")["p_true"].mean() == pytest.approx(rate, rel=0.1)
    delivered = answers("evaluate", "t.rarekin", "new.csv")["precision"].item()
    assert printed("Precision", said) == pytest.approx(100 * delivered, abs=5)


def test_the_report_lists_flipped_labels_first(rarekin, write, tmp_path):
    x = np.random.default_rng(0).normal(size=300)
    order = x.argsort()
    flipped = [order[-3], order[5], order[60]]
    y = (x > 1) ^ np.isin(np.arange(300), flipped)
    pl.DataFrame({"id": [f"<{row}>" for row in range(300)], "x": x, "y": y}).write_csv("t.csv")
    rarekin("fit", "t.csv", "--target", "y", "--id", "id", "--report", "page.html")
    listed = re.findall(r"<th>&lt;(\d+)&gt;</th>", (tmp_path / "page.html").read_text(encoding="utf-8"))
    assert set(map(int, listed[:3])) == set(flipped)
    assert len(listed) < 15


@pytest.mark.parametrize("method", ["rare", "knn"])
@pytest.mark.parametrize("changes", [True, False])
def test_the_date_of_record_is_found_and_a_change_lowers_the_promise(method, changes, rarekin, write):
    random, day = np.random.default_rng(0), np.arange(600)
    x, other = random.normal(size=(2, 600))
    start = np.datetime64("2024-01-01")
    columns = {"born": start - random.permutation(600), "day": start + day, "x": x, "other": other}
    pl.DataFrame(columns | {"y": np.where(changes & (day > 400), other, x) > 0.8}).write_csv("t.csv")
    fit = ("fit", "t.csv", "--target", "y", "--method", method)
    result = rarekin(*fit)
    assert "'day' is the date of record" in result.stderr
    assert (printed("AUC", result) < 0.9) == changes
    assert "date of record" not in rarekin(*fit, "--no-auto").stderr


def test_the_next_year_gets_one_note_and_no_marks(rarekin, claims, write):
    claims.past.with_columns(Year=1994 + pl.int_range(pl.len()) % 2).write_csv("t.csv")
    claims.past.with_columns(Year=1996).write_csv("next.csv")
    rarekin("fit", "t.csv", *claims.fit[2:], *KNN)
    result = rarekin("predict", "t.rarekin", "next.csv")
    assert not pl.read_csv(result.stdout.encode())["unusual"].any()
    assert result.stderr.count("Column 'Year' has values beyond") == 1
