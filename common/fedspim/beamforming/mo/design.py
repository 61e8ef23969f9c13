"""Design of path-aligned analog beams by MO."""

import numpy as np

from fedspim.beamforming.adaptive import compute_link_snrs_db, select_adaptive_beams
from fedspim.beamforming.mo.batched import optimize_batched
from fedspim.beamforming.mo.problem import Optimizer, compute_residual, solve_least_squares
from fedspim.beamforming.mo.starts import compute_constant_modulus_start, compute_esprit_start, select_start
from fedspim.beamforming.mo.subspace import ROUNDING_ENERGY, Modes, compute_receive_modes, count_modes, estimate_rank
from fedspim.beamforming.pairs import match_combiners
from fedspim.config.groups import DesignSettings
from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import (
    BeamPairs,
    Beams,
    Complex,
    Real,
    compute_power,
    design_in_batches,
    hermitian,
    normalize_gain,
    normalize_matrices,
    phases_of,
)
from fedspim.radio.spectrum import compute_dominant_rows

_NOISE_MODE_COUNT = 4  # Wideband modes retained beyond the paths, from which the noise is estimated.
_BATCH_ENTRIES = 2**17  # Channel entries per batch. Fits in the CPU cache.


def get_optimizer(name: str) -> Optimizer:
    """Return the optimizer `"batched"` or `"pymanopt"`."""
    if name == "batched":
        return optimize_batched
    # Imported lazily, because pymanopt imports torch.
    from fedspim.beamforming.mo.reference import optimize_pymanopt

    return optimize_pymanopt


