import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from rarekin import RarekinError, RarekinWarning, compare, datasets
from rarekin.comparison.runner import Trial, run_trial
from rarekin.core import notes, progress
from rarekin.estimators.methods import METHODS, MethodSpec
from rarekin.rivals import C45Classifier, WekaSMOTE
from rarekin.tables.labeled import from_arrays

CLASSIFIERS = [name for name, method in METHODS.items() if method.classifies]
SCORES = ["auc", "ap", "f1", "accuracy"]
SMALL_FORESTS = {"extra-trees.n_estimators": 20, "balanced-forest.n_estimators": 20, "max_iter": 20}


@pytest.fixture(autouse=True)
def in_this_process():
    with joblib.parallel_config(n_jobs=1):
        yield


def blobs(n=120, shares=(0.8, 0.2), seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return (rng.normal(size=(n, 3)) + y[:, None]) * [1, 10, 1000], y


class Spy(ClassifierMixin, BaseEstimator):
    """Takes the table as it is, and notes what it was shown."""

    def __init__(self, fit_hook=None):
        self.fit_hook = fit_hook

    def fit(self, X, y):
        self.classes_, self.seen_ = np.unique(y), X
        self.fit_hook(X)
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[0])

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.6, 0.3, 0.1)])
def test_scores_equal_scikit_learns_with_scaling_and_resampling_inside_the_folds(shares):
    X, y = blobs(shares=shares)
    resampled = make_pipeline(SMOTE(random_state=0, k_neighbors=2), KNeighborsClassifier())
    found = compare((X, y), {"knn": "knn", "own": resampled})
    scoring = (
        ["roc_auc", "average_precision", "f1"]
        if len(shares) == 2
        else ["roc_auc_ovr", "average_precision", "f1_macro"]
    )
    for row, steps in zip(found.table.to_dicts(), ([resampled[-1]], resampled), strict=True):
        model, folds = (
            make_pipeline(StandardScaler(), *steps),
            StratifiedKFold(5, shuffle=True, random_state=0),
        )
        theirs = cross_validate(model, X, y, cv=folds, scoring=[*scoring, "accuracy"])
        expected = [theirs[f"test_{name}"].mean() for name in [*scoring, "accuracy"]]
        assert [row[score] for score in SCORES] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_every_method_learns_from_a_table_with_text_and_gaps():
    table = pl.read_csv(datasets.path("credit_data")).gather_every(6)
    found = compare(table, folds=2, settings=SMALL_FORESTS).table
    assert found["method"].to_list() == CLASSIFIERS
    assert found["error"].drop_nulls().to_list() == []
    assert found["auc"].min() > 0.55


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_on_shuffled_labels_every_method_scores_as_chance():
    table = pl.read_csv(datasets.path("pima"))
    shuffled = [table.with_columns(pl.col("class").shuffle(seed)) for seed in range(3)]
    found = compare(shuffled, folds=2, settings=SMALL_FORESTS).scores("auc").drop("dataset").mean()
    assert found.row(0, named=True) == pytest.approx(dict.fromkeys(CLASSIFIERS, 0.5), abs=0.05)


def test_two_rare_rows_get_two_folds_and_a_note():
    X, y = np.c_[[0, 1, 2, 3, 4, 5, 6, 7, 20, 22]], [0] * 8 + [1] * 2
    with pytest.warns(RarekinWarning, match="used 2 folds, not 5"):
        found = compare((X, y), "knn", settings={"n_neighbors": 1})
    assert found.table.select("auc", "f1", "folds").row(0) == (1, 1, 2)


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_every_method_copes_with_two_rare_rows():
    X, y = np.c_[[0, 1, 2, 3, 4, 5, 6, 7, 20, 22]], [0] * 8 + [1] * 2
    assert compare((X, y), settings=SMALL_FORESTS).table["error"].drop_nulls().to_list() == []


def test_the_rare_label_is_positive_even_if_it_sorts_first():
    X, y = blobs()
    named = compare((X, np.where(y, "fraud", "ok")), [RidgeClassifier(), "knn"])
    assert named.datasets["positive"].to_list() == ["fraud"]
    assert named.table[SCORES].equals(compare((X, y), [RidgeClassifier(), "knn"]).table[SCORES])


def test_a_positive_class_is_set_against_the_rest():
    X, y = blobs(shares=(0.6, 0.3, 0.1))
    found = compare((X, y), "krnn", positive=1)
    assert found.table[SCORES].equals(compare((X, y == 1), "krnn").table[SCORES])


