"""Adaptive SPIM: each user selects the beams and the probabilities that maximize its single-user rate."""

import math

import numpy as np

from fedspim.beamforming.pairs import (
    compute_modes,
    compute_pair_gains,
    compute_singular_beams,
    estimate_eigenvectors,
    match_combiners,
    refine_beams,
    to_double_precision,
)
from fedspim.beamforming.rate_allocation import allocate_gaussian, allocate_qam
from fedspim.beamforming.rules import BINS_PER_ANTENNA, design_single_beam, find_peak_coordinates, maximize_gain
from fedspim.config.groups import DesignSettings
from fedspim.radio.arrays import (
    BeamPairs,
    Beams,
    Complex,
    Real,
    compute_energy,
    compute_gains_db,
    design_in_batches,
    ensure_subcarrier_axis,
    hermitian,
    map_beam_arrays,
    phases_of,
    stack_subcarriers,
)
from fedspim.radio.grid import get_grid
from fedspim.radio.path_loss import MAX_RELATIVE_GAIN_DB
from fedspim.radio.spectrum import factorize_projection

SUBSPACE_DIMENSION = 12  # Directions on which an estimate is projected. Eight lose too much of a clustered channel.
_MIN_ADVANTAGE_BITS = 0.05  # Required gain of SPIM over one beam, since a user does not know the others' channels.
_REFINEMENT_STEPS = 2
_BATCH_ENTRIES = 2**18
_PATH_CANDIDATE = 0  # Index of the candidate that consists of the unmodified path beams.


def compute_link_snrs_db(channels: Complex, settings: DesignSettings) -> Real:
    """Compute the SNR [n] in dB for which each user designs: `snr_db`, plus the channel's gain with `path_loss`."""
    if settings.path_loss is True:
        return np.asarray(
            settings.snr_db + compute_gains_db(channels).clip(-MAX_RELATIVE_GAIN_DB, MAX_RELATIVE_GAIN_DB)
        )
    return np.full(len(channels), settings.snr_db)


def select_adaptive_beams(
    channels: Complex,
    path_beams: BeamPairs,
    snrs_db: Real,
    settings: DesignSettings,
    left_vectors: Complex | None = None,
) -> Beams:
    """Select the best of four candidates for each of `channels` [n, (K,) N_R, N_T], at `snrs_db` [n].

    The candidates are `path_beams`, those refined once, the phases of the singular vectors, and a single beam. All but
    the first combine paths that the user's array cannot resolve, and that could therefore carry no index. Passing the
    left singular vectors as `left_vectors` avoids computing them.
    """
    channels = channels.astype(np.complex64, copy=False)
    path_count = path_beams.precoders.shape[-1]
    if not _can_gain_from_index(channels, path_count, settings):
        beams = to_double_precision(path_beams)
        beams.precoders[..., :1], beams.combiners[..., :1] = design_single_beam(channels)
        return Beams(*beams, create_single_beam_probabilities(len(channels), path_count))

    if left_vectors is None:
        modes = compute_singular_beams(channels, path_count, approximate=True)
    else:
        modes = compute_modes(channels, left_vectors, path_count)
    candidates = _build_candidates(channels, path_beams, map_beam_arrays(phases_of, modes))
    if settings.bits_per_use:
        single = design_single_beam(channels)
        probabilities, advantages = allocate_qam(channels, candidates, single, snrs_db, settings.bits_per_use)
    else:
        probabilities, rates, pair_rates = allocate_gaussian(channels, candidates, snrs_db)
        single, single_rates = _refine_best_pair(channels, candidates, pair_rates, snrs_db)
        advantages = rates - single_rates

    users = np.arange(len(channels))
    best = advantages.argmax(axis=0)
    uses_spim = advantages[best, users] > _MIN_ADVANTAGE_BITS
    # Without SPIM, the inactive columns retain the path beams as a fallback.
    selected = np.where(uses_spim, best, _PATH_CANDIDATE)
    beams = map_beam_arrays(lambda columns: columns.mT[selected, users].mT, candidates)
    for columns, single_column in zip(beams, single, strict=True):
        np.copyto(columns[..., :1], single_column, where=~uses_spim[:, None, None])
    probabilities = np.where(uses_spim[:, None], probabilities[best, users], np.arange(path_count) == 0)
    return Beams(*to_double_precision(beams), probabilities)


