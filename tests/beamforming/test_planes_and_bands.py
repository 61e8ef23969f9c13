"""MO and the rules on planar arrays, and on wideband channels."""

import numpy as np
import pytest

from fedspim import api
from fedspim.beamforming.mo.design import design_beams
from fedspim.beamforming.mo.starts import compute_esprit_start
from fedspim.beamforming.pairs import refine_beams
from fedspim.beamforming.rules import apply_fft_rule, design_single_beam
from fedspim.config.groups import Settings
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.radio.arrays import compute_power, hermitian, phases_of
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise, draw_complex_normal
from fedspim.radio.geometry import Array
from fedspim.radio.spectrum import compute_dominant_rows


def draw_channels(count, **overrides):
    return Cell(Settings(users=1, **overrides)).draw(np.zeros(count, dtype=int), np.random.default_rng(0))


def compute_best_match(paths, beams):
    return compute_power(hermitian(paths) @ beams).max(axis=-1)


def compute_rates(channels, precoders, combiners):
    """Compute the first pair's rate at 20 dB, averaged over the subcarriers."""
    band = channels.reshape(len(channels), -1, *channels.shape[-2:])
    gains = compute_power(np.einsum("nr,nkrt,nt->nk", combiners[..., 0].conj(), band, precoders[..., 0]))
    return np.log2(1 + 100 * gains).mean(axis=1)


@pytest.mark.parametrize(
    ("across", "up"), [([0.1, -0.6, 0.7], [0.5, 0.2, -0.3]), ([0.3, 0.3, -0.2], [0.4, -0.1, -0.1])]
)
def test_planar_esprit_pairs_angles(across, up):
    paths = Array(24, 4).responses(np.array([across]), np.array([up]))
    mixed = paths @ draw_complex_normal((3, 3), np.random.default_rng(0))
    np.testing.assert_allclose(compute_best_match(paths, compute_esprit_start(mixed, 4)), 1)


@pytest.mark.parametrize(
    "overrides",
    [
        {"tx_rows": 8, "rx_rows": 3},
        {"tx_rows": 2, "paths": 4},
        {"tx_rows": 128, "rx_rows": 9},
        {"tx_rows": 8, "rx_rows": 3, "phase_error_deg": 60, "position_error_wavelengths": 0.1},
        {"tx_rows": 8, "rx_rows": 3, "subcarriers": 4, "bandwidth_hz": 1e7},
    ],
)
def test_mo_recovers_paths_on_planar_array(overrides):
    channels = draw_channels(100, **overrides)
    beams = design_beams(channels.matrices, overrides.get("paths", 2), rows=overrides["tx_rows"])
    assert np.quantile(compute_best_match(channels.departures, beams.precoders), 0.02) > 0.999


def test_noisy_planar_recovery_requires_row_count():
    channels = draw_channels(100, tx_rows=8, rx_rows=3)
    noisy = add_noise(channels.matrices, 10, np.random.default_rng(1))
    assert compute_best_match(channels.departures, design_beams(noisy, 2, rows=8).precoders).mean() > 0.9
    as_plane, as_line = (
        compute_best_match(channels.departures, apply_fft_rule(noisy, 2, rows).precoders).mean() for rows in (8, 1)
    )
    assert as_plane > 0.9 > 0.8 > as_line


def test_planar_fft_rule_matches_exhaustive_search():
    channels = draw_complex_normal((20, 3, 12), np.random.default_rng(0))
    bins = np.indices((32, 24)).reshape(2, -1)
    table = Array(12, 3).responses(bins[0] / 16, bins[1] / 12)
    for spectrum, actual in zip(
        compute_power(channels @ table).sum(axis=1), apply_fft_rule(channels, 2, 3).precoders, strict=True
    ):
        steps = np.abs(bins - bins[:, [spectrum.argmax()]])
        is_separated = np.minimum(steps, [[32], [24]] - steps).max(axis=0) >= 4
        np.testing.assert_allclose(actual, table[:, [spectrum.argmax(), (spectrum * is_separated).argmax()]], atol=1e-9)


@pytest.mark.parametrize("model", ["paper", "clustered"])
def test_one_beam_outperforms_refined_fft_rule(model):
    channels = draw_channels(300, tx_rows=8, rx_rows=3, channel_model=model).matrices
    steered = refine_beams(channels, apply_fft_rule(channels, 2, 8))
    best_steered = np.max(
        [compute_rates(channels, *(columns[..., [path]] for columns in steered)) for path in range(2)], axis=0
    )
    advantages = compute_rates(channels, *design_single_beam(channels)) - best_steered
    assert advantages.mean() > 0
    assert np.quantile(advantages, 0.02) > -0.05


@pytest.mark.parametrize(
    "overrides",
    [
        {"subcarriers": 16, "channel_model": "clustered"},
        {"subcarriers": 2, "channel_model": "clustered", "rx_antennas": 1},
        {"subcarriers": 8, "tx_rows": 4, "rx_rows": 2},
        {"subcarriers": 16, "bandwidth_hz": 4e9},
    ],
)
def test_wideband_precoder_matches_top_eigenvector_rate(overrides):
    band = draw_channels(60, **{"tx_antennas": 32, "rx_antennas": 4} | overrides).matrices
    precoders = phases_of(np.linalg.eigh((hermitian(band) @ band).sum(axis=1)).eigenvectors[..., -1:])
    received = band @ precoders[:, None]
    combiners = phases_of(np.linalg.eigh((received @ hermitian(received)).sum(axis=1)).eigenvectors[..., -1:])
    reference = compute_rates(band, precoders, combiners)
    assert (compute_rates(band, *design_single_beam(band)) - reference).min() > -0.01
    adaptive = api.spectral_efficiency(band, api.design(band, subcarriers=band.shape[1]), normalize=False).total
    assert adaptive.mean() > reference.mean()


def test_dominant_rows_preserve_top_singular_values():
    band = draw_channels(20, subcarriers=16, tx_antennas=32, rx_antennas=4, channel_model="clustered").matrices
    actual, expected = (
        np.linalg.svdvals(rows)[:, :2] for rows in (compute_dominant_rows(band, 6), band.reshape(20, -1, 32))
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_flat_band_matches_narrowband_rate():
    sizes = {"users": 2, "paths": 1, "trials": 10, "tx_antennas": 16, "rx_antennas": 2}
    sizes |= {"bandwidth_hz": 1e3, "delay_spread_ns": 0}
    schemes = [get_scheme(name) for name in ("model_based", "adaptive", "one_beam", "digital", "wang")]
    narrow, flat = (score_schemes(Settings(**sizes, subcarriers=count), schemes) for count in (1, 3))
    for flat_scores, narrow_scores in zip(flat, narrow, strict=True):
        np.testing.assert_allclose(flat_scores.spectral_efficiency, narrow_scores.spectral_efficiency, rtol=1e-5)
