import numpy as np
import pytest
from scipy import stats

from fedspim.radio.error_counts import compute_wilson_interval


@pytest.mark.parametrize("errors", [0, 1, 37, 1000])
def test_single_trial_matches_wilson_interval(errors):
    expected = stats.binomtest(errors, 1000).proportion_ci(method="wilson")
    assert compute_wilson_interval(np.array([errors]), np.array([1000.0])) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("burstiness", [0.001, 1, 5])
def test_interval_coverage_with_clustered_errors(burstiness):
    rng = np.random.default_rng(0)
    sent = np.full(200, 2000.0)
    rates = rng.gamma(1 / burstiness, 0.01 * burstiness, (1000, 200))
    low, high = np.transpose([compute_wilson_interval(errors, sent) for errors in rng.binomial(2000, rates)])
    assert 0.92 < np.mean((low < 0.01) & (high > 0.01)) < 0.98
