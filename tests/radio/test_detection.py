import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from fedspim.radio.arrays import hermitian
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.detection import Detector
from fedspim.radio.modulation import Qam


@pytest.mark.parametrize(
    ("priors", "subcarriers", "bits"),
    [([0.5, 0.5], 1, 2), ([0.7, 0.3], 2, 3), ([0.2, 0, 0.5, 0.3], 1, 4), ([1], 3, 1)],
)
def test_detector_matches_exhaustive_search(priors, subcarriers, bits):
    rng = np.random.default_rng(0)
    path_count = len(priors)
    use_count = 300
    gains = draw_complex_normal((path_count, subcarriers, path_count), rng)
    factors = draw_complex_normal((path_count, subcarriers, path_count, path_count), rng)
    covariances = 0.1 * factors @ hermitian(factors) + 0.1 * np.eye(path_count)
    constellation = Qam(np.array(bits)).modulate(np.arange(2**bits))
    words = np.array(list(itertools.product(range(2**bits), repeat=subcarriers)))
    indices = rng.choice(path_count, use_count, p=priors)
    word_indices = rng.integers(len(words), size=use_count)
    noise = 0.5 * draw_complex_normal((use_count, subcarriers, path_count), rng)
    signals = gains[indices] * constellation[words[word_indices], None] + noise

    errors = signals[:, None, None] - gains[:, None] * constellation[words, None]
    likelihoods = -np.einsum("smwka,mkab,smwkb->smw", errors.conj(), np.linalg.inv(covariances), errors).real
    likelihoods -= np.linalg.slogdet(covariances).logabsdet.sum(axis=1)[:, None]
    with np.errstate(divide="ignore"):
        joint = likelihoods + np.log(np.array(priors)[:, None] / len(words))
    expected_indices, expected_words = np.divmod(joint.reshape(use_count, -1).argmax(axis=1), len(words))
    nats = likelihoods[np.arange(use_count), indices, word_indices] - logsumexp(joint, axis=(1, 2))

    detector = Detector(gains, covariances, np.array(priors), np.array(bits))
    signals = signals.transpose(1, 2, 0)
    detected_indices, detected_labels = detector.detect(signals)
    np.testing.assert_array_equal(detected_indices, expected_indices)
    np.testing.assert_array_equal(detected_labels.T, words[expected_words])
    assert 0 < np.mean(expected_words != word_indices) < 0.9
    information = detector.compute_information(signals, indices, constellation[words[word_indices]].T)
    np.testing.assert_allclose(information, nats / np.log(2) / subcarriers, atol=1e-3)
