import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from rarekin import RareDetector

pytestmark = pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")


@parametrize_with_checks([RareDetector()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names():
    check_dataframe_column_names_consistency("RareDetector", RareDetector())
