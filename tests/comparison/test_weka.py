"""The study's `smote-c45` against Weka's SMOTE filter in front of J48."""

import numpy as np
import pytest

from benchmarks import study, weka
from rarekin import datasets

pytestmark = pytest.mark.skipif(not weka.is_installed(), reason="Weka or a JDK is not installed")


def with_copied_rare_rows(seed):
    """Each rare row's five nearest are its copies, so SMOTE has nothing to draw."""
    random = np.random.default_rng(seed)
    common, rare = random.integers(0, 5, (200, 3)), random.integers(1, 5, (10, 3)).repeat(6, axis=0)
    table = np.column_stack([np.vstack([common, rare]), np.arange(260) >= 200]).astype(float)
    return table, table


EXACT = [with_copied_rare_rows(seed) for seed in range(5)]
REAL = [fold for name in ("ecoli2", "pima", "yeast3") for fold in study.folds_of(datasets.path(name))]


@pytest.fixture(scope="module")
def wekas():
    answers = weka.run([study.weka_job("smote-c45", *fold, "KDTree") for fold in EXACT + REAL])
    return [answer.probabilities[:, 1] for answer in answers]


def test_where_nothing_is_random_the_probabilities_are_wekas(wekas):
    for fold, theirs in zip(EXACT, wekas, strict=False):
        assert ((theirs > 0) & (theirs < 1)).any()
        np.testing.assert_allclose(study.our_probabilities("smote-c45", *fold, seed=0), theirs, atol=1e-9)


def test_on_real_tables_it_differs_from_weka_as_little_as_from_another_seed(wekas):
    theirs = np.concatenate(wekas[len(EXACT) :]) > 0.5
    ours, reseeded = (
        np.concatenate([study.our_probabilities("smote-c45", *fold, seed) for fold in REAL]) > 0.5
        for seed in (0, 1)
    )
    assert np.mean(ours != theirs) < np.mean(ours != reseeded) + 0.015
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.06)
