"""The downlink with pilot-based estimation, subcarriers and path loss."""

import numpy as np
import pytest

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.radio.arrays import BeamPairs, compute_power, hermitian
from fedspim.radio.baseband import compute_regularized_inverse, compute_zero_forcing
from fedspim.radio.cell import Cell
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.downlink import Precoding
from fedspim.radio.efficiency import compute_spectral_efficiency

SIZES = {"users": 3, "tx_antennas": 16, "rx_antennas": 4}


@pytest.mark.parametrize(
    ("precoding", "expected"),
    [
        (Precoding(), [4.8, 20.7, 45.3, 71.6]),
        (Precoding(128), [4.4, 20.3, 44.7, 71.0]),
        (Precoding(16), [2.7, 18.0, 41.4, 67.5]),
    ],
)
def test_pilot_rates_match_independent_implementation(precoding, expected):
    rng = np.random.default_rng(0)
    channels = Cell(Settings()).draw(np.tile(np.arange(8), (500, 1)), rng)
    first_path = BeamPairs(channels.departures[..., :1], channels.arrivals[..., :1])
    rates = compute_spectral_efficiency(channels.matrices, first_path, [0, 10, 20, 30], rng, 32, precoding).symbol_bits
    np.testing.assert_allclose(rates.sum(axis=-1).mean(axis=-1), expected, rtol=0.01, atol=0.2)


def test_regularization_helps_only_at_low_snr():
    cell = api.simulate(100)
    plain, regularized = (
        compute_spectral_efficiency(
            cell, api.one_beam(cell), [0, 30], np.random.default_rng(0), 32, precoding
        ).symbol_bits
        for precoding in (Precoding(16, compute_zero_forcing), Precoding(16))
    )
    low_snr_gain, high_snr_gain = (regularized - plain).sum(axis=-1).mean(axis=-1)
    assert low_snr_gain > 1 > 0.1 > abs(high_snr_gain)


def test_regularized_inverse_limits_are_matched_filter_and_zero_forcing():
    effective = draw_complex_normal((4, 4), np.random.default_rng(0))
    overlap = np.eye(4)
    matched_filter = hermitian(effective) / np.linalg.norm(effective, axis=1)
    np.testing.assert_allclose(compute_regularized_inverse(effective, overlap, 1e9), matched_filter, atol=1e-6)
    np.testing.assert_allclose(
        compute_regularized_inverse(effective, overlap, 0), compute_zero_forcing(effective, overlap), atol=1e-6
    )


def test_loading_includes_noise_and_estimation_error():
    cell = api.simulate(1, **SIZES)[0]
    cell /= np.linalg.norm(cell, axis=(1, 2), keepdims=True)
    beams = api.one_beam(cell)
    analog = beams.precoders[..., 0].T
    effective = (hermitian(beams.combiners) @ cell)[:, 0] @ analog
    expected = hermitian(effective) @ np.linalg.inv(effective @ hermitian(effective) + 0.1 * (1 + 3 / 2) * np.eye(3))
    _, (actual,) = api.baseband(cell, beams, 10, pilot_length=2)
    np.testing.assert_allclose(actual, expected / np.linalg.norm(analog @ expected, axis=0), atol=1e-9)


def test_baseband_nulls_interference_on_every_subcarrier():
    cell = api.simulate(2, subcarriers=5, channel_model="clustered", **SIZES)
    beams = api.design(cell, subcarriers=5, spim="uniform")
    patterns, basebands = api.baseband(cell, beams)
    assert (beams.precoders.shape, basebands.shape) == ((2, 3, 16, 2), (2, 5, 8, 3, 3))
    for trial, subcarrier, pattern_index in np.ndindex(2, 5, 8):
        precoders, combiners = (columns[trial, range(3), :, patterns[pattern_index]] for columns in beams[:2])
        hybrid = precoders.T @ basebands[trial, subcarrier, pattern_index]
        gains = np.abs(np.einsum("ur,urt,tv->uv", combiners.conj(), cell[trial, :, subcarrier], hybrid))
        np.testing.assert_allclose(np.linalg.norm(hybrid, axis=0), 1)
        np.testing.assert_allclose(gains / gains.diagonal()[:, None], np.eye(3), atol=1e-4)


def test_wideband_symbol_rate_is_subcarrier_mean():
    band = api.simulate(3, subcarriers=6, channel_model="clustered", **SIZES)
    beams = api.design(band, subcarriers=6, spim="uniform")
    wideband, *narrowband = (
        np.subtract(*api.spectral_efficiency(channels, beams, together=True, normalize=False))
        for channels in (band, *np.moveaxis(band, 2, 0))
    )
    np.testing.assert_allclose(wideband, np.mean(narrowband, axis=0))


@pytest.mark.parametrize(("paths", "subcarriers"), [(2, 2), (2, 16), (4, 8)])
def test_subcarriers_share_one_index(paths, subcarriers):
    band = api.simulate(20, users=1, paths=paths, subcarriers=subcarriers, tx_antennas=32)
    beams = api.design(band, paths=paths, subcarriers=subcarriers, spim="uniform")
    bits = api.spectral_efficiency(band, beams, 40).index_bits * subcarriers
    assert 0.9 * np.log2(paths) < bits.mean() <= bits.max() <= np.log2(paths) + 1e-9


def test_path_loss_is_relative_to_median_channel():
    decibels = np.array([-30, -4, 0, 9, 12])
    channels = api.simulate(5, users=1, paths=1)[:, 0] * 10 ** (decibels[:, None, None] / 20)
    channels = np.concatenate([channels, 0 * channels[:3]])
    for scale in (1, 1e-170, 1e170):
        rates = api.spectral_efficiency(channels * scale, api.one_beam(channels), 10, path_loss=True).total
        np.testing.assert_allclose(rates, [*np.log2(1 + 10 ** (1 + decibels / 10)), 0, 0, 0], atol=1e-5)


def test_very_strong_user_causes_no_rounding_errors():
    cell = api.simulate(5, users=2, paths=4, tx_antennas=32, rx_antennas=8)
    cell[0] *= 1e7
    beams = api.design(cell, paths=4, spim="uniform")
    rates = api.spectral_efficiency(cell, beams, 60, together=True, path_loss=True).total
    assert rates[0].min() > rates[1:].max() + 30
    assert api.error_rates(cell, beams, 60, symbols=1, path_loss=True).bit < 0.01


def test_adaptive_design_uses_per_user_snr():
    channel = api.simulate(1, users=1, path_gains=(0.7, 0.3), seed=1)[0, 0]
    beams = api.design(channel * np.array([1e-2, 1, 10])[:, None, None], path_loss=True)
    expected = [api.design(channel, snr_db=snr_db).probabilities for snr_db in (-20, 20, 40)]
    np.testing.assert_allclose(beams.probabilities, expected, atol=0.04)
    assert beams.probabilities[0, 0] == 1 > 0.9 > beams.probabilities[2].max()


@pytest.mark.parametrize("path_loss", [False, True])
def test_pilot_estimate_has_link_noise(path_loss):
    channels = (
        api.simulate(3, users=1, paths=1, subcarriers=8)[:, 0] * np.array([1e-6, 1e-5, 1e-3])[:, None, None, None]
    )
    estimates = api.noisy_estimates(channels, 20, pilot_length=16, subcarriers=8, path_loss=path_loss)
    snrs_db = 10 * np.log10(
        compute_power(channels).sum(axis=(1, 2, 3)) / compute_power(estimates - channels).sum(axis=(1, 2, 3))
    )
    np.testing.assert_allclose(snrs_db, 1.43 + path_loss * np.array([-20, 0, 40]), atol=0.15)
