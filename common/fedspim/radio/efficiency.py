"""Spectral efficiency of SPIM: the rate of the symbols, plus the index bits that a user can detect."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedspim.radio.arrays import AnyBeams, Complex, Real, compute_power, get_smallest_float, hermitian
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.downlink import Downlink, Precoding, compute_signal_covariance, iter_downlinks
from fedspim.radio.patterns import Patterns, choose_patterns

RECOVERY_THRESHOLD = 0.8
_SIGNALS_PER_PATTERN = 8


class Efficiency(NamedTuple):
    """The two parts of spectral efficiency in bit/s/Hz, each [SNR, trials, U]."""

    symbol_bits: Real
    index_bits: Real


def compute_spectral_efficiency(
    channels: Complex,
    beams: AnyBeams,
    snrs_db: Sequence[float],
    rng: np.random.Generator,
    pattern_budget: int,
    precoding: Precoding = Precoding(),  # noqa: B008  It is immutable.
) -> Efficiency:
    """Score `beams` on `channels` [trials, U, (K,) N_R, N_T] at each SNR = 1/σ², as a mean over the subcarriers."""
    links = iter_downlinks(channels, beams, precoding, pattern_budget, _SIGNALS_PER_PATTERN * beams.precoders.shape[-1])
    results = [_score_link(link, pattern_budget, snrs_db, bool(precoding.pilot_length), rng) for link in links]
    return Efficiency(*(np.concatenate(arrays, axis=1) for arrays in zip(*results, strict=True)))


def _score_link(
    link: Downlink, pattern_budget: int, snrs_db: Sequence[float], uses_pilots: bool, rng: np.random.Generator
) -> Efficiency:
    trial_count, user_count, _ = link.probabilities.shape
    patterns = choose_patterns(link.probabilities, pattern_budget, rng)
    trials = np.arange(trial_count)[:, None]
    users = patterns.measured_users
    priors = patterns.gather_priors(link.probabilities)
    noise = link.noise_covariance[trials, users][:, :, None, None, None]

    result = Efficiency(*np.zeros((2, len(snrs_db), trial_count, user_count)))
    for snr_index, variance in enumerate(10 ** (-np.asarray(snrs_db) / 10)):
        if uses_pilots or snr_index == 0:  # Zero-forcing on an exact channel is the same at every SNR.
            gains = link.compute_gains(patterns.paths, variance, rng)
            signal, interference = _split_received_power(gains, patterns)
            covariances = compute_signal_covariance(patterns.gather_groups(gains))
            samples = draw_complex_normal((*covariances.shape[:-1], _SIGNALS_PER_PATTERN), rng)
        result.symbol_bits[snr_index] = compute_symbol_bits(signal, interference + variance, patterns.rate_weights)
        # One index applies to an entire OFDM symbol: the K subcarriers add their log-likelihoods, and share its bits.
        likelihoods = compute_log_likelihoods(
            (covariances + variance * noise).swapaxes(-3, -4), samples.swapaxes(-3, -4)
        )
        group_bits = compute_index_bits(likelihoods.sum(axis=-4), priors) / gains.shape[3]
        # Only F of the U users are measured in a trial. Scaling by U / F keeps every user's mean unbiased.
        user_bits = (group_bits * patterns.group_weights).sum(axis=-1)
        result.index_bits[snr_index, trials, users] = user_bits * user_count / users.shape[1]
    return result


def _split_received_power(gains: Complex, patterns: Patterns) -> tuple[Real, Real]:
    """Return the signal and interference powers [trials, T, U, K] at each user's active combiner."""
    trial_count, _, user_count = gains.shape[:3]
    trials = np.arange(trial_count)[:, None, None]
    active_chains = patterns.paths[:, patterns.rate_indices]
    powers = compute_power(gains[trials, patterns.rate_indices[:, None], np.arange(user_count), :, active_chains])
    is_signal = np.eye(user_count)[:, None]
    return (powers * is_signal).sum(axis=-1), (powers * (1 - is_signal)).sum(axis=-1)


