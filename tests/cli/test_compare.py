import io

import polars as pl
import pytest

from rarekin import compare, datasets
from rarekin.comparison import runner
from rarekin.estimators.methods import METHODS, build_method

WINE, GLASS = datasets.path("wine"), datasets.path("glass")
RIVALS = [
    name
    for name, m in METHODS.items()
    if not (m.external_baseline or not m.classifies or name in ("rare", "dnn", "knn"))
]


@pytest.fixture(autouse=True)
def unfinished(tmp_path, monkeypatch):
    """Keeps the runs in this process, and their checkpoints out of the user's own folder."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("typer.get_app_dir", lambda name: str(tmp_path / "home"))
    return tmp_path / "home" / "unfinished"


def results(run):
    return pl.read_csv(io.StringIO(run.stdout))


def test_a_row_for_each_table_and_method(rarekin, unfinished):
    run = rarekin("compare", WINE, GLASS, "--methods", "knn, ", "--methods", "c45", "--folds", 3, "--seed", 1)
    expected = compare([WINE, GLASS], ["knn", "c45"], folds=3, seed=1).table
    assert results(run).columns[:6] == ["dataset", "method", "auc", "ap", "f1", "accuracy"]
    assert results(run)[:, :2].rows() == [
        ("wine", "knn"),
        ("wine", "c45"),
        ("glass", "knn"),
        ("glass", "c45"),
    ]
    assert results(run)["auc"].to_list() == pytest.approx(expected["auc"].to_list())
    assert "there is no winner" in run.stderr
    assert not list(unfinished.iterdir())


def test_columns_get_their_roles(rarekin, tmp_path):
    lines = [f"{'Fraud' if i % 8 < 2 else 'ok'};{i:03};{i % 8 < 2};c{i // 2};{i % 3},5" for i in range(48)]
    (tmp_path / "a.csv").write_text("\n".join(["label;id;leak;customer;x", *lines]))
    roles = [
        "--target",
        "label",
        "--positive",
        "fraud",
        "--id",
        "id",
        "--drop",
        "leak",
        "--group",
        "customer",
    ]
    run = rarekin("compare", tmp_path / "a.csv", *roles, "--methods", "c45", "-o", tmp_path / "out.parquet")
    assert run.stdout == ""
    assert pl.read_parquet(tmp_path / "out.parquet")["auc"].to_list() == [0.5]
    assert ["a", "Fraud", "48", "12", "1", "5"] in map(str.split, run.stderr.splitlines())


def test_fewer_rare_rows_than_folds(rarekin, tmp_path):
    pl.DataFrame({"x": [0, 1, 2, 3, 4, 5, 6, 7, 20, 22], "y": [0] * 8 + [1] * 2}).write_csv(
        tmp_path / "a.csv"
    )
    run = rarekin("compare", tmp_path / "a.csv", "--methods", "knn", "--set", "n_neighbors=1")
    assert results(run).select("auc", "f1").row(0) == (1, 1)
    assert "used 2 folds, not 5" in run.stderr


def test_the_same_command_resumes_after_ctrl_c(rarekin, monkeypatch, unfinished, tmp_path):
    def interrupting(number, *arguments, run=runner.run_trial):
        if number == 3:
            raise KeyboardInterrupt
        return run(number, *arguments)

    command = ["compare", WINE, "--methods", "c45", "-o", tmp_path / "out.csv"]
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_trial", interrupting)
        assert "same command again" in rarekin(*command, expect=130).stderr
    assert not (tmp_path / "out.csv").exists()
    assert "Resuming: 3 of the 5" in rarekin(*command).stderr
    assert not list(unfinished.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--methods", "knn,c54"], "Did you mean 'c45'"),
        (["--target", "clas"], "Did you mean 'class'"),
        (["--methods", "c45", "--set", "min_leaf=0"], "No method gave a result"),
        (["--target", "proline"], "so they are no classes"),
        (["--positive", "rare"], "wine.csv: Column 'class' has no class"),
        (["--folds", "1"], "folds must be"),
        (["--report", "no/such/folder.html"], "no folder"),
        (["--checkpoint", "same.csv", "-o", "same.csv"], "already uses"),
    ],
)
def test_a_mistake_gets_one_message(rarekin, arguments, message):
    run = rarekin("compare", WINE, *arguments, expect=2)
    assert run.stdout == ""
    assert message in run.stderr


def test_reproduce_sets_the_papers_figures_beside_its_own(rarekin, tmp_path):
    run = rarekin("reproduce", WINE, GLASS, "--report", tmp_path / "study.html")
    table = results(run)
    assert (len(table), table["method"].n_unique(), set(table["status"])) == (14, 7, {"ok"})
    own = f"{100 * table.filter(method='dnn')['auc'].mean():.2f}"
    for shown in (run.stderr, (tmp_path / "study.html").read_text("utf-8")):
        for words in (own, "92.35", "70.31", "94.36", "63.64", "setosa", "not tested", "at least 10"):
            assert words in shown


@pytest.mark.parametrize("method", RIVALS)
def test_a_rivals_model_file_predicts_as_the_fitted_method_does(rarekin, tmp_path, method):
    table = pl.read_csv(datasets.path("credit_data"))[::15]
    table.write_csv(tmp_path / "a.csv")
    model = tmp_path / "a.rarekin"
    rarekin("fit", tmp_path / "a.csv", "--target", "class", "--method", method, "-o", model)
    X, y = table.drop("class"), table["class"]
    expected = build_method(method).fit(X, y).predict_proba(X)[:, 1]
    found = results(rarekin("predict", model, tmp_path / "a.csv"))["p_positive"]
    assert found.to_list() == pytest.approx(expected, abs=1e-4)
