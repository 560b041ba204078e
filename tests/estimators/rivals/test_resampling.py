import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import EditedNearestNeighbours, TomekLinks
from scipy.spatial.distance import cdist
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from rarekin import KNeighborsClassifier, NearestNeighbors, RarekinError, RarekinWarning, load, save
from rarekin.estimators.rivals.meta import _edited_rows
from rarekin.estimators.rivals.smote import _vdm_coordinates
from rarekin.rivals import ResampledClassifier, WekaSMOTE

COLUMNS = {"x": [0, 1, 3, 7, 8, 9, 9], "y": [0, 1, 3, 7, 8, 9, 8], "kind": list("abbaaab")}
LABELS = ["positive"] * 3 + ["negative"] * 4


class Scripted(np.random.RandomState):
    """Picks each row's last neighbour, and moves by the two fractions of Weka's worked example."""

    def random_sample(self, size):
        return np.full(size, 0.99 if np.ndim(size) == 0 else (0.1004732, 0.4074398))


@pytest.mark.parametrize("kind", [pl.DataFrame, pd.DataFrame, pa.table])
def test_wekas_example(kind):
    X, y = WekaSMOTE(random_state=Scripted()).fit_resample(kind(COLUMNS), LABELS)
    assert isinstance(X, type(kind(COLUMNS)))
    rows = pl.DataFrame(X).rows()
    assert y.tolist() == LABELS + ["positive"] * 9
    assert rows[:7] == list(zip(*COLUMNS.values(), strict=True))
    assert {row[2] for row in rows[7:]} == {"b"}
    assert rows[7][:2] == pytest.approx((0.301420, 1.222319), abs=1e-6)


def test_lists_of_mixed_rows_and_series_of_labels():
    labels = pd.Series(LABELS, index=range(10, 17), name="class")
    X, y = WekaSMOTE().fit_resample([list(row) for row in zip(*COLUMNS.values(), strict=True)], labels)
    assert X[7:, 2].tolist() == ["b"] * 9
    assert (y.name, y.index.tolist()) == ("class", list(range(16)))


@pytest.mark.parametrize(("percentage", "added"), [(0, 0), (50, 5), (100, 10), (255, 25), (300, 30)])
def test_every_rare_row_makes_its_share(percentage, added):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.repeat([0, 1, 2], [30, 10, 20])
    smote = WekaSMOTE(percentage)
    assert smote.fit_resample(X, y)[1][60:].tolist() == [1] * added
    made = np.bincount(smote.origins_[60:], minlength=40)[30:]
    assert set(made) <= {percentage // 100, percentage // 100 + 1}


def test_new_rows_lie_in_the_box_towards_one_of_the_k_nearest():
    X, y = np.random.default_rng(0).normal(size=(200, 12)), np.arange(200) < 40
    smote = WekaSMOTE(2000, k_neighbors=3)
    new, parents = smote.fit_resample(X, y)[0][200:], smote.origins_[200:]
    nearest = cdist(X[:40], X[:40]).argsort(axis=1)[:, 1:4]
    fractions = (new - X[parents])[:, None] / (X[nearest[parents]] - X[parents][:, None])
    towards = ((fractions >= 0) & (fractions <= 1)).all(axis=2)
    assert towards.any(axis=1).all()
    assert towards.mean(axis=0) == pytest.approx([1 / 3] * 3, abs=0.06)
    assert fractions[towards].std(axis=1).mean() > 0.25, "each column has its own fraction"


def test_tied_neighbours_are_drawn_alike_and_a_copy_is_a_neighbour():
    X, y = np.c_[[0, -1, 1, 5, 5, 6, *range(20, 30)]], np.arange(16) < 6
    smote = WekaSMOTE(40_000, k_neighbors=1)
    new = smote.fit_resample(X, y)[0][16:, 0]
    assert (new[smote.origins_[16:] == 0] > 0).mean() == pytest.approx(0.5, abs=0.08)
    assert (new[smote.origins_[16:] == 3] == 5).all()


def test_nominal_values_are_as_far_apart_as_their_class_shares():
    rng = np.random.default_rng(0)
    column, codes = rng.integers(0, 7, 200), rng.integers(0, 3, 200)
    shares = pd.crosstab(column, codes, normalize="index").to_numpy()[column[:30]]
    points = _vdm_coordinates(column, codes, np.arange(30))
    np.testing.assert_allclose(cdist(points, points, "sqeuclidean"), cdist(shares, shares, "cityblock"))


def test_a_tied_nominal_vote_goes_to_the_first_declared_value():
    X = pl.DataFrame({"size": list("SLSSL"), "day": [dt.date(2024, 1, day) for day in range(1, 6)]})
    X = X.cast({"size": pl.Enum(["S", "L"])})
    new = WekaSMOTE(100).fit_resample(X, [1, 1, 0, 0, 0])[0]
    assert new.schema == X.schema
    assert sorted(new[5:].rows()) == [("S", dt.date(2024, 1, 1)), ("S", dt.date(2024, 1, 2))]


def test_new_rows_do_not_depend_on_row_order():
    rng = np.random.default_rng(0)
    X, y, order = rng.integers(0, 4, (80, 3)), np.arange(80) < 25, rng.permutation(80)
    smote = WekaSMOTE(250, categorical_features=[1])
    np.testing.assert_array_equal(
        smote.fit_resample(X, y)[0][80:], smote.fit_resample(X[order], y[order])[0][80:]
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([0, 1, 2], [0, 0, 1], "needs two rows of the class 1"),
        ([0, 1, None, 3], [0, 0, 1, 1], "'x' .* row 2"),
    ],
)
def test_smote_refuses_one_rare_row_and_gaps(x, y, message):
    with pytest.raises(RarekinError, match=message):
        WekaSMOTE().fit_resample(pl.DataFrame({"x": x}), y)


