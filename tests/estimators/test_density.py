import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from scipy.spatial.distance import cdist

from rarekin import KernelDensity, RarekinError, load, save
from rarekin.engine import thinning
from rarekin.estimators.kde_kernels import KERNELS
from tests.engine.oracles import log_kernel


def log_density(rows, query, **parameters):
    rows = np.reshape(rows, (len(rows), -1))
    return KernelDensity(**parameters).fit(rows).score_samples(np.reshape(query, (1, -1)))[0]


def chance(ordinary, rare, query):
    odds = log_density(rare, query) - log_density(ordinary, query) + np.log(len(rare) / len(ordinary))
    return special.expit(odds)


def test_one_rare_row():
    assert chance([0, 1, 2, 3], [9], 7) == pytest.approx(0.99749987, abs=1e-8)


def test_a_far_query():
    assert_allclose([log_density([0, 1], 60), log_density([3], 60)], [-1742.112086, -1625.418939], atol=1e-6)


def test_a_gap_in_the_data():
    rows = [(i, 37 * i % 100) for i in range(100)]
    found = [log_density(rows, query, bandwidth=0.5) for query in [(50, 70), (50, 20)]]
    assert_allclose(found, [-84.363606, -45.056753], atol=1e-6)


def test_rules_follow_the_units():
    x = np.array([1, 2, 4, 8.0])
    found = [log_density(x * unit, 3 * unit, bandwidth="scott") for unit in (1, 1000)]
    assert_allclose(found, [-2.192955, -9.100710], atol=1e-6)
    assert log_density(x, 3, bandwidth="silverman") == pytest.approx(
        stats.gaussian_kde(x, "silverman").logpdf(3)[0]
    )


def test_a_constant_column_changes_nothing():
    assert chance([(0, 7), (1, 7), (2, 7)], [(5, 7), (6, 7)], (4, 7)) == pytest.approx(0.83482760, abs=1e-8)
    tables = [[1], [2], [4]], [[1, 0.1], [2, 0.1], [4, 0.1]], [[7, 7]] * 3
    widths = [KernelDensity(bandwidth="scott").fit(rows).bandwidth_ for rows in tables]
    assert widths[0] == pytest.approx(widths[1])
    assert 0 < widths[2] < np.inf


@pytest.mark.parametrize(
    ("rows", "width", "query", "adaptive", "fixed"),
    [([0, 1, 4], 1, 2, 0.120392, 0.116651), ([(0, 0), (1, 0), (0, 3)], 0.832683, (1, 1), 0.058860, 0.057368)],
)
def test_variable_widths(rows, width, query, adaptive, fixed):
    found = [np.exp(log_density(rows, query, bandwidth=width, adaptive=choice)) for choice in (True, False)]
    assert_allclose(found, [adaptive, fixed], atol=1e-6)


def test_variable_widths_stay_within_the_tolerance_far_away():
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_t(3, (900, 5)), rng.standard_t(1, (50, 5))
    pilot = special.logsumexp(-cdist(rows, rows, "sqeuclidean") / 2, axis=1)
    widths = np.exp((pilot.mean() - pilot) / 2)
    terms = -cdist(queries, rows, "sqeuclidean") / (2 * widths**2) - 2.5 * np.log(2 * np.pi * widths**2)
    found = KernelDensity(adaptive=True).fit(rows).score_samples(queries)
    assert_allclose(found, special.logsumexp(terms, axis=1) - np.log(900), atol=1e-4, rtol=1e-6)


