"""Joint detection of the beam index and the QAM symbols of one OFDM symbol."""

import numpy as np

from fedspim.radio.arrays import Complex, Indices, Real, compute_power, hermitian
from fedspim.radio.modulation import Qam, log_sum_exp


class Detector:
    """The maximum a posteriori detector for z = gₘ s + v, with index m, symbol s and disturbance v ~ CN(0, Cₘ).

    `gains` g are [..., M, K, chains], `covariances` C [..., M, K, chains, chains], `priors` [..., M] and `qam_bits`
    [...]. Signals z are [..., K, chains, S], for S channel uses on K subcarriers.
    """

    def __init__(self, gains: Complex, covariances: Complex, priors: Real, qam_bits: Indices) -> None:
        cholesky = np.linalg.cholesky(covariances)
        whitening = np.linalg.inv(cholesky)
        whitened = whitening @ gains[..., None]
        snr = np.maximum(compute_power(whitened).sum(axis=-2), 1e-30)
        estimator = hermitian(whitened) @ whitening / snr[..., None]
        # The first row estimates the symbol. The other rows give the whitened residual, which is orthogonal to it.
        self._filters = np.concatenate([estimator, whitening - whitened @ estimator], axis=-2).astype(np.complex64)
        self._snr = snr.astype(np.float32)
        self._qam = Qam(qam_bits[..., None, None, None])
        log_determinants = 2 * np.log(np.diagonal(cholesky, axis1=-2, axis2=-1).real).sum(axis=(-1, -2))
        with np.errstate(divide="ignore"):
            self._log_priors = np.log(priors)
        self._bias = (self._log_priors - log_determinants)[..., None].astype(np.float32)

    def detect(self, signals: Complex) -> tuple[Indices, Indices]:
        """Return the indices [..., S] and symbol labels [..., K, S] that maximize p(m, s | z)."""
        estimates, scores = self._apply_filters(signals)
        labels, distances = self._qam.demodulate(estimates)
        scores -= (self._snr * distances).sum(axis=-2)
        best_scores = scores[..., 0, :]
        best_labels = labels[..., 0, :, :]
        best_indices = np.zeros(best_scores.shape, np.int8)
        for index in range(1, scores.shape[-2]):  # Several times as fast as an argmax over so short an axis.
            is_better = scores[..., index, :] > best_scores
            best_scores = np.maximum(best_scores, scores[..., index, :])
            best_indices = np.where(is_better, index, best_indices)
            best_labels = np.where(is_better[..., None, :], labels[..., index, :, :], best_labels)
        return best_indices, best_labels

    def compute_information(self, signals: Complex, indices: Indices, symbols: Complex) -> Real:
        """Compute log₂(p(z | m, s) / p(z)) / K [..., S] for the transmitted `indices` and `symbols` [..., K, S].

        Its mean is a lower bound on the mutual information per subcarrier, since the interference is not Gaussian.
        """
        estimates, scores = self._apply_filters(signals)
        log_evidence = log_sum_exp(scores + self._qam.compute_log_density(estimates, self._snr).sum(axis=-2), axis=-2)
        log_joint = scores - (self._snr * compute_power(estimates - symbols[..., None, :, :])).sum(axis=-2)
        log_prior = np.take_along_axis(self._log_priors, indices, axis=-1)
        log_likelihood = np.take_along_axis(log_joint, indices[..., None, :], axis=-2)[..., 0, :] - log_prior
        bits: Real = (log_likelihood - log_evidence) / (np.log(2) * signals.shape[-3])
        return bits

    def _apply_filters(self, signals: Complex) -> tuple[Complex, Real]:
        """Return symbol estimates [..., M, K, S], and the symbol-independent part of the log posterior [..., M, S]."""
        filtered = self._filters @ signals[..., None, :, :, :]
        return filtered[..., 0, :], self._bias - compute_power(filtered[..., 1:, :]).sum(axis=(-2, -3))


def select_signals(signals_by_index: Complex, indices: Indices) -> Complex:
    """Select each channel use's signal by `indices` [..., S]: [..., M, K, chains, S] → [..., K, chains, S]."""
    signals = signals_by_index[..., 0, :, :, :]
    for index in range(1, signals_by_index.shape[-4]):
        signals = np.where((indices == index)[..., None, None, :], signals_by_index[..., index, :, :, :], signals)
    return signals