def compute_symbol_bits(signal: Real, disturbance: Real, weights: Real) -> Real:
    """Compute Σₜ weightₜ · meanₖ log₂(1 + SINR) [trials, U] from powers [trials, T, U, K] and `weights` [trials, T]."""
    rates = np.log2(1 + signal / disturbance).mean(axis=-1)
    bits: Real = (rates * weights[..., None]).sum(axis=1)
    return bits


def compute_log_likelihoods(covariances: Complex, samples: Complex) -> Real:
    """Compute log p(z | m′) = −zᴴ C_m′⁻¹ z − log det C_m′ + const [..., m′, m, S] for signals z ~ CN(0, Cₘ).

    `covariances` is [..., M, chains, chains]. The signals are colored from `samples` [..., M, chains, S] of CN(0, 1).
    """
    whiteners, log_determinants = compute_cross_whiteners(np.moveaxis(covariances, (-2, -1, -3), (0, 1, 2)).copy())
    whitened = np.moveaxis(whiteners, (0, 1, 2, 3), (-2, -1, -4, -3)).copy() @ samples[..., None, :, :, :]
    likelihoods: Real = -compute_power(whitened).sum(-2) - np.moveaxis(log_determinants, 0, -1)[..., None, None]
    return likelihoods


def compute_cross_whiteners(covariances: Complex) -> tuple[Complex, Real]:
    """For Cₘ = Lₘ Lₘᴴ [chains, chains, M, ...], compute L_m′⁻¹ Lₘ [chains, chains, m′, m, ...] and log det Cₘ.

    The Cholesky factorization and the forward substitution are vectorized over the trailing axes, which is several
    times as fast as LAPACK on matrices this small.
    """
    factors = np.zeros(covariances.shape, dtype=covariances.dtype)
    diagonal = np.empty(covariances.shape[1:], dtype=covariances.real.dtype)
    complement = covariances  # The Schur complement of the columns factorized so far.
    for k in range(len(factors)):
        np.sqrt(complement[0, 0].real, out=diagonal[k])
        column = np.multiply(complement[:, 0], 1 / diagonal[k], out=factors[k:, k])
        if len(complement) > 1:
            complement = complement[1:, 1:] - column[1:, None] * column[1:].conj()
    whiteners = factors[:, :, None] * (1 / diagonal)[:, None, :, None]
    for k in range(1, len(factors)):
        whiteners[k:] -= (factors[k:, k - 1] / diagonal[k:])[:, None, :, None] * whiteners[k - 1]
    return whiteners, np.asarray(2 * np.log(diagonal).sum(axis=0))


def compute_index_bits(log_likelihoods: Real, priors: Real) -> Real:
    """Compute I(m; z) = H(m) − H(m | z) [...] in bits, from `log_likelihoods` [..., m′, m, S] and `priors` [..., M]."""
    log_priors = np.log(np.maximum(priors, get_smallest_float(priors.dtype)))
    log_weights = log_likelihoods + log_priors[..., None, None]
    log_weights -= log_weights.max(axis=-3, keepdims=True)
    weights = np.exp(log_weights)
    total = weights.sum(-3)
    posterior_entropy = (np.log(total) - (weights * log_weights).sum(-3) / total).sum(axis=-1) / total.shape[-1]
    bits: Real = np.maximum(-(priors * (log_priors + posterior_entropy)).sum(axis=-1), 0) / math.log(2)
    return bits


def compute_recovery(departures: Complex, precoders: Complex) -> Real:
    """Return 1 where every path a in `departures` [..., N_T, L] has a precoder f with |aᴴf|² > 0.8, else 0."""
    best_match = compute_power(hermitian(departures) @ precoders).max(axis=-1)
    recovery: Real = (best_match > RECOVERY_THRESHOLD).all(axis=-1).astype(float)
    return recovery
