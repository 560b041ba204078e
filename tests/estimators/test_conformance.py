"""scikit-learn's own checks, on the neighbour, density and DNN estimators."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from rarekin import DNNClassifier, KernelDensity, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")

ESTIMATORS = [
    NearestNeighbors(),
    NearestNeighbors(metric="precomputed"),
    KNeighborsClassifier(),
    KNeighborsClassifier("auto", weights="inverse", metric="manhattan"),
    KNeighborsRegressor(),
    KNeighborsRegressor("sqrt", weights="distance"),
    KernelDensity(),
    KernelDensity(bandwidth="scott", kernel="exponential", adaptive=True),
    DNNClassifier(),
    DNNClassifier(adaptive=True, scale="standard", density_scale="log", merge_classes=True),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [e for e in ESTIMATORS if not e.__sklearn_tags__().input_tags.pairwise], ids=str
)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