LINE, RARE = np.c_[[0, 1, 2.1, 3.3, 4.6, 5, 6.5, 7.1, 7.9, 10]], np.array([0, 0, 0, 0, 0, 1, 1, 0, 1, 0])


@pytest.mark.parametrize(
    ("cleaner", "dropped"),
    [
        (
            EditedNearestNeighbours(n_neighbors=NearestNeighbors(n_neighbors=4), kind_sel="mode"),
            [4.6, 7.1, 10],
        ),
        (EditedNearestNeighbours(n_neighbors=NearestNeighbors(n_neighbors=4)), [3.3, 4.6, 7.1, 10]),
        (TomekLinks(), [4.6, 7.1]),
    ],
)
def test_imbalanced_learns_cleaners(cleaner, dropped):
    assert np.setdiff1d(LINE, cleaner.fit_resample(LINE, RARE)[0]).tolist() == dropped


def test_hybrid_sampling_edits_both_classes_but_wipes_out_neither():
    assert np.delete(LINE, _edited_rows(LINE, RARE)).tolist() == [4.6, 5, 7.1, 7.9, 10]
    assert len(_edited_rows(LINE, (LINE[:, 0] == 5).astype(int))) == len(LINE)


def test_under_sampling_keeps_every_rare_row_and_as_many_others():
    model = ResampledClassifier(KNeighborsClassifier(1), "under").fit(LINE, RARE)
    voters = model.explain(LINE, n=None)["row"].unique()
    assert np.bincount(RARE[voters]).tolist() == [3, 3]


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(RandomOverSampler(random_state=0), KNeighborsClassifier(1)),
        ResampledClassifier(KNeighborsClassifier(1)),
    ],
)
@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_no_copy_of_a_test_row_is_learned_from(model):
    X, y = np.c_[[0, 1, 2, 3, 10, 11, 12, 13]], np.array([0, 1, 0, 0, 0, 0, 1, 0])
    assert not cross_val_predict(model, X, y, cv=LeaveOneOut())[y == 1].any()


def test_the_classifier_takes_gaps_and_a_lone_rare_row():
    X = pl.DataFrame({"size": [1, 2, 3, 4, None, 8, None, 9], "colour": [*"rrrrr", "b", "b", None]})
    assert ResampledClassifier().fit(X, [0] * 5 + [1] * 3).predict(X[[0, 5]]).tolist() == [0, 1]
    with pytest.warns(RarekinWarning, match="only one training row of 1"):
        assert ResampledClassifier().fit(X[:6], [0] * 5 + [1]).predict(X[[0, 5]]).tolist() == [0, 1]


def test_it_equals_a_pipeline_with_smote_which_is_saved_without_it(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(90, 3)), np.arange(90) < 15
    pipeline = make_pipeline(WekaSMOTE(), KNeighborsClassifier()).fit(X, y)
    save(pipeline, tmp_path / "model.rarekin")
    expected = ResampledClassifier(KNeighborsClassifier()).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(load(tmp_path / "model.rarekin").predict_proba(X), expected)
