import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from fedspim.config.groups import Settings
from fedspim.radio.arrays import BeamPairs, Beams, steering_vectors
from fedspim.radio.cell import Cell
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.efficiency import (
    compute_index_bits,
    compute_log_likelihoods,
    compute_recovery,
    compute_spectral_efficiency,
)


def draw_true_beams(trials, **overrides):
    settings = Settings(**overrides)
    channels = Cell(settings).draw(np.tile(np.arange(settings.users), (trials, 1)), np.random.default_rng(0))
    return channels.matrices, BeamPairs(channels.departures, channels.arrivals)


def score_beams(channels, beams, snr_db=20, budget=32):
    return compute_spectral_efficiency(channels, beams, [snr_db], np.random.default_rng(1), budget)


def test_single_path_rate_equals_shannon_capacity():
    result = score_beams(*draw_true_beams(3, users=1, paths=1))
    np.testing.assert_allclose(result.symbol_bits, np.log2(101))
    assert not result.index_bits.any()


@pytest.mark.parametrize("budget", [8, 5])
@pytest.mark.parametrize("first_probabilities", [(0.5, 0.5, 0.5), (0.8, 0.3, 1)])
def test_efficiency_matches_explicit_pattern_loop(first_probabilities, budget):
    probabilities = np.array([first_probabilities, 1 - np.array(first_probabilities)]).T
    channels, beams = draw_true_beams(1, users=3, tx_antennas=16, path_gains=(0.7, 0.3))
    rates = np.zeros(3)
    covariances = np.zeros((3, 2, 2, 2, 2, 2), dtype=complex)
    for pattern in itertools.product(range(2), repeat=3):
        analog = np.stack([beams.precoders[0, user, :, path] for user, path in enumerate(pattern)], axis=1)
        rows = np.stack([beams.combiners[0, u, :, m].conj() @ channels[0, u] for u, m in enumerate(pattern)])
        hybrid = analog @ np.linalg.inv(rows @ analog)
        hybrid /= np.linalg.norm(hybrid, axis=0)
        rates += np.log2(1 + 100 * np.abs(np.diag(rows @ hybrid)) ** 2) * probabilities[range(3), pattern].prod()
        for user, combiners in enumerate(beams.combiners[0]):
            gains = combiners.conj().T @ channels[0, user] @ hybrid
            noise = (combiners.conj().T @ combiners + 1e-4 * np.eye(2)) / 100
            covariances[user, *np.delete(pattern, user), pattern[user]] = gains @ gains.conj().T + noise
    likelihoods = compute_log_likelihoods(covariances, draw_complex_normal((2, 2, 20_000), np.random.default_rng(2)))
    group_weights = np.array([np.outer(*np.delete(probabilities, user, axis=0)) for user in range(3)])
    bits = (compute_index_bits(likelihoods, probabilities[:, None, None]) * group_weights).sum(axis=(1, 2))

    repeated = Beams(*(field.repeat(2000, axis=0) for field in (*beams, probabilities[None])))
    result = score_beams(channels.repeat(2000, axis=0), repeated, budget=budget)
    np.testing.assert_allclose(result.symbol_bits[0].mean(axis=0), rates, atol=1e-5 if budget == 8 else 0.03)
    np.testing.assert_allclose(result.index_bits[0].mean(axis=0), bits, atol=0.015)


@pytest.mark.parametrize("first_probability", [0.5, 0.9])
def test_index_bits_match_numerical_integral(first_probability):
    priors = np.array([first_probability, 1 - first_probability])

    def compute_density(energy, variance):
        return np.exp(-energy / variance) / variance

    def compute_integrand(energy):
        densities = np.array([compute_density(energy, 1), compute_density(energy, 10)])
        return priors @ (densities * np.log2(densities / (priors @ densities)))

    samples = draw_complex_normal((2, 1, 200_000), np.random.default_rng(0))
    assert compute_index_bits(
        compute_log_likelihoods(np.array([[[1 + 0j]], [[10]]]), samples), priors
    ) == pytest.approx(integrate.quad(compute_integrand, 0, 300)[0], abs=0.003)


def test_nearly_equal_beams_yield_no_index_bits():
    channels, beams = draw_true_beams(20)
    phase_ramp = steering_vectors(np.array([0, 1e-4]), 9) * 3
    duplicated = BeamPairs(beams.precoders[..., [0, 0]], beams.combiners[..., [0, 0]] * phase_ramp)
    assert score_beams(channels, duplicated, snr_db=40).index_bits.max() < 1e-6
    assert score_beams(channels, duplicated._replace(precoders=beams.precoders)).index_bits.sum(-1).mean() < 2


def test_sampled_patterns_match_enumeration():
    channels, beams = draw_true_beams(100, path_gains=(0.8, 0.2))
    for sampled, enumerated in zip(score_beams(channels, beams), score_beams(channels, beams, budget=256), strict=True):
        assert sampled.sum(-1).mean() == pytest.approx(enumerated.sum(-1).mean(), abs=0.06)


def test_user_subsampling_is_unbiased():
    channels, beams = draw_true_beams(1500, tx_antennas=32, rx_antennas=4)
    subsampled, complete = (score_beams(channels, beams, budget=budget).index_bits.sum(-1).mean() for budget in (4, 10))
    assert subsampled == pytest.approx(complete, abs=0.15)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 6), st.floats(-50, 100))
def test_rates_are_finite_and_index_bits_bounded(users, paths, rx_antennas, snr_db):
    sizes = {"users": users, "paths": paths, "rx_antennas": rx_antennas, "tx_antennas": max(2, users * paths)}
    result = score_beams(*draw_true_beams(2, **sizes), snr_db)
    assert np.isfinite(result.symbol_bits).all()
    assert ((result.index_bits >= 0) & (result.index_bits <= np.log2(paths) + 1e-12)).all()


def test_recovery_requires_every_path_in_any_order():
    paths = steering_vectors(np.array([0.1, 0.5]), 128)
    beams = steering_vectors(np.array([[0.5, 0.1], [0.1, 0.1], [0.103, 0.5], [0.105, 0.5]]), 128)
    assert compute_recovery(paths, beams).tolist() == [1, 0, 1, 0]
