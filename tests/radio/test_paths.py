"""Planar arrays, a bearing, delays and squint, compared with per-antenna formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim.config.groups import ArraySettings
from fedspim.radio.arrays import compute_power
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.geometry import Array
from fedspim.radio.grid import get_grid
from fedspim.radio.imperfections import Imperfections
from fedspim.radio.paths import Paths, Propagation

SHAPES = st.tuples(st.integers(1, 4), st.integers(1, 4))


def compute_positions(rows, columns, bearing=0):
    """Return x, y and z in half-wavelengths, column by column from the top left."""
    planar_positions = [
        (column - (columns - 1) / 2, (rows - 1) / 2 - row) for column in range(columns) for row in range(rows)
    ]
    return np.array([(-np.sin(bearing) * y, np.cos(bearing) * y, z) for y, z in planar_positions])


def to_unit_vector(azimuth, zenith):
    return np.array([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)])


@given(SHAPES.filter(lambda shape: shape != (1, 1)), SHAPES, st.integers(-360, 360), st.integers(1, 4), st.booleans())
def test_matrices_match_per_antenna_path_sum(tx, rx, bearing, subcarriers, centered):
    rng = np.random.default_rng(0)
    paths = Paths(draw_complex_normal((3,), rng), *rng.uniform(0, 3, (2, 2, 3)), rng.uniform(0, 1e-8, 3))
    sizes = {"tx_antennas": tx[0] * tx[1], "tx_rows": tx[0], "rx_antennas": rx[0] * rx[1], "rx_rows": rx[0]}
    settings = ArraySettings(
        **sizes, tx_bearing_deg=bearing, subcarriers=subcarriers, bandwidth_hz=2e9, carrier_hz=1e10
    )
    tx_positions, rx_positions = (
        positions - (not centered) * positions[0]
        for positions in (compute_positions(*tx, np.radians(bearing)), compute_positions(*rx))
    )

    expected = np.empty((subcarriers, len(rx_positions), len(tx_positions)), dtype=complex)
    for k, r, t in np.ndindex(expected.shape):
        offset_hz = (k - (subcarriers - 1) / 2) * 2e9 / subcarriers
        path_difference = rx_positions[r] @ to_unit_vector(*paths.arrivals) + tx_positions[t] @ to_unit_vector(
            *paths.departures
        )
        expected[k, r, t] = paths.gains @ np.exp(
            1j * np.pi * (path_difference * (1 + offset_hz / 1e10) - 2 * offset_hz * paths.delays)
        )
    actual = Propagation(settings, centered).compute_matrices(paths)
    assert actual.shape == expected.shape[subcarriers == 1 :]
    # Wideband matrices are in single precision.
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-10 if subcarriers == 1 else 1e-5)


def test_matrices_are_independent_of_batch_size(monkeypatch):
    rng = np.random.default_rng(0)
    paths = Paths(draw_complex_normal((5, 3), rng), *rng.uniform(0, 3, (2, 2, 5, 3)), rng.uniform(0, 1e-7, (5, 3)))
    propagation = Propagation(ArraySettings(tx_antennas=8, rx_antennas=2, subcarriers=7))
    expected = propagation.compute_matrices(paths)
    for entries in (1, 72, 400):
        monkeypatch.setattr("fedspim.radio.paths._BATCH_ENTRIES", entries)
        np.testing.assert_allclose(propagation.compute_matrices(paths), expected)


def test_band_edge_squint_matches_array_factor():
    settings = ArraySettings(rx_antennas=1, subcarriers=9, bandwidth_hz=1e9)
    angles = np.radians([[30], [90]])
    band = Propagation(settings).compute_matrices(Paths(np.ones(1, complex), angles, angles))[:, 0]
    half_phase_step = np.pi / 2 * 0.5 * (4 / 9) / 28
    assert abs(np.vdot(band[4], band[8])) == pytest.approx(np.sin(128 * half_phase_step) / np.sin(half_phase_step))


def test_planar_coupling_acts_along_rows_and_columns():
    rng = np.random.default_rng(0)
    across, up = np.array([[-0.7, 0.2], [0.1, -0.4]])
    gains = draw_complex_normal((12,), rng)
    offsets = rng.normal(size=12)
    _, y, z = compute_positions(3, 4).T
    waves = np.exp(-1j * np.pi * (np.outer(y - y[0] + 2 * offsets, across) + np.outer(z - z[0], up)))
    is_adjacent = np.hypot(y[:, None] - y, z[:, None] - z) == 1
    expected = gains[:, None] * ((np.eye(12) + 0.2j * is_adjacent) @ waves)
    actual = Array(12, 3, imperfections=Imperfections(gains, offsets, 0.2j)).responses(across, up)
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected, axis=0))
    ideal = Array(12, 3, imperfections=Imperfections(np.ones(12), np.zeros(12)))
    np.testing.assert_allclose(ideal.responses(across, up), Array(12, 3).responses(across, up))


@given(SHAPES.filter(lambda shape: shape != (1, 1)), st.integers(2, 5))
def test_grid_transforms_match_explicit_steering(shape, density):
    antennas = shape[0] * shape[1]
    grid = get_grid(antennas, shape[0], density)
    channels = draw_complex_normal((2, 3, antennas), np.random.default_rng(0))
    steered = antennas**0.5 * channels @ grid.steer(grid.coordinates)
    np.testing.assert_allclose(grid.transform(channels), steered, atol=1e-10)
    np.testing.assert_allclose(grid.compute_spectrum(channels), compute_power(steered).sum(axis=1), atol=1e-9)
    np.testing.assert_array_equal(grid.to_bins(grid.coordinates - grid.shape), np.arange(grid.size))
