"""Full training runs on planar arrays."""

import pytest

from fedspim import api


def test_default_model_learns_planar_array():
    summary = api.train(tx_rows=8, batch_size=32, trials=100, round_trials=2).summary
    assert summary.quality > 0.99
    assert summary.validation_loss < 0.7 * summary.untrained_validation_loss


@pytest.mark.parametrize(
    "overrides",
    [
        {"subcarriers": 4, "tx_rows": 4, "spim": "adaptive"},
        {"preset": "uncalibrated", "tx_rows": 4, "estimate_snr_db": 20},
    ],
)
def test_planar_array_is_learned_wideband_and_uncalibrated(overrides):
    sizes = {"users": 2, "tx_antennas": 32, "rx_antennas": 4, "channels_per_user": 60, "batch_size": 48}
    summary = api.train(**sizes, **overrides, rounds=25, trials=100, round_trials=2).summary
    assert summary.quality > 0.96
    assert summary.validation_loss < 0.8 * summary.untrained_validation_loss