@pytest.mark.parametrize("d", [1, 2, 5, 12])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_kernel_has_volume_one_and_its_samples_follow_it(kernel, d):
    model = KernelDensity(kernel=kernel, bandwidth=0.5).fit(np.zeros((1, d)))
    radii = np.linspace(0, 30 if kernel in ("gaussian", "exponential") else 0.5 - 1e-12, 5001)
    heights = np.exp(model.score_samples(radii[:, None] * np.eye(1, d)))
    mass = integrate.cumulative_simpson(
        heights * stats.chi.pdf(1, d) / stats.norm.pdf(1) * radii ** (d - 1), x=radii, initial=0
    )
    mass *= (2 * np.pi) ** ((d - 1) / 2)
    assert mass[-1] == pytest.approx(1, abs=1e-6)
    lengths = np.linalg.norm(model.sample(4000, random_state=0), axis=1)
    assert stats.kstest(lengths, lambda length: np.interp(length, radii, mass)).pvalue > 1e-3


@pytest.mark.parametrize("kernel", KERNELS)
def test_other_metrics(kernel):
    rng = np.random.default_rng(0)
    rows, queries, weights = rng.random((40, 2)), rng.random((9, 2)), rng.integers(1, 4, 40)
    model = KernelDensity(kernel=kernel, metric="manhattan").fit(rows, sample_weight=weights)
    sums = special.logsumexp(
        log_kernel(kernel, cdist(queries, rows, "cityblock")), axis=1, b=weights / weights.sum()
    )
    assert_allclose(model.score_samples(queries), sums + log_density([(0, 0)], (0, 0), kernel=kernel))


def test_row_order_and_saving_change_no_digit(tmp_path):
    rng = np.random.default_rng(0)
    rows, queries = rng.standard_normal((2000, 3)), rng.standard_normal((30, 3))
    model = KernelDensity(bandwidth="silverman", adaptive=True).fit(rows)
    save(model, tmp_path / "a.rarekin")
    for other in load(tmp_path / "a.rarekin"), KernelDensity(**model.get_params()).fit(rows[::-1]):
        assert_array_equal(other.score_samples(queries), model.score_samples(queries))


@pytest.mark.parametrize(
    "parameters", [{"bandwidth": 0}, {"bandwidth": "wide"}, {"kernel": "box"}, {"rtol": -1}]
)
def test_mistakes_are_named(parameters):
    with pytest.raises(RarekinError, match=next(iter(parameters))):
        KernelDensity(**parameters).fit([[0.0]])


@pytest.mark.parametrize(
    ("kernel", "width", "metric"),
    [
        ("gaussian", 2.0, "euclidean"),
        ("gaussian", 0.15, "euclidean"),
        ("gaussian", 0.001, "euclidean"),
        ("exponential", 0.05, "euclidean"),
        ("epanechnikov", 0.5, "euclidean"),
        ("gaussian", 0.2, "manhattan"),
    ],
)
def test_the_widths_of_a_large_table_are_near_the_exact_ones(kernel, width, metric, monkeypatch):
    monkeypatch.setattr(thinning, "_SMALL_TABLE", 1000)
    monkeypatch.setattr(thinning, "_FIRST_SIZE", 128)
    rng = np.random.default_rng(0)
    rows, weights = rng.standard_t(3, (1500, 2)), rng.integers(1, 4, 1500) * (1 + 999 * (np.arange(1500) < 3))
    lengths = cdist(rows, rows, metric.replace("manhattan", "cityblock"))
    pilot = np.log(np.exp(log_kernel(kernel, lengths / width)) @ weights)
    widths = width * np.exp((np.average(pilot, weights=weights) - pilot) / 2)
    terms = np.exp(log_kernel(kernel, lengths[:200] / widths)) / widths**2
    exact = np.log(terms @ weights / weights.sum()) + log_density([(0, 0)], (0, 0), kernel=kernel)

    def errors(rtol, order):
        model = KernelDensity(kernel=kernel, bandwidth=width, metric=metric, adaptive=True, rtol=rtol)
        return model.fit(rows[order], sample_weight=weights[order]).score_samples(rows[:200]) - exact

    found = errors(1e-4, slice(None))
    assert np.sqrt(np.mean(found**2)) < 0.04
    assert_array_equal(errors(1e-4, rng.permutation(1500)), found)
    assert_allclose(errors(0, slice(None)), 0, atol=1e-9)