def design_beams(channels: Complex, paths: int, optimizer: Optimizer = optimize_batched, rows: int = 1) -> BeamPairs:
    """Design M = `paths` pairs [n, N, M], strongest first, for `channels` [n, (K,) N_R, N_T] on `rows` array rows.

    A channel with fewer than M paths above its noise repeats its strongest pair.
    """

    def design_batch(batch: Complex) -> BeamPairs:
        return _design_narrowband(batch, compute_receive_modes(batch), paths, optimizer, rows)

    batch_size = _get_batch_size(channels, paths)
    if channels.ndim == 3:
        return design_in_batches(design_batch, channels, batch_size)
    # Wideband precoders fit the top eigenvectors of Σₖ HₖᴴHₖ. Reducing all channels first gives full batches.
    batches = iter_batches(len(channels), batch_size // channels.shape[1])
    reduced = [compute_dominant_rows(normalize_gain(channels[batch]), paths + _NOISE_MODE_COUNT) for batch in batches]
    precoders = design_beams(np.concatenate(reduced), paths, optimizer, rows).precoders
    return design_in_batches(match_combiners, channels, batch_size, np.complex128, precoders)


def design_uniform(channels: Complex, settings: DesignSettings, optimizer: Optimizer = optimize_batched) -> BeamPairs:
    """Design the MO beams of uniform SPIM for `channels` [n, (K,) N_R, N_T]."""
    return design_beams(channels, settings.paths, optimizer, settings.tx_rows)


def design_adaptive(channels: Complex, settings: DesignSettings, optimizer: Optimizer = optimize_batched) -> Beams:
    """Design adaptive SPIM for `channels` [n, (K,) N_R, N_T], starting from the MO beams."""

    def design_narrowband(batch: Complex, snrs_db: Real) -> Beams:
        modes = compute_receive_modes(batch)
        path_beams = _design_narrowband(batch, modes, settings.paths, optimizer, settings.tx_rows)
        return select_adaptive_beams(batch, path_beams, snrs_db, settings, modes.vectors)

    def adapt_wideband(batch: Complex, snrs_db: Real, precoders: Complex, combiners: Complex) -> Beams:
        return select_adaptive_beams(batch, BeamPairs(precoders, combiners), snrs_db, settings)

    # Adaptation makes many short NumPy calls, which run in parallel threads only on larger batches.
    batch_size = _get_batch_size(channels, settings.paths, min_factor=2)
    snrs_db = compute_link_snrs_db(channels, settings)
    if channels.ndim == 3:
        return design_in_batches(design_narrowband, channels, batch_size, np.complex128, snrs_db)
    path_beams = design_uniform(channels, settings, optimizer)
    return design_in_batches(adapt_wideband, channels, batch_size, np.complex64, snrs_db, *path_beams)


def _get_batch_size(channels: Complex, path_count: int, min_factor: int = 1) -> int:
    """Use larger batches if the optimizer will run, since its last iterations process only the slowest channels."""
    size = min(max(_BATCH_ENTRIES // (channels.shape[-2] * channels.shape[-1]), 8), 256)
    if channels.ndim == 4 or len(channels) <= min_factor * size:
        return min_factor * size
    excess_energy = compute_receive_modes(normalize_matrices(channels[:1])).energies[0, path_count:].sum()
    return (4 if excess_energy > ROUNDING_ENERGY else min_factor) * size


def _design_narrowband(channels: Complex, modes: Modes, path_count: int, optimizer: Optimizer, rows: int) -> BeamPairs:
    count, rx_antennas, tx_antennas = channels.shape
    # Hᴴ U = V S: the singular values give a weak, noisy mode little weight.
    subspaces = hermitian(hermitian(modes.vectors[..., :path_count]) @ channels)

    # If M constant-modulus columns fit a channel exactly, it has no noise to estimate, however weak its last path.
    ranks = count_modes(modes, ROUNDING_ENERGY, path_count)
    is_full_rank = ranks == subspaces.shape[-1]
    # Noise leaves energy outside the M strongest modes, and array errors do not.
    is_noiseless = modes.energies[:, path_count:].sum(axis=1) < ROUNDING_ENERGY
    esprit_starts = compute_esprit_start(subspaces, rows)
    exact_starts = esprit_starts.copy("K")
    residuals = compute_residual(subspaces, exact_starts)
    if (retry := (residuals > ROUNDING_ENERGY) & is_full_rank & is_noiseless).any():
        exact_starts[retry] = compute_constant_modulus_start(subspaces[retry])
        residuals[retry] = compute_residual(subspaces[retry], exact_starts[retry])
    is_inexact = (residuals > ROUNDING_ENERGY) | ~is_full_rank
    if is_inexact.any():
        ranks[is_inexact] = estimate_rank(channels, modes, path_count, rows)[is_inexact]

    beams = BeamPairs._make(
        np.empty((count, path_count, size), np.complex128).mT for size in (tx_antennas, rx_antennas)
    )
    for rank in set(ranks.tolist()):
        group = slice(None) if (ranks == rank).all() else ranks == rank  # A slice avoids copies.
        targets = subspaces[group, :, :rank]
        precoders = exact_starts[group, :, :rank]
        ridges = np.zeros(len(targets))
        # An exact start is already optimal. Any optimizer but the default runs regardless, so that it can be compared.
        if (pending := is_inexact[group] | (optimizer is not optimize_batched)).any():
            # Without noise, the modes get equal weights. Otherwise a weak path's beam would fit the antenna gain errors
            # of a strong path.
            weighted = targets[pending]
            equalize = (is_noiseless & (rx_antennas > path_count))[group][pending]
            weighted[equalize] /= np.maximum(np.linalg.norm(weighted[equalize], axis=1, keepdims=True), ROUNDING_ENERGY)
            if rank == 1 and optimizer is optimize_batched:  # One column has a closed-form optimum.
                precoders[pending] = phases_of(weighted)
            else:
                esprit = compute_esprit_start(weighted, rows) if rank < path_count else esprit_starts[group][pending]
                starts, ridges[pending] = select_start(weighted, esprit, rows)
                precoders[pending] = optimizer(weighted, starts, ridges[pending])
        # H = (A_R Σ) A_Tᴴ, so the coefficient of each precoder in H is the receive vector of its path.
        arrivals = modes.vectors[group, :, :rank] @ hermitian(solve_least_squares(precoders, targets, ridges))
        beams.precoders[group], beams.combiners[group] = _sort_pairs(precoders, arrivals, path_count)
    return beams


def _sort_pairs(precoders: Complex, arrivals: Complex, path_count: int) -> BeamPairs:
    """Sort pairs by the energy of `arrivals` [n, N_R, rank], and repeat the strongest up to `path_count` pairs."""
    order = np.argsort(-compute_power(arrivals).sum(axis=-2), axis=-1, kind="stable")
    rank = order.shape[1]
    selection = np.arange(len(order))[:, None], order[:, [*range(rank), *[0] * (path_count - rank)]]
    # The phases of its target are the optimum for one combiner. A joint fit could misalign combiners and precoders.
    return BeamPairs(precoders.mT[selection].mT, phases_of(arrivals.mT[selection].mT))
