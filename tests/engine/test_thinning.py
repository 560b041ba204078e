import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rarekin.engine.thinning import growing_samples


@pytest.mark.parametrize("spread", [0, 1, 30])
def test_samples_keep_the_mass_and_kernel_sums_are_within_their_variance(spread):
    rng = np.random.default_rng(0)
    rows, masses = rng.normal(size=(40_000, 3)), np.exp(spread * rng.normal(size=40_000))
    heights = np.exp(-cdist(rows[:100], rows, "sqeuclidean") * 8)
    samples, exact = list(growing_samples(rows, masses, 2, None)), heights @ masses
    assert len(samples) == 3
    for size, (multipliers, step) in zip([4096, 8192, 16384], samples, strict=True):
        assert 0.8 * size < np.count_nonzero(multipliers) <= size
        assert multipliers @ masses == pytest.approx(masses.sum())
        assert (multipliers[masses > 1.001 * step] == 1).all()
        errors = np.abs(heights @ (masses * (multipliers - 1)))
        assert np.mean(errors**2 / (step * exact)) < 1
