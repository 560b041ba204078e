import pickle

import numpy as np
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

from rarekin import (
    DNNClassifier,
    KernelDensity,
    KNeighborsClassifier,
    Model,
    TableEncoder,
    load,
    read_table,
    save,
)
from rarekin.estimators.methods import METHODS
from rarekin.rivals import C45Classifier, MetaCost
from rarekin.tables.formats import delimited

CLASSIFIERS = [name for name, method in METHODS.items() if not method.external_baseline and method.classifies]
NEAREST = ("--method", "knn", "--set", "n_neighbors=1")


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_every_method_answers_as_its_estimator_does(method, answers, claims):
    predictions = answers("predict", claims.model(method), claims.new_file)
    assert predictions.columns == ["claim", "prediction", "p_fraud", "p_ok", "unusual"]
    assert predictions["claim"].equals(claims.new["claim"])
    model, new = load(claims.model(method)), claims.new.drop("claim", "outcome")
    assert predictions["prediction"].to_list() == model.predict(new).tolist()
    np.testing.assert_allclose(
        predictions["p_fraud", "p_ok"].to_numpy(), model.predict_proba(new), atol=1e-12
    )
    assert (predictions["prediction"] == claims.new["outcome"]).mean() > 0.7


def test_columns_are_matched_by_name_and_rows_numbered_from_one(rarekin, write):
    write("t.csv", "a,b,y", "0,5,0", "1,5,0", "2,6,0", "8,1,1", "9,0,1")
    rarekin("fit", "t.csv", "--target", "y", *NEAREST)
    result = rarekin("predict", "t.rarekin", "-", stdin="extra,b,a\nx,1,7\ny,7,1\n")
    assert result.stdout == "row,prediction,p_0,p_1,unusual\n1,1,0.0,1.0,false\n2,0,1.0,0.0,false\n"


def test_words_that_look_missing_are_regions_and_classes(rarekin, answers, write):
    write("t.csv", "x,region,label", "1,NA,None", "2,EU,None", "9,NA,Severe")
    fitted = rarekin("fit", "t.csv", "--target", "label", *NEAREST)
    assert "from 3 rows" in fitted.stderr
    assert list(load("t.rarekin")[0].get_feature_names_out()) == ["x", "region=EU", "region=NA"]
    assert answers("predict", "t.rarekin", "t.csv")["prediction"].to_list() == ["None", "None", "Severe"]


def test_each_column_is_read_as_fit_read_it(rarekin, answers, write):
    write("t.csv", "cost;y", "1,5;low", "2,25;low", "1.200,5;high")
    rarekin("fit", "t.csv", "--target", "y", *NEAREST)
    write("new.csv", "note;COST ", "a;1.234", "b;1,234")
    assert answers("predict", "t.rarekin", "new.csv")["prediction"].to_list() == ["high", "low"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["claim,amount,channel", "1,5,web"], "no column 'age'"),
        (["claim,amount,age,channel", "1,5,30,web", "2,inf,30,web"], "infinite"),
        ([], "empty"),
    ],
)
def test_a_mistake_leaves_the_old_output_whole(lines, message, rarekin, claims, write, tmp_path):
    write("new.csv", *lines)
    old = write("out.csv", "old")
    assert message in rarekin("predict", claims.model("knn"), "new.csv", "-o", old, expect=2).stderr
    assert old.read_text() == "old\n"
    assert len(list(tmp_path.iterdir())) == 2


def test_the_output_never_replaces_the_input(rarekin, claims):
    result = rarekin("predict", claims.model("knn"), claims.new_file, "-o", claims.new_file, expect=2)
    assert "already uses" in result.stderr


def test_a_model_that_is_missing_or_is_a_table_is_named(rarekin, claims):
    assert "nowhere.rarekin" in rarekin("predict", "nowhere.rarekin", claims.new_file, expect=2).stderr
    assert "not a rarekin model" in rarekin("predict", claims.new_file, claims.model("knn"), expect=2).stderr


@pytest.mark.parametrize("extension", ["csv", "parquet", "xlsx"])
def test_the_output_has_the_format_of_its_extension(extension, rarekin, answers, claims, write):
    assert rarekin("predict", claims.model("knn"), claims.new_file, "-o", f"out.{extension}").stdout == ""
    written = read_table(f"out.{extension}", ids=["claim"])
    assert written.rows() == answers("predict", claims.model("knn"), claims.new_file).rows()


def test_a_table_without_the_id_is_numbered_with_a_note(rarekin, claims):
    result = rarekin("predict", claims.model("knn"), "-", stdin=claims.new.drop("claim").write_csv())
    assert result.stdout.startswith("row,prediction")
    assert "no id column 'claim'" in result.stderr


def test_an_id_named_like_an_output_column_is_kept_apart(rarekin, write):
    write("t.csv", "prediction,x,y", "a,1,0", "b,2,1")
    rarekin("fit", "t.csv", "--target", "y", "--id", "prediction", *NEAREST)
    assert rarekin("predict", "t.rarekin", "t.csv").stdout.startswith("prediction (input),prediction,p_0")