def optimize_probabilities(channels: Complex, beams: BeamPairs, snrs_db: Real, settings: DesignSettings) -> Beams:
    """Optimize the probabilities [n, M] of fixed `beams`. Use only the first pair where SPIM gains too little."""
    path_count = beams.precoders.shape[-1]
    first_only = create_single_beam_probabilities(len(channels), path_count)
    if not _can_gain_from_index(channels, path_count, settings):
        return Beams(*beams, first_only)
    candidates = map_beam_arrays(lambda columns: columns[None], beams)
    if settings.bits_per_use:
        first_pair = map_beam_arrays(lambda columns: columns[..., :1], beams)
        probabilities, advantages = allocate_qam(channels, candidates, first_pair, snrs_db, settings.bits_per_use)
    else:
        probabilities, rates, pair_rates = allocate_gaussian(channels, candidates, snrs_db)
        advantages = rates - pair_rates[..., 0]
    return Beams(*beams, np.where(advantages[0, :, None] > _MIN_ADVANTAGE_BITS, probabilities[0], first_only))


def create_single_beam_probabilities(user_count: int, path_count: int) -> Real:
    """Create the probabilities [n, M] of users that use only their first beam pair."""
    return np.tile(np.eye(path_count)[0], (user_count, 1))


def _can_gain_from_index(channels: Complex, path_count: int, settings: DesignSettings) -> bool:
    """One index applies to an entire OFDM symbol, so it adds at most log₂(M) / K bits per subcarrier."""
    subcarrier_count = ensure_subcarrier_axis(channels).shape[1]
    max_bits = math.log2(path_count) / subcarrier_count
    return max_bits > _MIN_ADVANTAGE_BITS and not (settings.bits_per_use and subcarrier_count > 1)


def _build_candidates(channels: Complex, path_beams: BeamPairs, modes: BeamPairs) -> BeamPairs:
    """Stack the path beams, their refinement, and the modes with the first refined: [3, n, N, M]."""
    path_count = path_beams.precoders.shape[-1]
    # In this row order the pairs to refine are contiguous, and can be updated through one view.
    rows = BeamPairs._make(
        np.concatenate([paths.mT, paths.mT, vectors.mT], 1, dtype=channels.dtype)
        for paths, vectors in zip(path_beams, modes, strict=True)
    )
    view = map_beam_arrays(lambda array: array[:, path_count : 2 * path_count + 1].mT, rows)
    view.precoders[:], view.combiners[:] = refine_beams(channels, view)
    return map_beam_arrays(lambda array: array.reshape(len(array), 3, path_count, -1).transpose(1, 0, 3, 2), rows)


def _refine_best_pair(
    channels: Complex, candidates: BeamPairs, pair_rates: Real, snrs_db: Real
) -> tuple[BeamPairs, Real]:
    """Refine the pair with the highest of `pair_rates` [3, n, M]. Return it, and its rate [n] in bit/s/Hz."""
    users = np.arange(len(channels))
    candidate, column = np.divmod(pair_rates.swapaxes(0, 1).reshape(len(users), -1).argmax(axis=1), pair_rates.shape[2])
    start = map_beam_arrays(lambda columns: columns[candidate, users, :, column, None], candidates)
    pair = maximize_gain(channels, start, _REFINEMENT_STEPS)
    snrs = compute_pair_gains(channels, pair)[..., 0] * 10 ** (snrs_db[:, None] / 10)
    return pair, np.log2(1 + snrs).sum(axis=1) / snrs.shape[1]


def adapt_in_subspace(
    channels: Complex, path_beams: BeamPairs, directions: Complex, snrs_db: Real, settings: DesignSettings
) -> Beams:
    """Select adaptive beams for noisy `channels`, after projecting them on `directions` [n, N_T, L]."""
    denoised, weights, received = factorize_projection(channels, directions)
    if settings.path_loss is not True:  # `snrs_db` then applies to the projection scaled to unit gain.
        gains = compute_energy(stack_subcarriers(denoised)) / ensure_subcarrier_axis(denoised).shape[1]
        snrs_db = snrs_db - 10 * np.log10(gains + 10 ** (-MAX_RELATIVE_GAIN_DB / 10))
    left_vectors = estimate_eigenvectors(weights @ hermitian(received), settings.paths) if channels.ndim == 3 else None
    return select_adaptive_beams(denoised, path_beams, snrs_db, settings, left_vectors)


def design_adaptive_fft(channels: Complex, settings: DesignSettings) -> Beams:
    """Design adaptive beams for `channels` [n, (K,) N_R, N_T] as a trained model does, on the FFT rule's directions."""
    grid = get_grid(channels.shape[-1], settings.tx_rows, BINS_PER_ANTENNA)
    direction_count = max(settings.paths, min(SUBSPACE_DIMENSION, channels.shape[-1]))

    def design_batch(batch: Complex, snrs_db: Real) -> Beams:
        directions = grid.steer(find_peak_coordinates(batch, direction_count, grid), batch.dtype)
        return adapt_in_subspace(
            batch, match_combiners(batch, directions[..., : settings.paths]), directions, snrs_db, settings
        )

    batch_size = _BATCH_ENTRIES // math.prod(channels.shape[-2:])
    return design_in_batches(design_batch, channels, batch_size, np.complex64, compute_link_snrs_db(channels, settings))
