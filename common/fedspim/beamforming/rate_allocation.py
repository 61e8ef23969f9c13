"""The probabilities and expected rates of candidate beams, computed from a single user's channel.

Internally the batch is the last axis, because NumPy is slow along axes as short as M.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedspim.beamforming.pairs import compute_pair_gains
from fedspim.radio.arrays import (
    BeamPairs,
    Complex,
    Real,
    compute_inner_products,
    compute_power,
    ensure_subcarrier_axis,
    hermitian,
)
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.detection import Detector, select_signals
from fedspim.radio.downlink import compute_noise_covariance
from fedspim.radio.efficiency import compute_cross_whiteners, compute_index_bits
from fedspim.radio.modulation import Qam

_SIGNAL_COUNT = 32
_BLAHUT_ARIMOTO_ITERATIONS = 2
_MIN_PROBABILITY = 1e-18  # Keeps the logarithms finite in single precision.
_MAX_LOG_RATIO = 40  # Keeps the likelihood ratios finite in single precision.
_QAM_USE_COUNT = 512
# Zero-forcing nulls only the active chain. This fraction of the other users' streams is assumed to reach the others.
_LEAKAGE = 0.12


def allocate_gaussian(channels: Complex, beams: BeamPairs, snrs_db: Real) -> tuple[Real, Real, Real]:
    """Maximize Σ pₘ log₂(1 + SNRₘ) + I(m; W̄ᴴy) over p, for `beams` [..., n, N, M] and Gaussian symbols.

    Returns p [..., n, M], the maximum [..., n], and each pair's rate without SPIM [..., n, M], in bit/s/Hz.
    """
    gains, disturbances = _compute_chain_statistics(channels, beams, snrs_db)
    path_count, _, subcarrier_count, *batch_shape = gains.shape
    gains = gains.reshape(*gains.shape[:3], -1)
    disturbances = disturbances.reshape(*disturbances.shape[:4], -1)
    likelihoods = _compute_log_likelihoods(_compute_outer_products(gains) + disturbances)
    symbol_nats = np.log1p(compute_power(_get_diagonal(gains))).sum(axis=1)
    weights = _run_blahut_arimoto(likelihoods, symbol_nats.astype(np.float32))
    index_bits = compute_index_bits(likelihoods.transpose(3, 0, 1, 2), weights.T)
    rates = ((weights * symbol_nats).sum(axis=0) / math.log(2) + index_bits).reshape(batch_shape) / subcarrier_count
    probabilities = weights / weights.sum(axis=0, dtype=float)
    pair_rates = symbol_nats / (math.log(2) * subcarrier_count)
    return probabilities.T.reshape(*batch_shape, path_count), rates, pair_rates.T.reshape(*batch_shape, path_count)


def _compute_log_likelihoods(covariances: Complex) -> Real:
    """Compute log p(z | m′) of fixed signals z ~ CN(0, Cₘ), summed over K: [M, M, m, K, n] → [m′, m, signal, n]."""
    whiteners, log_determinants = compute_cross_whiteners(covariances)
    # ‖W d‖² = tr(WᴴW d dᴴ), which for Hermitian matrices is one real inner product.
    grams = (whiteners[:, :, None].conj() * whiteners[:, None]).sum(axis=0).transpose(2, 3, 4, 0, 1, 5)
    packed = np.add(grams.real, grams.imag, dtype=np.float32, order="C").reshape(*grams.shape[:2], -1, grams.shape[-1])
    likelihoods: Real = _get_signal_products(*covariances.shape[2:4]) @ packed
    likelihoods -= log_determinants.sum(axis=1, dtype=np.float32)[:, None, None]
    return likelihoods


def _run_blahut_arimoto(log_likelihoods: Real, symbol_nats: Real) -> Real:
    """Iterate pₘ ∝ pₘ exp(Rₘ + KL(p(z | m) ‖ p(z))) [M, n], where R is `symbol_nats` [M, n].

    The start pₘ ∝ exp(Rₘ) is the optimum for an index that is always detected.
    """
    ratios = np.exp(np.minimum(log_likelihoods - _get_diagonal(log_likelihoods), _MAX_LOG_RATIO))
    rate_factors = np.exp(symbol_nats - symbol_nats.max(axis=0))
    probabilities: Real = np.maximum(rate_factors / rate_factors.sum(axis=0), _MIN_PROBABILITY)
    for _ in range(_BLAHUT_ARIMOTO_ITERATIONS):
        divergence = np.log((probabilities[:, None, None] * ratios).sum(axis=0)).sum(axis=1) / -_SIGNAL_COUNT
        probabilities = probabilities * rate_factors * np.exp(divergence)
        probabilities = np.maximum(probabilities / probabilities.sum(axis=0), _MIN_PROBABILITY)
    return probabilities


def allocate_qam(
    channels: Complex, candidates: BeamPairs, single: BeamPairs, snrs_db: Real, bits: int
) -> tuple[Real, Real]:
    """Compare C `candidates` [C, n, N, M] with a `single` pair, at `bits` per use of narrowband `channels`.

    Returns the probabilities [C, n, M], and the advantage in mutual information [C, n] in bits. The advantage is zero
    unless the candidate also makes fewer bit errors.
    """
    path_count = candidates.precoders.shape[-1]
    active_count = 2 ** min(path_count.bit_length() - 1, bits - 1)
    distribution = (np.arange(path_count) < active_count) / active_count
    probabilities = np.broadcast_to(distribution, (*candidates.precoders.shape[:2], path_count))
    gain = np.sqrt(compute_pair_gains(channels, single) * 10 ** (snrs_db[:, None, None] / 10))[..., None].astype(
        np.complex128
    )
    single_information, single_errors = _simulate_qam(gain, np.ones_like(gain)[..., None], bits)

    advantages = np.zeros(probabilities.shape[:2])
    if active_count > 1 and (has_errors := single_errors > 0).any():
        beams = BeamPairs(candidates.precoders[:, has_errors], candidates.combiners[:, has_errors])
        gains, disturbances = _compute_chain_statistics(channels[has_errors], beams, snrs_db[has_errors])
        gains = gains[:, :active_count].transpose(3, 4, 2, 1, 0)
        disturbances = disturbances[:, :, :active_count].transpose(4, 5, 3, 2, 0, 1)
        information, errors = _simulate_qam(gains, disturbances, bits)
        advantages[:, has_errors] = (information - single_information[has_errors]) * (
            errors < single_errors[has_errors]
        )
    return probabilities, advantages


def _simulate_qam(gains: Complex, disturbances: Complex, bits: int) -> tuple[Real, Real]:
    """Return mutual information and bit errors per use, for `gains` [..., 1, M, chains] and fixed symbols and noise."""
    gains = gains.swapaxes(-2, -3)
    disturbances = disturbances.swapaxes(-3, -4)
    path_count, _, chain_count = gains.shape[-3:]
    qam = Qam(np.array(bits - path_count.bit_length() + 1))
    uses = np.arange(max(_QAM_USE_COUNT, 2**bits))
    indices = uses % path_count
    labels = (uses // path_count % 2 ** int(qam.bits))[None]
    symbols = qam.modulate(labels)
    noise = np.linalg.cholesky(disturbances).astype(np.complex64) @ _draw_white_samples((chain_count, len(uses)))
    signals = select_signals(gains[..., None].astype(np.complex64) * symbols + noise, indices)

    detector = Detector(gains, disturbances, np.full(gains.shape[:-2], 1 / path_count), qam.bits)
    detected_indices, detected_labels = detector.detect(signals)
    errors = np.bitwise_count(detected_indices ^ indices) + np.bitwise_count(detected_labels ^ labels)[..., 0, :]
    information = detector.compute_information(signals, np.broadcast_to(indices, errors.shape), symbols)
    return information.mean(axis=-1), errors.mean(axis=-1)


def _compute_chain_statistics(channels: Complex, beams: BeamPairs, snrs_db: Real) -> tuple[Complex, Complex]:
    """Compute the gains W̄ᴴ H F̄ [chains, M, K, ..., n] and the disturbance [chains, chains, M, K, ..., n].

    The disturbance is the covariance of noise and leakage under each index. Powers are in units of σ².
    """
    rows = hermitian(beams.combiners)[..., None, :, :] @ ensure_subcarrier_axis(channels)
    amplitudes = 10 ** (snrs_db / 20)
    gains = _to_batch_last(np.matvec(rows[..., None, :, :], beams.precoders.mT[..., None, :, :]).mT) * amplitudes
    leakage = _to_batch_last(compute_inner_products(rows.mT, rows.mT).mT) * (_LEAKAGE * amplitudes**2)
    nulled = _compute_outer_products(leakage) * (1 / (_get_diagonal(leakage).real + 1e-30))
    _get_diagonal(leakage)[:] *= 1 + 1e-5  # Keeps leakage − nulled positive in single precision.
    noise = _to_batch_last(compute_noise_covariance(beams.combiners.astype(np.complex128))[..., None, :, :])
    return gains, (leakage + noise)[:, :, None] - nulled


def _to_batch_last(matrices: Complex) -> Complex:
    """Transpose [..., n, K, M, M] to [M, M, K, ..., n]."""
    return matrices.transpose(-2, -1, -3, *range(matrices.ndim - 3)).copy()


def _get_diagonal(matrices: NDArray[Any]) -> NDArray[Any]:
    """Return a writable view: [M, M, ...] → [M, ...]."""
    return matrices.reshape(-1, *matrices.shape[2:])[:: len(matrices) + 1]


def _compute_outer_products(matrices: Complex) -> Complex:
    """Compute c cᴴ for each column c: [chains, M, ...] → [chains, chains, M, ...]."""
    return matrices[:, None] * matrices.conj()


@cache
def _get_signal_products(path_count: int, subcarrier_count: int) -> Real:
    """Return −d dᴴ [m, signal, K M M] of white samples d, packed as the real plus the imaginary part."""
    samples = _draw_white_samples((subcarrier_count, path_count, path_count, _SIGNAL_COUNT)).transpose(1, 3, 0, 2)
    products = (samples[..., :, None] * samples[..., None, :].conj()).reshape(path_count, _SIGNAL_COUNT, -1)
    return -(products.real + products.imag)


def _draw_white_samples(shape: tuple[int, ...]) -> Complex:
    """Draw samples [..., chains, S] whose sample covariance is exactly I.

    The seed is fixed, so that a channel's beams do not depend on the other channels in its batch.
    """
    samples = draw_complex_normal(shape, np.random.default_rng(0))
    whitened: Complex = np.linalg.solve(np.linalg.cholesky(samples @ hermitian(samples) / shape[-1]), samples)
    return whitened.astype(np.complex64)