def test_a_failure_is_recorded_and_the_rest_go_on():
    tables = {"two": blobs(), "three": blobs(shares=(0.6, 0.3, 0.1)), "lone": (np.eye(3), [0, 0, 1])}
    with pytest.warns(RarekinWarning):
        found = compare(tables, {"krnn": "krnn", "broken": Spy(lambda X: 1 / 0), "c45": "c45"})
    assert found.scores().select(pl.exclude("dataset").is_not_null()).rows() == [
        (True, False, True), (False, False, True), (False, False, False)
    ]  # fmt: skip
    assert found.table["status"].to_list()[:3] == ["ok", "failed", "ok"]
    assert "two and three: broken failed: ZeroDivisionError: division by zero" in found.notes
    assert "only one row holds 1" in found.table["error"][-1]


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, pa.table])
def test_groups_are_held_out_whole_and_not_learned_from(kind):
    customers, seen = np.arange(60) // 3, []
    columns = {"row": np.arange(60), "id": np.arange(60), "y": customers % 4 == 0, "customer": customers}
    found = compare(kind(columns), [Spy(lambda X: seen.append(X))], group="customer", drop="id", repeats=2)
    assert len(found.folds) == len(seen) == 10
    for X in seen:
        assert isinstance(X, type(kind(columns)))
        assert pl.DataFrame(X).columns == ["row"]
        assert set(np.bincount(customers[np.asarray(X["row"])])) <= {0, 3}


@pytest.mark.filterwarnings("ignore:.*gives the target away")
def test_a_pipeline_that_encodes_for_itself_gets_the_columns_by_name():
    frame = pd.DataFrame({"colour": ["red", "red", "red", "blue"] * 10, "y": [0, 0, 0, 1] * 10})
    own = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), LogisticRegression())
    found = compare(frame, [own, LogisticRegression()]).table
    assert found.select("method", "auc").rows() == [("LogisticRegression", 1), ("LogisticRegression (2)", 1)]


@pytest.mark.parametrize(
    ("method", "encoded"),
    [
        (make_pipeline(WekaSMOTE(), KNeighborsClassifier()), True),
        (make_pipeline(SMOTE(), C45Classifier()), True),
        (make_pipeline(WekaSMOTE(), C45Classifier()), False),
        (make_pipeline(WekaSMOTE(categorical_features=[0]), KNeighborsClassifier()), False),
        (VotingClassifier([("a", C45Classifier()), ("b", "drop")]), False),
        (VotingClassifier([("a", C45Classifier()), ("b", LogisticRegression())]), True),
    ],
)
def test_a_table_is_encoded_if_any_step_that_meets_it_needs_numbers(method, encoded):
    assert MethodSpec("own", method).needs_encoding == encoded


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_the_columns_of_a_table_of_numbers_keep_their_names():
    table = pl.DataFrame({"^code$": [1, 2, 3] * 10, "size": [0.0] * 30, "class": [0, 1, 0] * 10})

    def result(table, **settings):
        return compare(table, "c45", settings=settings, folds=2, n_jobs=1).table.row(0, named=True)

    assert result(table)["auc"] == result(table, categorical_features=["^code$"])["auc"] == 1
    assert "'size' holds an infinite value" in result(table.with_columns(size=np.inf))["error"]


def test_rows_without_a_label_are_left_out():
    X, y = blobs()
    with pytest.warns(RarekinWarning, match="20 rows have no label"):
        found = compare((X, np.where(np.arange(120) < 20, np.nan, y)), "c45")
    assert found.table[SCORES].equals(compare((X[20:], y[20:]), "c45").table[SCORES])


def test_a_file_counts_once_and_namesakes_go_by_their_paths(tmp_path):
    wine, namesake = datasets.path("wine"), tmp_path / "wine.csv"
    namesake.write_bytes(datasets.path("glass").read_bytes())
    with pytest.warns(RarekinWarning, match="given twice, and counts once"):
        found = compare([wine, namesake, str(wine), blobs(), blobs(seed=1)], "c45")
    assert found.datasets["dataset"].to_list() == [str(wine), str(namesake), "table 3", "table 4"]


@pytest.mark.parametrize(("copies", "groups", "noted"), [(1, False, 0), (2, False, 1), (2, True, 0)])
def test_rare_rows_that_were_copied_beforehand_get_a_note(copies, groups, noted):
    X, y = blobs()
    rows = np.repeat(np.arange(len(y)), np.where(y, copies, 1))
    with warnings.catch_warnings(action="ignore", category=RarekinWarning):
        said = compare((X[rows], y[rows], rows)[: 2 + groups], "c45").notes
    assert [f"{y.sum()} of the {2 * y.sum()} rows of '1' are copies" in note for note in said] == [
        True
    ] * noted


def test_a_row_number_in_a_sorted_table_gets_a_note():
    table = pl.read_csv(datasets.path("wine")).sort("class").with_row_index("line")
    with pytest.warns(RarekinWarning, match="Column 'line' gives the target away"):
        compare(table, "c45")
    assert compare(table, "c45", drop="line").notes == []


def test_a_setting_for_one_method_overrides_one_for_all():
    found = compare(blobs(), "knn,cost-knn,c45", settings={"cost-knn.n_neighbors": 1, "n_neighbors": 7})
    assert [summary.partition(" (")[2] for summary in found.methods.values()] == [
        "n_neighbors=7)",
        "n_neighbors=1)",
        "",
    ]


@contextmanager
def interrupted_after(n_fits):
    calls = []

    @contextmanager
    def watcher(description, total):
        def advance(amount):
            calls.append(description)
            if calls.count("Comparing") == n_fits:
                raise KeyboardInterrupt

        yield advance

    with progress.watched_by(watcher), pytest.raises(KeyboardInterrupt):
        yield


