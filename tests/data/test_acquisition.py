"""Channel acquisition: denoising, its pilot overhead, and the upload of centralized training."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedspim import api
from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.data.acquisition import acquire_channels
from fedspim.data.channel_set import ChannelSet, simulate_channels
from fedspim.data.denoising import denoise_channels
from fedspim.radio.channel import draw_complex_normal
from fedspim.server.meter import TrafficMeter
from fedspim.tasks.beams.upload import upload_channels
from fedspim.tasks.factory import create_task
from support.sites import TINY, create_single_path_channels, create_site, create_tiny_settings


def simulate_matrices(count, **overrides):
    return api.simulate(count, users=1, **overrides)[:, 0]


def compute_error_db(actual, expected):
    return 10 * np.log10(np.sum(np.abs(actual - expected) ** 2) / np.sum(np.abs(expected) ** 2))


def add_noise(channels, variance, seed=0):
    return channels + variance**0.5 * draw_complex_normal(channels.shape, np.random.default_rng(seed))


@pytest.mark.parametrize("is_variance_known", [True, False])
@pytest.mark.parametrize(
    ("overrides", "min_gain_db"),
    [
        ({}, 15),
        ({"tx_rows": 8, "rx_rows": 3}, 14),
        ({"rx_antennas": 1}, 9),
        ({"subcarriers": 4}, 14),
        ({"channel_model": "clustered"}, 4),
        ({"phase_error_deg": 60}, 4),
    ],
    ids=str,
)
def test_denoising_reduces_error_at_0_db(overrides, min_gain_db, is_variance_known):
    channels = simulate_matrices(40, **overrides)
    variance = np.mean(np.abs(channels) ** 2)
    estimates = add_noise(channels, variance)
    denoised = denoise_channels(estimates, Settings(**overrides), variance if is_variance_known else None, True)
    assert compute_error_db(denoised, channels) < compute_error_db(estimates, channels) - min_gain_db


@given(st.integers(1, 6), st.integers(2, 12), st.integers(0, 2**32), st.booleans())
def test_denoising_is_identity_without_noise(rx_antennas, tx_antennas, seed, fit_paths):
    channels = draw_complex_normal((3, rx_antennas, tx_antennas), np.random.default_rng(seed))
    np.testing.assert_allclose(denoise_channels(channels, Settings(), 1e-12, fit_paths), channels, atol=1e-3)


def test_denoising_suppresses_pure_noise():
    noise = add_noise(np.zeros((50, 9, 128)), 1)
    assert np.mean(np.abs(denoise_channels(noise, Settings(), 1, True)) ** 2) < 0.02


def test_acquisition_error_follows_pilot_length():
    errors_db = []
    for pilot_length in (1, 16):
        settings = Settings(pilot_length=pilot_length, channels_per_user=40)
        channels = simulate_channels(settings, 0)
        errors_db.append(
            compute_error_db(acquire_channels(settings, channels, 0, fit_paths=True), channels.get_estimates())
        )
    # Two paths have about 4 complex parameters, each with the error σ²/L.
    assert errors_db[0] == pytest.approx(10 * np.log10(4 * 0.01), abs=2.5)
    assert errors_db[1] < errors_db[0] - 7


@pytest.mark.parametrize("overrides", [{}, {"pilot_length": 16, "train_on": "given"}], ids=str)
def test_channels_are_exact_without_pilot_acquisition(overrides):
    settings = Settings(channels_per_user=5, **overrides)
    channels = simulate_channels(settings, 0)
    np.testing.assert_array_equal(acquire_channels(settings, channels, 0), channels.get_estimates())


@pytest.mark.parametrize("has_truth", [True, False])
def test_file_estimates_are_denoised_without_added_noise(has_truth):
    channels = simulate_matrices(20)
    estimates = add_noise(channels, 1 / channels[0].size) / 2**0.5
    channel_set = ChannelSet(estimates[:, None], truth=channels[:, None] if has_truth else None, noisy=not has_truth)
    acquired = acquire_channels(Settings(pilot_length=16), channel_set, 0, fit_paths=True)
    assert compute_error_db(acquired, channels * (1 if has_truth else 2**-0.5)) < -15
    np.testing.assert_array_equal(acquire_channels(Settings(pilot_length=1), channel_set, 0, fit_paths=True), acquired)


def test_low_rank_denoising_retains_strongest_modes():
    channels = simulate_matrices(40, phase_error_deg=60)
    estimates = add_noise(channels, 1 / channels[0].size)
    denoised = denoise_channels(estimates, Settings(), None, False)
    assert compute_error_db(denoised, channels) == pytest.approx(10 * np.log10(2 / 9), abs=1)


def test_labels_do_not_leak_undetectable_channels():
    channels = ChannelSet(create_single_path_channels([0.5] * 200, np.random.default_rng(0))[:, None])
    response = api.steering_vectors(np.array([0.5]), 32)
    gains = {}
    for source in ("estimates", "given"):
        labels = create_task(create_tiny_settings(snr_db=-40, train_on=source)).create_dataset(channels, 0).labels
        gains[source] = np.mean(np.abs(response.conj().T @ labels.precoders[..., :1]) ** 2)
    assert gains["given"] > 0.99
    assert gains["estimates"] < 0.1  # A random beam has 1/32.


def test_centralized_upload_matches_client_estimates():
    settings = create_tiny_settings()
    pooled = upload_channels(settings, TrafficMeter(settings), 40)
    for user in range(2):
        np.testing.assert_allclose(
            pooled[user::2], acquire_channels(settings, simulate_channels(settings, user), user), atol=1e-6
        )


def test_late_cell_median_rescales_estimates():
    settings = create_tiny_settings(path_loss=True)
    gains_db = np.zeros((20, 1))
    channels = ChannelSet(create_site(20)[:, None], "digest", gains_db=gains_db, median_db=0.0)
    late_user = User(settings, 0, channels)
    late_user.set_median_gain(25.0)
    informed_user = User(settings, 0, replace(channels, median_db=25.0))
    weights = informed_user.learner.network.weights()
    gradients = [user.learner.gradient(torch.from_numpy(weights), 1) for user in (late_user, informed_user)]
    np.testing.assert_array_equal(*gradients)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, 16 * 32 * 16), ({"pilot_length": 2}, 2 * 32 * 16), ({"train_on": "given"}, None)],
    ids=str,
)
def test_summary_counts_acquisition_pilots(overrides, expected):
    assert api.train(preset="probing", **TINY | overrides).summary.acquisition_pilot_symbols == expected
