"""Each search pays for beams × pilot length, and takes the length that suits it."""

import numpy as np
import pytest

from fedspim import api
from fedspim.evaluation.pilots import compute_search_overhead
from fedspim.evaluation.schemes import get_scheme
from fedspim.tasks.probing.search_comparison import SearchComparison
from support.sites import create_single_path_channels, create_tiny_settings

SWEEP = get_scheme("interpolated_sweep")


def create_comparison(**changes):
    return SearchComparison(create_tiny_settings(channels_per_user=200, trials=50, **changes), None)


def test_probe_length_sets_search_noise_only():
    settings = create_tiny_settings(spim="uniform")
    channels = create_single_path_channels([0.5] * 4000, np.random.default_rng(0))
    beams = api.steering_vectors(np.array([0.5]), 32)
    confirmations = []
    for length in (2, 16):
        sounding = api.Sounding(channels, settings, np.random.default_rng(0), length)
        confirmations.append(sounding.confirm(np.tile(beams, (4000, 1, 1)), settings).combiners)
        assert sounding.powers(beams).mean() == pytest.approx(100 * length + 2, rel=0.01)
    np.testing.assert_array_equal(*confirmations)


def test_short_sweep_costs_as_much_as_probes():
    settings = create_tiny_settings(users=8, tx_antennas=128, probes=16)
    assert compute_search_overhead(settings, 128, 2).pilot_symbols == 256 + 512
    assert compute_search_overhead(settings, 16, 16).pilot_symbols == 256 + 512


def test_best_length_follows_snr_and_coherence_block():
    lengths = [
        create_comparison(**changes).select_best_variant([SWEEP]).probe_length
        for changes in ({"snr_db": 30}, {"snr_db": 10}, {"snr_db": 10, "coherence_symbols": 10**6})
    ]
    assert lengths[0] == 1
    assert 4 <= lengths[1] < lengths[2]


def test_tuned_length_raises_net_rate():
    comparison = create_comparison(coherence_symbols=2000)
    tuned, untuned = comparison.compare({"tuned": comparison.select_best_variant([SWEEP]), "untuned": SWEEP}).values()
    assert untuned.probe_length == 16 > tuned.probe_length
    assert tuned.net_spectral_efficiency > 1.1 * untuned.net_spectral_efficiency
    pilot_symbols = 32 * tuned.probe_length + 2 * 2 * 2 * 16
    assert tuned.net_spectral_efficiency == pytest.approx(tuned.spectral_efficiency * (1 - pilot_symbols / 2000))


def test_tuning_ignores_held_out_positions():
    comparison = create_comparison(snr_db=10)
    expected = create_comparison(snr_db=10).select_best_variant([SWEEP])
    for user in comparison.evaluators:
        user.channels.matrices[:] = np.nan  # A view of the user's channels.
    assert comparison.select_best_variant([SWEEP]) == expected


def test_quality_rises_with_symbols_and_snr():
    comparison = create_comparison()
    low, high = (np.array(comparison.compute_curves([SWEEP], snr_db)[SWEEP.label]) for snr_db in (0, 10))
    assert low[:, 0].tolist() == [32, 64, 128, 256, 512]
    assert (np.diff(high[:, 1]) > 0).all()
    assert (high[:, 1] > low[:, 1]).all()