def test_an_interrupted_run_resumes_and_changed_inputs_are_run_again(tmp_path):
    X, y = blobs()
    path, fits = tmp_path / "run.jsonl", []
    methods = ["c45", Spy(lambda X: fits.append(1))]
    with interrupted_after(7):
        compare((X, y), methods, checkpoint=path)
    path.write_bytes(path.read_bytes()[:-9])
    fits.clear()
    with pytest.warns(RarekinWarning, match="Resuming: 6 of the 10"):
        resumed = compare((X, y), methods, checkpoint=path)
    assert len(fits) == 4
    assert resumed.table[SCORES].equals(compare((X, y), methods).table[SCORES])

    for changed in ({"tables": (X + 1, y)}, {"seed": 1}, {"settings": {"min_leaf": 9}}, {"positive": 0}):
        lines = path.read_text().count("\n")
        compare(**{"tables": (X, y), **changed}, methods="c45", checkpoint=path)
        assert path.read_text().count("\n") == lines + 5


def test_another_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "mine.csv").write_text("a,b")
    with pytest.raises(RarekinError, match="is not a checkpoint"):
        compare(blobs(), "c45", checkpoint=tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "a,b"


def elsewhere():
    """A method that fails unless it is fitted in another process."""
    here = os.getpid()

    class Elsewhere(LogisticRegression):
        def fit(self, X, y):
            assert os.getpid() != here
            return super().fit(X, y)

    return Elsewhere()


def test_processes_give_the_same_scores():
    found = compare(blobs(), ["smote-c45", elsewhere()], n_jobs=2).table
    assert found[SCORES].equals(compare(blobs(), ["smote-c45", LogisticRegression()]).table[SCORES])


def test_each_trial_on_a_thread_keeps_its_own_notes():
    together = threading.Barrier(2, timeout=300)

    def remarking(words):
        def hook(X):
            together.wait()
            notes.note(words)
            together.wait()

        return Spy(hook)

    data = from_arrays("blobs", *blobs(), None, None)
    trials = [Trial(data, MethodSpec(word, remarking(word)), 0, 0, np.arange(120) % 2, 0) for word in "ab"]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(run_trial, [0, 1], trials, [notes.spelling()] * 2)
        assert [result.notes for _, result in results] == [("a",), ("b",)]


def test_another_librarys_warning_becomes_a_note():
    with pytest.warns(RarekinWarning, match="LogisticRegression warned: lbfgs failed to converge"):
        compare(blobs(), LogisticRegression(max_iter=1))


def test_a_dask_cluster_gives_the_same_scores_even_if_a_worker_dies(tmp_path):
    distributed = pytest.importorskip("distributed")

    class Fatal(LogisticRegression):
        """Ends the first worker that fits it."""

        def fit(self, X, y):
            distributed.get_worker()
            with suppress(FileExistsError):
                (tmp_path / "died").touch(exist_ok=False)
                os._exit(1)
            return super().fit(X, y)

    tables, named = [datasets.path("wine"), datasets.path("glass")], ["smote-c45", "extra-trees"]
    shape = {"n_workers": 2, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(**shape, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        found = compare(tables, [*named, Fatal()], settings={"n_estimators": 10}).table
    assert (tmp_path / "died").exists()
    expected = compare(tables, [*named, LogisticRegression()], settings={"n_estimators": 10}).table
    assert found[SCORES].equals(expected[SCORES])


FRAME = pl.DataFrame({"x": range(8), "label": list("aaaabbbb")})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["kn"]}, "Did you mean 'knn'"),
        ({"methods": ["knn-regressor"]}, "compare is for classifiers"),
        ({"methods": np.arange(8)}, r"compare\(\(X, y\)"),
        ({"methods": []}, "no method to compare"),
        ({"methods": "knn", "settings": {"neighbors": 1}}, "Did you mean 'n_neighbors'"),
        ({"methods": "knn", "settings": {"c45.min_leaf": 1}}, "none of the named methods"),
        ({"target": "lable"}, "Did you mean 'label'"),
        ({"positive": "c"}, "not one of the classes"),
        ({"drop": "x"}, "at least one column"),
        ({"folds": 1}, "folds must be a whole number from 2"),
        ({"tables": []}, "no table"),
        ({"tables": FRAME[:4]}, "one class"),
        ({"tables": (np.eye(3), [0, 1])}, "give one for each of its 3 rows"),
        ({"tables": (np.eye(3), [0.5, 1, 2])}, "fractions, not classes"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(RarekinError, match=message):
        compare(**{"tables": FRAME, **arguments})


def test_a_notebook_shows_the_table_and_names_as_typed():
    result = compare({"<b>": blobs()}, ["knn", "c45"], folds=2)
    shown = result._repr_html_()
    assert f"<td>{result.table['auc'][1]:.3f}</td>" in shown
    assert "On &lt;b&gt;," in shown
    assert "<b>" not in shown
