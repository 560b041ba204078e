"""scikit-learn's own checks, on the estimators that `rarekin` itself exports."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from rarekin import (
    DNNClassifier,
    KernelDensity,
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
    LocalOutlierFactor,
    NearestNeighbors,
    RareClassifier,
)

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

ESTIMATORS = [
    NearestNeighbors(),
    NearestNeighbors(metric="precomputed"),
    KNeighborsClassifier(),
    KNeighborsClassifier("auto", weights="inverse", metric="manhattan"),
    KNeighborsRegressor(),
    KNeighborsRegressor("sqrt", weights="distance"),
    KNeighborsTransformer(),
    LocalOutlierFactor(),
    LocalOutlierFactor(novelty=True),
    KernelDensity(),
    KernelDensity(bandwidth="scott", kernel="exponential", adaptive=True),
    DNNClassifier(),
    DNNClassifier(adaptive=True, scale="standard", density_scale="log", merge_classes=True),
]


def expected_failures(estimator):
    """The check passes where no probability happens to lie between the threshold and a half."""
    reason = "predict follows the goal's threshold, so it need not be the argmax of predict_proba"
    return {"check_classifiers_train": reason} if isinstance(estimator, RareClassifier) else {}


@parametrize_with_checks([*ESTIMATORS, RareClassifier()], expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if not e.__sklearn_tags__().input_tags.pairwise], ids=str
)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