def test_an_id_that_is_a_formula_is_neutralised_unless_asked(rarekin, claims):
    predict, table = ("predict", claims.model("knn"), "-"), "claim,amount,age,channel\n=1+1,900,30,web\n"
    assert "\n'=1+1," in rarekin(*predict, stdin=table).stdout
    assert "\n=1+1," in rarekin(*predict, "--keep-formulas", stdin=table).stdout


def test_sort_and_top_rank_by_the_rare_class_and_keep_equals_in_order(answers, claims):
    predict = ("predict", claims.model("knn"), claims.new_file)
    expected = sorted(answers(*predict).rows(), key=lambda row: -row[2])
    assert answers(*predict, "--sort").rows() == expected
    assert answers(*predict, "--top", 25).rows() == expected[:25]


@pytest.mark.parametrize("options", [[], ["--sort"], ["--top", 30]])
def test_batches_give_what_the_whole_file_gives(options, rarekin, claims, monkeypatch):
    predict, table = ("predict", claims.model("knn"), "-", *options), claims.new.drop("claim").write_csv()
    whole = rarekin(*predict, stdin=table)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    assert rarekin(*predict, stdin=table).output == whole.output


def test_a_model_that_was_sent_to_another_process_predicts_the_same(answers, claims):
    model = pickle.loads(pickle.dumps(Model.load(claims.model("rare"))))
    assert (
        model.predict(claims.new_file)
        .table()
        .equals(answers("predict", claims.model("rare"), claims.new_file))
    )


def test_rows_unlike_any_in_training_are_marked_with_the_reason(rarekin, claims):
    table = "claim,amount,age,channel\na,900,30,web\nb,900000,30,web\nc,900,30,pigeon\n"
    result = rarekin("predict", claims.model("knn"), "-", stdin=table)
    assert pl.read_csv(result.stdout.encode())["unusual"].to_list() == [False, True, True]
    assert "claim b: amount = 900000" in result.stderr
    assert "claim c: no training row has channel = 'pigeon'" in result.stderr


@pytest.mark.parametrize("method", ["rare", "dnn"])
def test_the_goal_changes_without_refitting(method, answers, claims):
    usual = answers("predict", claims.model(method), claims.new_file)
    eager = answers("predict", claims.model(method), claims.new_file, "--goal", "recall=0.97")
    assert eager["p_fraud"].equals(usual["p_fraud"])
    assert (eager["prediction"] == "fraud").sum() > (usual["prediction"] == "fraud").sum()
    assert eager.equals(answers("predict", claims.model(method, "--goal", "recall=0.97"), claims.new_file))


def test_a_threshold_is_applied_as_given(rarekin, answers, claims):
    predict = ("predict", claims.model("rare"), claims.new_file, "--threshold")
    predictions = answers(*predict, 0.07)
    assert ((predictions["prediction"] == "fraud") == (predictions["p_fraud"] > 0.07)).all()
    assert "from 0 to 1" in rarekin(*predict, 7, expect=2).stderr
    assert "not both" in rarekin(*predict, 0.1, "--goal", "f1", expect=2).stderr


@pytest.mark.parametrize(
    ("targets", "expected"),
    [(["u"], {"prediction": 15.0}), (["u", "v"], {"prediction_u": 15.0, "prediction_v": 0.5})],
)
def test_the_regressor_predicts_one_number_or_several(targets, expected, rarekin, answers, write):
    write("t.csv", "x,u,v", "1,10,0", "2,20,1", "9,90,5")
    roles = [word for name in "uv" for word in ("--target" if name in targets else "--drop", name)]
    rarekin("fit", "t.csv", *roles, "--method", "knn-regressor", "--set", "n_neighbors=2")
    predictions = answers("predict", "t.rarekin", "-", stdin="x\n1.4\n", text=())
    assert predictions.to_dicts() == [{"row": 1, **expected, "unusual": False}]


@pytest.mark.parametrize(
    "model",
    [
        DNNClassifier(),
        make_pipeline(TableEncoder(), KNeighborsClassifier()),
        make_pipeline(C45Classifier()),
        MetaCost(C45Classifier()),
        MetaCost(DNNClassifier(), n_estimators=2),
    ],
)
def test_a_model_saved_from_python_serves_the_commands(model, answers, claims, write):
    save(model.fit(claims.past.drop("claim", "outcome"), claims.past["outcome"]), "m.rarekin")
    expected = model.predict(claims.new.drop("claim", "outcome"))
    assert answers("predict", "m.rarekin", claims.new_file)["prediction"].to_list() == expected.tolist()
    scores = answers("evaluate", "m.rarekin", claims.new_file, "--target", "outcome")
    assert scores["accuracy"].item() == pytest.approx(np.mean(expected == claims.new["outcome"].to_numpy()))
    assert answers("explain", "m.rarekin", claims.new_file, "--row", 3)["neighbour"].count() > 0


@pytest.mark.parametrize(
    ("model", "message"), [(KernelDensity(), "KernelDensity"), (DNNClassifier(), "no names")]
)
def test_a_model_that_cannot_read_a_table_is_refused(model, message, rarekin, claims, write):
    save(model.fit([[0.0], [1.0], [5.0]], [0, 0, 1]), "m.rarekin")
    assert message in rarekin("predict", "m.rarekin", claims.new_file, expect=2).stderr
