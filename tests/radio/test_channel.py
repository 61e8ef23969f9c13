import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.radio.arrays import compute_power, estimate_direction, hermitian
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise


def test_angles_cover_user_sector():
    users = np.tile(np.arange(8), (500, 1))
    channels = Cell(Settings()).draw(users, np.random.default_rng(0))
    for vectors in (channels.departures, channels.arrivals):
        degrees = np.degrees(np.arccos(estimate_direction(vectors)))
        np.testing.assert_allclose(degrees.min(axis=(0, 2)), 30 + 15 * np.arange(8), atol=0.2)
        np.testing.assert_allclose(degrees.max(axis=(0, 2)), 45 + 15 * np.arange(8), atol=0.2)


@pytest.mark.parametrize("random_phases", [False, True])
def test_channel_has_configured_path_gains(random_phases):
    cell = Cell(Settings(path_gains=(0.64, 0.36), random_path_phases=random_phases))
    channels = cell.draw(np.zeros(5, dtype=int), np.random.default_rng(0))
    gains = np.linalg.pinv(channels.arrivals) @ channels.matrices @ hermitian(np.linalg.pinv(channels.departures))
    np.testing.assert_allclose(np.abs(gains), np.broadcast_to(np.diag([0.8, 0.6]), gains.shape), atol=1e-9)
    assert (np.abs(gains.imag).max() > 0.1) == random_phases


def test_noise_power_follows_channel_power_and_snr():
    channels = np.ones((2, 100, 100), dtype=complex) * np.array([1, 1e-6])[:, None, None]
    noise = add_noise(channels, np.array([20, -10]), np.random.default_rng(0)) - channels
    np.testing.assert_allclose(compute_power(noise).mean(axis=(1, 2)), [1e-2, 1e-11], rtol=0.03)
