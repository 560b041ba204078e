import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import friedmanchisquare

from rarekin import RarekinError
from rarekin.stats import friedman

# Demšar (2006), table 6. He prints 975 twice in the last row but one, yet ranks the two apart.
DEMSAR = np.array([
    [763, 768, 771, 798], [599, 591, 590, 569], [954, 971, 968, 967], [628, 661, 654, 657],
    [882, 888, 886, 898], [936, 931, 916, 931], [661, 668, 609, 685], [583, 583, 563, 625],
    [775, 838, 866, 875], [1000, 1000, 1000, 1000], [940, 962, 965, 962], [619, 666, 614, 669],
    [972, 981, 975.1, 975], [957, 978, 946, 970],
])  # fmt: skip

SIX_SETS = {
    "A": [0.9, 0.8, 0.7, 0.95, 0.6, 0.85],
    "B": [0.8, 0.8, 0.6, 0.9, 0.7, 0.75],
    "C": [0.7, 0.6, 0.65, 0.85, 0.5, 0.7],
}


def close(expected):
    return pytest.approx(expected, abs=1e-6)


def test_demsars_table():
    found = friedman(DEMSAR, control=0)
    assert found.ranks * 14 == close([44, 28, 40.5, 27.5])
    assert (found.statistic, found.pvalue) == close((9.278571, 0.025807))
    assert (found.f_statistic, found.f_pvalue) == close((3.686313, 0.019823))
    assert found.unadjusted == close({1: 0.019172, 2: 0.608408, 3: 0.015720})
    assert found.holm == close({1: 0.047160, 2: 0.608408, 3: 0.047160})
    assert found.critical_difference == close(1.253559)
    assert friedman(DEMSAR, alpha=0.1).critical_difference == close(1.118060)
    assert friedman(DEMSAR, tie_correction=True).statistic == close(10.228346)


def test_demsars_table_as_printed():
    found = friedman(DEMSAR.round())
    assert (found.statistic, found.f_statistic) == close((9.857143, 3.986667))


def with_names(columns):
    return pl.DataFrame({"dataset": list("uvwxyz"), **columns})


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, with_names])
def test_holm_is_against_the_best(kind):
    found = friedman(kind(SIX_SETS), tie_correction=True)
    assert (found.methods, found.control) == (("A", "B", "C"), "A")
    assert found.ranks == close([1.25, 1.916667, 2.833333])
    assert (found.statistic, found.pvalue) == close((7.913043, 0.019130))
    assert found.holm == close({"B": 0.248213, "C": 0.012198})
    assert friedman(kind(SIX_SETS)).statistic == close(7.583333)


def test_lower_can_be_better():
    assert friedman(SIX_SETS, higher_is_better=False).control == "C"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("tie_correction", [False, True])
def test_equal_methods_have_no_winner(tie_correction):
    found = friedman([[0.5] * 3, [0.7] * 3, [0.9] * 3], tie_correction=tie_correction)
    assert found.ranks.tolist() == [2, 2, 2]
    assert (found.statistic, found.pvalue, found.f_pvalue, *found.holm.values()) == (0, 1, 1, 1, 1)


@pytest.mark.parametrize(("n", "k"), [(2, 2), (3, 7), (11, 5), (15, 7)])
def test_a_unanimous_order_has_an_infinite_f(n, k):
    found = friedman(np.tile(np.arange(k), (n, 1)))
    assert (found.f_statistic, found.f_pvalue) == (np.inf, 0)


@given(st.integers(0, 10_000), st.integers(2, 12), st.integers(3, 6))
def test_the_corrected_statistic_is_scipys(seed, n, k):
    scores = np.random.default_rng(seed).integers(0, 4, (n, k))
    scores[0] = np.arange(k)
    found = friedman(scores, tie_correction=True)
    assert (found.statistic, found.pvalue) == close(tuple(friedmanchisquare(*scores.T)))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"a": [1, 2], "b": [2, np.nan]}, "'b' is missing .* row 1"),
        ([[1, 2, 3]], "at least 2 data sets"),
        ([[1], [2]], "at least 2 data sets"),
        ([[1, 2], [1]], "full table of numbers"),
    ],
)
def test_a_table_that_cannot_be_ranked_is_refused(scores, message):
    with pytest.raises(RarekinError, match=message):
        friedman(scores)
