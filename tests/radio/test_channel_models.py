import numpy as np
import pytest
from scipy import stats

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.radio.arrays import compute_power, estimate_direction, hermitian
from fedspim.radio.cell import Cell
from fedspim.radio.spectrum import find_strongest_direction

SIZES = {"users": 2, "tx_antennas": 16, "rx_antennas": 8}


def simulate_clustered(trials, **overrides):
    return api.simulate(trials, **SIZES | {"channel_model": "clustered"} | overrides)


@pytest.mark.parametrize(("clusters", "rays", "spread", "rank"), [(3, 10, 0, 3), (2, 2, 20, 4), (5, 10, 5, 8)])
def test_clustered_rank_equals_resolvable_ray_count(clusters, rays, spread, rank):
    channels = simulate_clustered(20, clusters=clusters, rays_per_cluster=rays, angle_spread_deg=spread)
    assert np.median(np.linalg.matrix_rank(channels, rtol=1e-9)) == rank
    np.testing.assert_allclose(np.linalg.norm(channels, axis=(2, 3)), 1)


def test_single_ray_angle_is_laplacian():
    overrides = {"clusters": 1, "rays_per_cluster": 1, "cell_degrees": (60, 60.01), "angle_spread_deg": 3}
    rays = simulate_clustered(2000, **overrides).reshape(-1, 8, 16)
    degrees = np.degrees(np.arccos(estimate_direction(hermitian(rays[:, :1]))[:, 0]))
    assert stats.kstest(degrees, stats.laplace(60, 3 / 2**0.5).cdf).statistic < 0.04


def test_strongest_cluster_tends_to_lie_in_user_sector():
    channels = simulate_clustered(200, users=4, tx_antennas=64, angle_spread_deg=0)
    degrees = np.degrees(np.arccos(find_strongest_direction(channels.reshape(-1, 8, 64)))).reshape(200, 4)
    in_sector_fractions = ((degrees - 30) // 30 == np.arange(4)).mean(axis=0)
    assert 0.45 < in_sector_fractions.min() <= in_sector_fractions.max() < 0.9


def test_frequency_correlation_matches_exponential_delays():
    band = api.simulate(2000, users=1, paths=1, tx_antennas=2, rx_antennas=1, subcarriers=4, bandwidth_hz=2e7)
    responses = band[:, 0, :, 0, 0] * 2**0.5
    expected = 1 / (1 + 2j * np.pi * 5e6 * np.arange(4) * 50e-9)
    np.testing.assert_allclose((responses * responses[:, :1].conj()).mean(axis=0), expected, atol=0.04)


def test_delay_spread_reduces_coherence_bandwidth():
    def compute_correlation(delay_spread_ns):
        band = simulate_clustered(50, subcarriers=2, bandwidth_hz=1e7, delay_spread_ns=delay_spread_ns)
        np.testing.assert_allclose(compute_power(band).sum(axis=(3, 4)).mean(axis=2), 1)
        return np.abs((band[:, :, 0] * band[:, :, 1].conj()).sum(axis=(2, 3))).mean()

    assert compute_correlation(0) > 0.9999 > compute_correlation(10) > 0.9 > 0.5 > compute_correlation(500)


@pytest.mark.parametrize(("model", "exponent"), [("paper", 2), ("clustered", 3.5)])
def test_path_loss_matches_uniform_user_density(model, exponent):
    overrides = {"channel_model": model, "paths": 1, "path_loss_exponent": exponent, "cell_radius_m": 50}
    gains = compute_power(simulate_clustered(1000, path_loss=True, **overrides)).sum(axis=(2, 3)).ravel()
    squared_distances = gains ** (-2 / exponent) * (10**2 + 50**2) / 2
    assert stats.kstest(squared_distances, stats.uniform(10**2, 50**2 - 10**2).cdf).statistic < 0.04
    np.testing.assert_allclose(compute_power(simulate_clustered(5, **overrides)).sum(axis=(2, 3)), 1)


def test_planar_paper_model_respects_elevation_range():
    cell = Cell(Settings(**SIZES, tx_rows=4, rx_rows=2, elevation_degrees=(10, 25), path_gains=(0.64, 0.36)))
    channels = cell.draw(np.zeros(500, dtype=int), np.random.default_rng(0))
    np.testing.assert_allclose(
        channels.matrices, channels.arrivals * [0.8, 0.6] @ hermitian(channels.departures), atol=1e-12
    )
    elevations = -np.degrees(np.arcsin(estimate_direction(channels.departures[:, :4])))
    np.testing.assert_allclose([elevations.min(), elevations.max()], [10, 25], atol=0.2)


def test_bearing_is_equivalent_to_rotating_sectors():
    rotated_array, rotated_sectors = (
        api.simulate(3, **SIZES | {"rx_antennas": 1}, tx_rows=2, **overrides)
        for overrides in ({"tx_bearing_deg": 20}, {"cell_degrees": (50, 170)})
    )
    np.testing.assert_allclose(rotated_array, rotated_sectors, atol=1e-12)
