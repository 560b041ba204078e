import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, ttest_ind

from rarekin.scoring import stability

PAIRS = st.lists(st.tuples(st.integers(1, 500), st.integers(1, 500)), min_size=2, max_size=12)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(PAIRS)
def test_the_index_and_the_g_test_are_the_textbook_ones(pairs):
    then, now = np.array(pairs, float).T
    shares = [(a / then.sum(), b / now.sum()) for a, b in pairs]
    assert stability.psi_terms(then, now) == pytest.approx([(q - p) * np.log(q / p) for p, q in shares])
    g_test = chi2_contingency([then, now], correction=False, lambda_="log-likelihood")
    assert stability.homogeneity_p_value(then, now) == pytest.approx(g_test.pvalue, rel=1e-5)


def test_an_empty_bin_counts_as_half_a_row_unless_it_was_rarer():
    terms = stability.psi_terms(np.array([8999.0, 1000, 1, 0]), np.array([100.0, 0, 0, 0]))
    assert terms[1:] == pytest.approx([(0.005 - 0.1) * np.log(0.005 / 0.1), 0, 0])


def test_the_test_of_means_agrees_with_students_on_normal_samples():
    random = np.random.default_rng(0)
    then, now = random.normal(size=3000), random.normal(0.2, size=300)
    is_new = np.arange(3300) >= 3000
    found = stability.mean_p_value(np.r_[then, now], 1.0 - is_new, 1.0 * is_new)
    assert np.log(found) == pytest.approx(np.log(ttest_ind(then, now).pvalue), rel=0.05)


def test_the_test_of_means_keeps_its_level_on_skewed_scores():
    scores, shares = np.array([0.001, 0.01, 0.3, 0.9]), [0.9, 0.09, 0.007, 0.003]
    random = np.random.default_rng(0)
    draws = [[random.multinomial(n, shares).astype(float) for n in (5000, 80)] for _ in range(2000)]
    assert (
        np.mean([stability.mean_p_value(scores, *draw) < 0.002 for draw in draws]) <= 0.003
    )  # Student's: 0.008.


def test_bins_are_deciles_and_a_dominant_value_leaves_room_for_the_rest():
    assert stability.bin_starts(np.ones(1000)).tolist() == list(range(0, 1000, 100))
    starts = stability.bin_starts(np.r_[9000, np.ones(800)])
    assert len(starts) == 10
    assert starts[1] == 1


def test_effective_weights_sum_to_kishs_size():
    assert stability.effective_weights(np.array([1e200, 1e200, 2e200])).sum() == pytest.approx(16 / 6)
