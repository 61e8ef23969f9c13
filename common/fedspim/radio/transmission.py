"""Bit-level simulation of the downlink."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import AnyBeams, Complex, Indices, Real
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.detection import Detector, select_signals
from fedspim.radio.downlink import Downlink, Precoding, compute_signal_covariance, iter_downlinks
from fedspim.radio.error_counts import ErrorCounts
from fedspim.radio.modulation import Qam
from fedspim.radio.patterns import sample_patterns

_DRAW_COUNT = 2  # Draws of the other users' indices per trial.
_INFORMATION_SUBSAMPLING = 8  # The mutual information converges on one in this many channel uses.


class Modulation(NamedTuple):
    """The `bits` that every user sends per channel use: in its QAM symbol, or `with_index` in symbol and index."""

    bits: int
    with_index: bool = False


def send_bits(
    channels: Complex,
    beams: AnyBeams,
    snr_db: float,
    modulation: Modulation,
    precoding: Precoding,
    symbols: int,
    rng: np.random.Generator,
) -> ErrorCounts:
    """Send about `symbols` symbols per user and trial over `channels` [trials, U, (K,) N_R, N_T], and count errors."""
    _, user_count, _, path_count = beams.precoders.shape
    subcarrier_count = channels.shape[2] if channels.ndim == 5 else 1
    use_count = max(_INFORMATION_SUBSAMPLING, symbols // (_DRAW_COUNT * subcarrier_count))
    pattern_count = _DRAW_COUNT * (path_count + user_count * (path_count - 1))
    links = iter_downlinks(channels, beams, precoding, pattern_count, use_count // 8)
    return ErrorCounts.concatenate(
        _simulate_link(link, 10 ** (-snr_db / 10), modulation, use_count, rng) for link in links
    )


def _simulate_link(
    link: Downlink, noise_variance: float, modulation: Modulation, use_count: int, rng: np.random.Generator
) -> ErrorCounts:
    """Simulate each user with a new index per channel use, while the others' indices are fixed for `use_count` uses."""
    trial_count, user_count, _ = link.probabilities.shape
    patterns = sample_patterns(link.probabilities, user_count, _DRAW_COUNT, rng)
    trials = np.arange(trial_count)[:, None]
    users = patterns.measured_users
    priors = patterns.gather_priors(link.probabilities)
    # [trials, U, draws, M, K, chains, streams]
    gains = patterns.gather_groups(link.compute_gains(patterns.paths, noise_variance, rng))
    subcarrier_count = gains.shape[4]
    noise = noise_variance * link.noise_covariance[trials, users][:, :, None, None]
    index_bits, qam_bits = _allocate_bits(link.probabilities, modulation, subcarrier_count)

    qam = Qam(qam_bits[:, None, None, :, None])
    labels = qam.draw_labels((trial_count, _DRAW_COUNT, subcarrier_count, user_count, use_count), rng)
    streams = qam.modulate(labels)
    indices = _draw_indices(priors, use_count, rng)
    signals = select_signals(gains.astype(np.complex64) @ streams[:, None, :, None], indices)
    signals += np.linalg.cholesky(noise).astype(np.complex64) @ draw_complex_normal(signals.shape, rng, np.float32)

    is_signal = (users[..., None] == np.arange(user_count))[:, :, None, None, None, None]
    covariances = compute_signal_covariance(gains * ~is_signal) + noise[:, :, :, None]
    detector = Detector((gains * is_signal).sum(axis=-1), covariances, priors, qam_bits[trials, users, None])
    detected_indices, detected_labels = detector.detect(signals)
    subset = np.s_[..., : use_count // _INFORMATION_SUBSAMPLING]
    information = detector.compute_information(signals[subset], indices[subset], streams[trials, :, :, users][subset])

    # An index is labeled by the rank of its beam among the active beams.
    ranks = np.maximum((link.probabilities > 0).cumsum(axis=-1) - 1, 0).astype(np.int8)
    ranks = np.take_along_axis(ranks[trials, users, None], patterns.gather_groups(patterns.paths), -1)
    rank_errors = np.take_along_axis(ranks, indices, -1) ^ np.take_along_axis(ranks, detected_indices, -1)
    label_errors = labels[trials, :, :, users] ^ detected_labels
    index_errors = indices != detected_indices
    symbol_counts = np.full(trial_count, user_count * _DRAW_COUNT * use_count * subcarrier_count, dtype=float)
    return ErrorCounts(
        bits=(subcarrier_count * qam_bits + index_bits).sum(axis=1) * _DRAW_COUNT * use_count,
        bit_errors=_sum_by_trial(np.bitwise_count(label_errors)) + _sum_by_trial(np.bitwise_count(rank_errors)),
        symbols=symbol_counts,
        symbol_errors=_sum_by_trial((label_errors != 0) | index_errors[..., None, :]),
        indices=_sum_by_trial(index_bits != 0) * _DRAW_COUNT * use_count,
        index_errors=_sum_by_trial(index_errors),
        information=information.mean(axis=(1, 2, 3)) * symbol_counts,
    )


def _allocate_bits(probabilities: Real, modulation: Modulation, subcarrier_count: int) -> tuple[Indices, Indices]:
    """Return each user's index bits and QAM bits [trials, U]. A wideband index does not reduce the QAM bits."""
    index_bits = np.ceil(np.log2(np.count_nonzero(probabilities, axis=-1))).astype(int)
    if not modulation.with_index:
        return index_bits, np.full_like(index_bits, modulation.bits)
    if not np.allclose(probabilities.max(axis=-1), 2.0**-index_bits):
        raise FedspimError("an index of whole bits needs 1, 2, 4 or 8 equiprobable beams: design with bits_per_use")
    qam_bits = modulation.bits - index_bits * (subcarrier_count == 1)
    if qam_bits.min() < 1:
        raise FedspimError(f"bits_per_use = {modulation.bits} must exceed the {index_bits.max()} bits of the index")
    return index_bits, qam_bits


def _draw_indices(priors: Real, count: int, rng: np.random.Generator) -> Indices:
    """Draw indices [..., count] from `priors` [..., M] by inverting the cumulative distribution."""
    cumulative = priors.cumsum(axis=-1)
    # Dividing by the total makes the thresholds of trailing inactive beams exactly 1.
    thresholds = (cumulative / cumulative[..., -1:])[..., :-1, None].astype(np.float32)
    indices: Indices = (rng.random((*priors.shape[:-1], 1, count), np.float32) >= thresholds).sum(axis=-2)
    return indices


def _sum_by_trial(counts: Indices | NDArray[np.bool]) -> Real:
    total: Real = counts.reshape(len(counts), -1).sum(axis=1).astype(float)
    return total
