"""The DFT codebook matches NumPy's FFT and the project's arrays, and its sweeps have the pilots' noise."""

import numpy as np
import pytest

from fedspim.config.groups import ArraySettings
from fedspim.radio.arrays import steering_vectors
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.codebook import create_dft_codebook, measure_powers
from fedspim.radio.paths import Paths, Propagation


@pytest.mark.parametrize(("antennas", "size"), [(16, 16), (16, 64), (5, 13)])
def test_sweep_is_the_shifted_fft_of_the_channel(antennas, size):
    rng = np.random.default_rng(0)
    channels = draw_complex_normal((7, 3, 2, antennas), rng)
    expected = (abs(np.fft.fftshift(np.fft.fft(channels, size), axes=-1)) ** 2).sum(axis=2).mean(axis=1) / antennas
    np.testing.assert_allclose(measure_powers(channels, create_dft_codebook(antennas, 1, size), 0, rng), expected)


def test_columns_are_steering_vectors_from_one_end_to_the_other():
    np.testing.assert_allclose(create_dft_codebook(16, 1, 64), steering_vectors(np.arange(-1, 1, 1 / 32), 16))


@pytest.mark.parametrize("rows", [1, 2, 4, 32])
def test_critically_sampled_codebook_is_unitary(rows):
    codebook = create_dft_codebook(32, rows, 32)
    np.testing.assert_allclose(codebook.conj().T @ codebook, np.eye(32), atol=1e-12)


def test_adjacent_beams_of_a_planar_array_overlap_except_between_elevations():
    codebook = create_dft_codebook(32, 4, 130)
    overlaps = abs(np.vecdot(codebook.T[:-1], codebook.T[1:]))
    assert codebook.shape == (32, 130)
    assert np.count_nonzero(overlaps < 0.85) == 3


@pytest.mark.parametrize("rows", [1, 2])
def test_best_beam_follows_the_azimuth_with_nearly_full_gain(rows):
    azimuths = np.linspace(-1, 1, 200)[:, None]
    angles = np.stack([azimuths, np.full_like(azimuths, np.pi / 2)])
    propagation = Propagation(ArraySettings(tx_antennas=16, tx_rows=rows, rx_antennas=1))
    channels = propagation.compute_matrices(Paths(np.ones((200, 1)), angles, angles))
    powers = measure_powers(channels, create_dft_codebook(16, rows, 64), 0, np.random.default_rng(0))
    assert set(abs(np.diff(powers.argmax(axis=1)))) == {0, 1}
    assert powers.max(axis=1).min() > 0.94 * 16


def test_noise_has_the_moments_of_explicit_pilot_noise():
    rng = np.random.default_rng(0)
    channels = np.repeat(draw_complex_normal((1, 3, 2, 4), rng), 20_000, axis=0)
    codebook = create_dft_codebook(4, 1, 8)
    received = channels @ codebook + 0.5**0.5 * draw_complex_normal((20_000, 3, 2, 8), rng)
    expected = (abs(received) ** 2).sum(axis=2).mean(axis=1)
    powers = measure_powers(channels, codebook, 0.5, rng)
    np.testing.assert_allclose(powers.mean(axis=0), expected.mean(axis=0), rtol=0.02)
    np.testing.assert_allclose(powers.std(axis=0), expected.std(axis=0), rtol=0.04)
