import numpy as np
import pytest
from scipy.special import logsumexp

from fedspim.radio.arrays import compute_power
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.modulation import Qam


def build_constellation(bits):
    return Qam(np.array(bits)).modulate(np.arange(2**bits))


@pytest.mark.parametrize("bits", range(1, 11))
def test_constellation_has_unit_power_and_gray_code(bits):
    symbols = build_constellation(bits)
    assert (symbols.mean(), compute_power(symbols).mean()) == pytest.approx((0, 1), abs=1e-6)
    distances = np.abs(symbols[:, None] - symbols) + 9 * np.eye(2**bits)
    first, second = np.nonzero(distances < 1.01 * distances.min())
    assert set(first) == set(range(2**bits))
    assert (np.bitwise_count(first ^ second) == 1).all()


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 7, 12])
def test_demodulation_and_density_match_exhaustive_search(bits):
    qam = Qam(np.array(bits))
    signals = draw_complex_normal((200,), np.random.default_rng(bits))
    distances = compute_power(signals[:, None] - build_constellation(bits))
    labels, min_distances = qam.demodulate(signals)
    np.testing.assert_array_equal(labels, distances.argmin(axis=1))
    np.testing.assert_allclose(min_distances, distances.min(axis=1), atol=1e-5)
    expected = logsumexp(-30 * distances, axis=1) - bits * np.log(2)
    np.testing.assert_allclose(qam.compute_log_density(signals, np.array(30.0)), expected, atol=1e-4)


def test_labels_are_uniform_per_user_constellation():
    qam = Qam(np.array([[1], [3], [6]]))
    labels = qam.draw_labels((3, 64_000), np.random.default_rng(0))
    for bits, user_labels, symbols in zip([1, 3, 6], labels, qam.modulate(labels), strict=True):
        np.testing.assert_allclose(np.bincount(user_labels), np.full(2**bits, 64_000 / 2**bits), rtol=0.12)
        np.testing.assert_array_equal(symbols, build_constellation(bits)[user_labels])
