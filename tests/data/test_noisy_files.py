"""Noisy estimates are detected, and are scored only against their truth."""

import numpy as np
import pytest

from fedspim import api
from fedspim.data.channel_set import ChannelSet
from fedspim.data.loading import normalize_channel_set
from fedspim.data.noise import MAX_NEGLIGIBLE_NOISE, estimate_noise_fraction
from fedspim.federation.messages import DatasetInfo
from fedspim.server.summary import get_data_warnings
from support import load_shared_channels

TRUTH = api.simulate(40, users=4).reshape(160, 9, 128)
ESTIMATES = api.noisy_estimates(TRUTH, -10)
SHORT_RUN = {"users": 2, "rounds": 20, "batch_size": 32, "trials": 50, "path_loss": False}


@pytest.mark.parametrize(
    "overrides", [{}, {"rx_antennas": 1}, {"paths": 8, "tx_antennas": 64}, {"preset": "uncalibrated"}]
)
@pytest.mark.parametrize("snr_db", [100, 20, 10])
def test_noise_fraction_is_within_4_db(overrides, snr_db):
    fraction = estimate_noise_fraction(api.noisy_estimates(api.simulate(100, users=1, **overrides)[:, 0], snr_db))
    assert 10 * np.log10(fraction) == pytest.approx(-snr_db, abs=4)


@pytest.mark.parametrize(
    "overrides",
    [
        {"rx_antennas": 1},
        {"rx_antennas": 2},
        {"rx_antennas": 1, "tx_antennas": 16},
        {"rx_antennas": 1, "tx_antennas": 64, "tx_rows": 4},
        {"rx_antennas": 1, "gain_error_db": 2, "coupling": 0.2},
        {"rx_antennas": 1, "phase_error_deg": 180, "position_error_wavelengths": 0},
        {"rx_antennas": 4, "channel_model": "clustered"},
    ],
)
def test_calibration_separates_array_errors_from_noise(overrides):
    exact = api.simulate(100, users=1, preset="uncalibrated", **overrides)[:, 0]
    row_count = overrides.get("tx_rows", 1)
    assert (
        estimate_noise_fraction(exact, row_count, calibrate=False)
        > MAX_NEGLIGIBLE_NOISE
        > estimate_noise_fraction(exact, row_count)
    )
    assert estimate_noise_fraction(api.noisy_estimates(exact, 13), row_count) > MAX_NEGLIGIBLE_NOISE


@pytest.mark.parametrize("name", ["munich", "factory", "cdl"])
def test_ray_traced_channels_are_not_noisy(name):
    assert estimate_noise_fraction(load_shared_channels(name)) < 1e-3


def test_score_is_withheld_without_truth():
    with pytest.warns(UserWarning, match="withheld.*`truth`"):
        without_truth = api.train(ESTIMATES, **SHORT_RUN)
    assert (without_truth.summary.quality, without_truth.summary.held_out_quality) == (None, None)
    assert np.isnan([row.held_out_rate for row in without_truth.rounds]).all()

    with_truth = api.train(ESTIMATES, truth=TRUTH, **SHORT_RUN)
    np.testing.assert_array_equal(with_truth.model.weights(), without_truth.model.weights())
    rates = [
        api.spectral_efficiency(TRUTH, beams).total.mean()
        for beams in (api.design(ESTIMATES, with_truth.model), api.design(TRUTH))
    ]
    assert with_truth.summary.held_out_quality == pytest.approx(rates[0] / rates[1], abs=0.01)
    assert with_truth.summary.quality > 0.95


def test_identical_truth_declares_channels_exact():
    channels = ChannelSet(ESTIMATES[:, None], truth=ESTIMATES[:, None])
    exact = normalize_channel_set(channels, "the array", 1)
    assert exact.truth is None
    assert not exact.noisy
    assert api.train(ESTIMATES, truth=ESTIMATES, **SHORT_RUN | {"rounds": 1}).summary.quality > 0


@pytest.mark.parametrize(("truth", "cause"), [(TRUTH[::-1], "same order"), (TRUTH[1:], "shape")])
def test_mismatched_truth_is_rejected(truth, cause):
    with pytest.raises(api.FedspimError, match=cause):
        api.train(ESTIMATES, truth=truth, **SHORT_RUN)


def test_summary_warns_of_mixed_data_sources():
    datasets = {user: DatasetInfo(channels=1, rx_antennas=1, tx_antennas=2, from_file=user == 1) for user in range(3)}
    assert "users 0, 2 simulated" in get_data_warnings(datasets)[0]
    assert get_data_warnings({1: datasets[1]}) == get_data_warnings({0: datasets[0]}) == []
