"""Pilot measurements, and the beam searches that use them."""

import numpy as np
import pytest
import torch

from fedspim import api
from fedspim.beamforming import searches
from fedspim.evaluation.pilots import compute_search_overhead, count_probes
from fedspim.evaluation.scheme import create_model_scheme
from fedspim.learning.model import seed_torch
from fedspim.tasks.models import build_network
from fedspim.tasks.probing.search_comparison import get_search_baselines
from support.sites import compute_powers, create_single_path_channels, create_tiny_settings, receive_beams


def create_sounding(channels, settings, seed=0):
    return api.Sounding(channels, settings, np.random.default_rng(seed))


@pytest.mark.parametrize("overrides", [{}, {"rx_antennas": 1, "snr_db": 5}, {"subcarriers": 3, "pilot_length": 2}])
def test_measured_powers_match_per_antenna_noise(overrides):
    settings = create_tiny_settings(**overrides)
    rng = np.random.default_rng(0)
    count = 10_000
    network = build_network(settings)
    channel = api.simulate(1, **settings.model_dump(include={"tx_antennas", "rx_antennas", "subcarriers"}))[0, 0]
    channels = np.repeat(channel[None], count, axis=0).astype(np.complex64)
    beams = network.get_deployed_probes() * np.float32([1, 1, 0.1, 0])
    noise = 10 ** (-settings.snr_db / 10) / settings.pilot_length
    explicit = compute_powers(receive_beams(channels, beams, rng, noise)).reshape(count, -1, 4).mean(axis=1)
    with seed_torch(rng):
        training_powers = network.measure(torch.from_numpy(channels), torch.from_numpy(beams)).numpy()

    signal = (compute_powers(channel @ beams) / noise).reshape(-1, 4).mean(axis=0)
    for powers in (training_powers, create_sounding(channels, settings).powers(beams)):
        np.testing.assert_allclose(powers.mean(axis=0), settings.rx_antennas + signal, rtol=0.04)
        np.testing.assert_allclose(powers.var(axis=0), (settings.rx_antennas + 2 * signal) / settings.subcarriers, 0.1)
        np.testing.assert_allclose(
            *(np.quantile(sample, [0.2, 0.5, 0.9], axis=0) for sample in (powers, explicit)), 0.1
        )
        np.testing.assert_allclose(np.corrcoef(powers.T), np.eye(4), atol=0.05)


def test_confirm_ranks_precoders_and_matches_combiners():
    settings = create_tiny_settings(snr_db=60, spim="uniform")
    rng = np.random.default_rng(0)
    channels = create_single_path_channels([0.5, -0.25], rng)
    candidates = api.steering_vectors(np.array([[0.5, -0.25]] * 2), 32)
    precoders, combiners = create_sounding(channels, settings).confirm(candidates, settings)
    np.testing.assert_allclose(precoders, [candidates[0], candidates[1, :, ::-1]])
    np.testing.assert_allclose(np.abs(combiners.conj().mT @ channels @ precoders)[:, 0, 0], 1, atol=1e-3)


def test_combiners_use_noisy_pilots():
    settings = create_tiny_settings(snr_db=-50, spim="uniform")
    channels = create_single_path_channels([0.5] * 2000, np.random.default_rng(0))
    candidates = api.steering_vectors(np.full((2000, 2), 0.5), 32)
    precoders, combiners = create_sounding(channels, settings).confirm(candidates, settings)
    assert np.mean(np.abs(combiners.conj().mT @ channels @ precoders) ** 2) == pytest.approx(1 / 2, abs=0.03)


@pytest.mark.parametrize(
    ("search", "min_gain", "mean_gain", "broadcast", "dedicated"),
    [
        (searches.sweep_codebook, 0.4, 0.75, 32, 0),
        (lambda sounding, settings: searches.sweep_codebook(sounding, settings, interpolate=True), 0.8, 0.95, 32, 0),
        (lambda sounding, settings: searches.search_hierarchically(sounding, settings, 4, 8), 0.3, 0.9, 4, 8),
    ],
)
def test_search_finds_path_and_counts_probes(search, min_gain, mean_gain, broadcast, dedicated):
    """Between two DFT beams a path retains (2/π)² of its gain, and 0.77 on average."""
    rng = np.random.default_rng(0)
    settings = create_tiny_settings(snr_db=40)
    channels = create_single_path_channels(rng.uniform(-1, 1, 300), rng)
    sounding = api.Sounding(channels, settings, np.random.default_rng(0))
    precoders = search(sounding, settings)
    gains = compute_powers(channels @ precoders)[:, 0]
    assert (sounding.broadcast_count, sounding.dedicated_count) == (broadcast, dedicated)
    assert np.quantile(gains, 0.05) > min_gain
    assert gains.mean() > mean_gain
    np.testing.assert_allclose(np.abs(precoders), 32**-0.5, rtol=1e-5)


def test_planar_sweep_uses_planar_codebook():
    beam = np.kron(*(api.steering_vectors(np.array([u]), size) for u, size in ((-0.25, 8), (0.5, 4))))
    channels = np.ones((1, 2, 1)) / 2**0.5 @ beam.conj().T
    settings = create_tiny_settings(tx_rows=4)
    assert compute_powers(channels @ searches.sweep_codebook(create_sounding(channels, settings), settings))[
        0, 0
    ] == pytest.approx(1)


def test_wide_beams_partition_directions():
    gains = np.abs(np.fft.fft(searches.build_wide_beams(128, 16), axis=0)) ** 2
    assert np.bincount(gains.argmax(axis=1)).tolist() == pytest.approx([8] * 16, abs=1)
    assert gains.max(axis=1).min() > 3


def test_probe_counts_include_all_users():
    settings = create_tiny_settings(users=8, tx_antennas=128, probes=16)
    schemes = get_search_baselines(settings) | {"model": create_model_scheme(build_network(settings))}
    assert {name: count_probes(scheme, settings) for name, scheme in schemes.items()} == {
        **dict.fromkeys(["sweep", "interpolated_sweep"], 128),
        **dict.fromkeys(["model", "designed", "random"], 16),
        "hierarchical": 16 + 8 * 8,
    }
    # Each of the 16 precoders is sent once for its combiner, and once for the effective channel.
    assert [compute_search_overhead(settings, probes, 16).pilot_symbols for probes in (16, 128)] == [16 * 48, 16 * 160]
    assert compute_search_overhead(settings, 16, 16).compute_net_rate(10, settings) == pytest.approx(
        10 * (1 - 768 / 10_000)
    )
    assert (
        compute_search_overhead(settings, 16, 16).compute_net_rate(10, create_tiny_settings(coherence_symbols=700)) == 0
    )


def test_search_without_pilots_is_rejected():
    with pytest.raises(api.FedspimError, match="pilot_length"):
        api.design(create_single_path_channels([0.5], np.random.default_rng(0)), scheme="sweep")
