import numpy as np
import pytest

from fedspim.beamforming.rules import apply_fft_rule, merge_receive_chains
from fedspim.config.groups import Settings
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.evaluation.statistics import compute_ci_half_width
from fedspim.radio.arrays import compute_power, estimate_direction, hermitian, steering_vectors
from fedspim.radio.channel import draw_complex_normal
from fedspim.workflows.reproduce.experiments import compare_with_path_gain, find_crossover_gain

# Bit/s/Hz at 0, 10, 20, 30 and 40 dB, and the index bits among them, from an independent implementation.
REFERENCE = {
    "model_based": ([5.1, 23.0, 50.6, 78.8, 106.1], [0.1, 1.9, 4.8, 6.6, 7.4]),
    "random_start": ([5.2, 21.6, 46.3, 72.9, 99.8], [0.0, 0.0, 0.1, 0.3, 0.7]),
    "wang": ([5.1, 22.8, 49.1, 69.8, 78.3], None),
    "mmwave": ([4.9, 21.1, 45.8, 72.2, 98.7], [0] * 5),
    "one_beam": ([6.4, 24.4, 49.6, 76.0, 102.6], [0] * 5),
    "digital": ([7.4, 26.5, 52.0, 78.4, 105.0], [0] * 5),
}


def score_by_name(settings, keys, snrs_db):
    return score_schemes(settings, [get_scheme(key) for key in keys], snrs_db)


@pytest.mark.parametrize("key", REFERENCE)
def test_scheme_matches_reference_rates(key):
    (scores,) = score_by_name(Settings(), [key], [0, 10, 20, 30, 40])
    efficiency, index_bits = REFERENCE[key]
    assert scores.spectral_efficiency.shape == (5, 1000)
    np.testing.assert_allclose(scores.spectral_efficiency.mean(axis=1), efficiency, atol=0.4)
    if index_bits:
        np.testing.assert_allclose(scores.index_bits.mean(axis=1), index_bits, atol=0.15)


def test_spim_crosses_mmwave_mimo_at_reference_gains():
    by_gain = {gain: compare_with_path_gain(Settings(), gain, with_learning=False) for gain in (0.7, 0.75, 0.8)}
    np.testing.assert_allclose(
        [find_crossover_gain(by_gain, snr) for snr in (20, 30, 40)], [0.72, 0.77, 0.79], atol=0.01
    )


def test_literal_readings_match_reference_rates():
    (columns,) = score_by_name(Settings(angle_convention="sin"), ["model_based"], [20, 40])
    np.testing.assert_allclose(columns.spectral_efficiency.mean(axis=1), [44.8, 99.3], atol=0.4)
    (rows,) = score_by_name(Settings(angle_convention="sin", baseband_scaling="rows"), ["model_based"], [40])
    # Both this mean and the reference have that interval.
    assert abs(rows.spectral_efficiency.mean() - 50.5) < 2**0.5 * compute_ci_half_width(rows.spectral_efficiency) < 1.5


@pytest.mark.parametrize(("estimate_snr_db", "expected"), [(20, 1.0), (0, 0.995), (-10, 0.964)])
def test_fft_rule_matches_reference_quality(estimate_snr_db, expected):
    rule, reference = score_by_name(
        Settings(trials=300, estimate_snr_db=estimate_snr_db), ["fft_rule", "model_based"], [20]
    )
    assert rule.spectral_efficiency.mean() / reference.spectral_efficiency.mean() == pytest.approx(expected, abs=0.005)


def test_fft_rule_matches_exhaustive_search():
    channels = draw_complex_normal((20, 3, 16), np.random.default_rng(0))
    spectra = compute_power(channels @ steering_vectors(np.arange(128) / 64, 16)).sum(axis=1)
    actual_bins = np.round(estimate_direction(apply_fft_rule(channels, 2).precoders) * 64).astype(int) % 128
    for spectrum, (first, second) in zip(spectra, actual_bins, strict=True):
        assert first == spectrum.argmax()
        assert second == np.where(np.abs((np.arange(128) - first + 64) % 128 - 64) >= 4, spectrum, 0).argmax()


def test_merged_chains_collect_the_combiners_span():
    rng = np.random.default_rng(0)
    channel, precoder = draw_complex_normal((4, 8), rng), draw_complex_normal((8, 1), rng)
    combiners = steering_vectors(np.array([0.1, 0.4]), 4)
    merged = merge_receive_chains(channel, precoder, combiners).combiners
    in_span = compute_power(combiners @ np.linalg.pinv(combiners) @ channel @ precoder).sum()
    assert 0.999 * in_span < compute_power(hermitian(merged) @ channel @ precoder).item() <= in_span


def test_score_is_independent_of_other_schemes():
    (single_scores,), (_, paired_scores) = (
        score_by_name(Settings(trials=9), keys, [20]) for keys in (["wang"], ["random_start", "wang"])
    )
    np.testing.assert_array_equal(single_scores.spectral_efficiency, paired_scores.spectral_efficiency)
