import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim import api
from fedspim.beamforming.mo.design import design_beams
from fedspim.beamforming.pairs import compute_singular_beams
from fedspim.config.groups import Settings
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.radio.arrays import compute_power, hermitian, steering_vectors
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise, draw_complex_normal


def draw_channels(count, **overrides):
    settings = Settings(**overrides)
    return Cell(settings).draw(np.arange(count) % settings.users, np.random.default_rng(0))


def compute_alignment(left, right):
    return compute_power(hermitian(left) @ right)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"random_path_phases": True}, {"paths": 1}, {"paths": 3, "users": 2}, {"tx_antennas": 16, "rx_antennas": 2}],
)
def test_paper_objectives_vanish_on_exact_channels(overrides):
    channels = draw_channels(1000, **overrides).matrices
    beams = design_beams(channels, overrides.get("paths", 2))
    optimal_precoder = hermitian(np.linalg.svd(channels, full_matrices=False).Vh[:, :1])
    received = channels @ optimal_precoder
    mmse_combiner = received / (compute_power(received).sum(axis=1, keepdims=True) + 0.01)
    for analog, optimal in zip(beams, (optimal_precoder, mmse_combiner), strict=True):
        assert compute_power(optimal - analog @ np.linalg.pinv(analog) @ optimal).sum(axis=1).max() < 1e-8


@pytest.mark.parametrize("random_phases", [False, True])
def test_pairs_match_paths_strongest_first(random_phases):
    channels = draw_channels(500, path_gains=(0.3, 0.7), random_path_phases=random_phases)
    beams = design_beams(channels.matrices, 2)
    for actual, expected in zip(beams, (channels.departures, channels.arrivals), strict=True):
        assert np.diagonal(compute_alignment(actual, expected[..., ::-1]), axis1=1, axis2=2).min() > 1 - 1e-6


@pytest.mark.parametrize("estimate_snr_db", [300, 20, 0])
@pytest.mark.parametrize("rx_antennas", [1, 2, 9])
def test_single_path_beam_is_repeated_despite_noise(estimate_snr_db, rx_antennas):
    channels = draw_channels(100, path_gains=(1, 0), rx_antennas=rx_antennas)
    precoders = design_beams(add_noise(channels.matrices, estimate_snr_db, np.random.default_rng(1)), 2).precoders
    assert (precoders[..., 0] == precoders[..., 1]).all(axis=1).mean() >= 0.97
    # A beam aimed at noise would score 1/128, and the phases of one antenna's estimate at 0 dB score 0.5.
    assert compute_alignment(channels.departures[..., :1], precoders).mean() > 0.45


def test_coincident_paths_yield_duplicate_beam():
    departure = steering_vectors(np.array([0.3, 0.3]), 64)
    channel = steering_vectors(np.array([-0.2, 0.4]), 4) @ hermitian(departure)
    np.testing.assert_allclose(compute_alignment(design_beams(channel[None], 2).precoders, departure), 1)


def test_two_antennas_resolve_two_noisy_paths():
    channels = draw_channels(200, users=1, rx_antennas=2)
    precoders = design_beams(add_noise(channels.matrices, 20, np.random.default_rng(1)), 2).precoders
    assert (compute_alignment(channels.departures, precoders).max(axis=2) > 0.8).all(axis=1).mean() > 0.75


@given(st.integers(1, 10), st.integers(2, 12), st.integers(1, 4), st.integers(0, 999), st.integers(-150, 150))
def test_any_channel_yields_constant_modulus_pairs(rx_antennas, tx_antennas, paths, seed, exponent):
    channels = draw_complex_normal((3, rx_antennas, tx_antennas), np.random.default_rng(seed)) * 10.0**exponent
    channels[1] = 0
    channels[2, :, 1:] = 0
    for columns, antennas in zip(design_beams(channels, paths), (tx_antennas, rx_antennas), strict=True):
        assert columns.shape == (3, antennas, paths)
        np.testing.assert_allclose(np.abs(columns), antennas**-0.5)


def test_beams_are_invariant_to_scale_phase_and_precision():
    channels = draw_channels(200).matrices
    original = design_beams(channels, 2)
    changed = design_beams((channels * 1e-8j).astype(np.complex64), 2)
    assert np.quantile(compute_alignment(original.precoders, changed.precoders).max(axis=2), 0.01) > 0.9999


@pytest.mark.parametrize(
    "overrides",
    [{}, {"phase_error_deg": 180, "paths": 3}, {"rx_antennas": 2}, {"gain_error_db": 1, "coupling": 0.15}],
)
def test_paths_are_resolved_on_uncalibrated_array(overrides):
    settings = Settings(**{"phase_error_deg": 60, "position_error_wavelengths": 0.1, "trials": 100} | overrides)
    mo_scores, oracle_scores = score_schemes(
        settings, [get_scheme("model_based"), get_scheme("wang")._replace(baseband=None)]
    )
    assert mo_scores.spectral_efficiency.mean() == pytest.approx(oracle_scores.spectral_efficiency.mean(), rel=0.01)
    assert mo_scores.recovery.mean() > 0.95


@pytest.mark.parametrize("design", [api.design, api.fft_rule, api.one_beam])
def test_beams_are_independent_of_batch(design):
    channels = draw_channels(12, channel_model="clustered", tx_antennas=32).matrices
    batched = design(channels)
    for index in (0, 11):
        for single, batched_array in zip(design(channels[index]), batched, strict=True):
            np.testing.assert_allclose(single, batched_array[index], atol=1e-3)


@pytest.mark.parametrize("rx_antennas", [2, 9, 64])
def test_approximate_singular_vectors_match_distinct_modes(rx_antennas):
    left, right = (
        np.linalg.qr(draw_complex_normal((5, size, 2), np.random.default_rng(size))).Q for size in (rx_antennas, 80)
    )
    channels = (left * [0.8, 0.6] @ hermitian(right)).astype(np.complex64)
    actual = compute_singular_beams(channels, 2, approximate=True).precoders
    np.testing.assert_allclose(compute_alignment(actual, right), np.broadcast_to(np.eye(2), (5, 2, 2)), atol=1e-5)
