import numpy as np
import pytest

from fedspim import api
from fedspim.beamforming.factorizations import factorize_omp, factorize_pe_altmin
from fedspim.radio.arrays import compute_power, hermitian
from fedspim.radio.grid import get_grid

SIZES = {"users": 1, "tx_antennas": 24, "rx_antennas": 6}


def compute_digital_precoders(streams, rows=1):
    channels = api.simulate(10, **SIZES, tx_rows=rows, channel_model="clustered")[:, 0]
    return hermitian(np.linalg.svd(channels).Vh[:, :streams])


@pytest.mark.parametrize(("rows", "streams", "chains"), [(1, 1, 3), (1, 2, 2), (4, 3, 4)])
def test_omp_matches_reference_implementation(rows, streams, chains):
    grid = get_grid(24, rows, 4)
    targets = compute_digital_precoders(streams, rows)
    dictionary = grid.steer(grid.coordinates)
    for target, actual in zip(targets, factorize_omp(targets, chains, grid), strict=True):
        selected = []
        remainder = target
        for _ in range(chains):
            correlations = hermitian(dictionary) @ remainder
            selected.append(np.diag(correlations @ hermitian(correlations)).real.argmax())
            remainder = target - dictionary[:, selected] @ np.linalg.lstsq(dictionary[:, selected], target)[0]
            remainder /= np.linalg.norm(remainder)
        np.testing.assert_allclose(actual, dictionary[:, selected])


@pytest.mark.parametrize("streams", [1, 2, 4])
def test_pe_altmin_matches_reference_and_random_start_fit(streams):
    def compute_fit(target, analog):
        return np.linalg.norm(hermitian(target) @ analog, "nuc")

    def run_reference(target, phases):
        for _ in range(30):
            left, _, right = np.linalg.svd(hermitian(target) @ np.exp(1j * phases))
            phases = np.angle(target @ hermitian(hermitian(right) @ hermitian(left)))
        return np.exp(1j * phases) / 24**0.5

    targets = compute_digital_precoders(streams)
    rng = np.random.default_rng(0)
    fit_ratios = []
    for target, actual in zip(targets, factorize_pe_altmin(targets), strict=True):
        np.testing.assert_allclose(actual, run_reference(target, np.angle(target)), atol=1e-9)
        fit_ratios.append(
            compute_fit(target, actual) / compute_fit(target, run_reference(target, rng.uniform(0, 7, target.shape)))
        )
    assert np.mean(fit_ratios) > 0.995


def test_omp_hybrid_approaches_digital_gain():
    channels = api.simulate(50, **SIZES, channel_model="clustered")[:, 0]

    def compute_relative_gains(paths):
        beams = api.design(channels, scheme="omp_hybrid", paths=paths)
        gains = compute_power(hermitian(beams.combiners) @ channels @ beams.precoders)[:, 0, 0]
        return gains / np.linalg.norm(channels, 2, axis=(1, 2)) ** 2

    assert (
        compute_relative_gains(1).mean()
        < compute_relative_gains(2).mean()
        < 0.95
        < compute_relative_gains(6).mean()
        <= compute_relative_gains(6).max()
        <= 1 + 1e-9
    )
