"""Beams that need neither manifold optimization nor training, for channels [n, (K,) N_R, N_T]."""

from functools import lru_cache

import numpy as np

from fedspim.beamforming.pairs import (
    compute_singular_beams,
    match_combiners,
    refine_beams,
    select_best_pair,
    to_double_precision,
)
from fedspim.radio.arrays import (
    BeamPairs,
    Complex,
    Indices,
    Real,
    compute_power,
    design_in_batches,
    hermitian,
    phases_of,
    stack_subcarriers,
)
from fedspim.radio.downlink import compute_noise_covariance
from fedspim.radio.grid import Grid, get_grid, list_offsets
from fedspim.radio.imperfections import Imperfections
from fedspim.radio.spectrum import project_channels

BINS_PER_ANTENNA = 8
_MIN_PEAK_DISTANCE_BINS = 4
_BATCH_ENTRIES = 2**17
# The top singular vector, and four mixtures with the second. Of two equally strong paths, each is near one mixture.
_START_MIXTURES = np.array([[1, 1, 1, 1, 1], [0, 1, 1j, -1, -1j]], dtype=np.complex64).T
_REFINEMENT_STEPS = 4


def apply_fft_rule(channels: Complex, paths: int, rows: int = 1, array: Imperfections | None = None) -> BeamPairs:
    """Steer at the `paths` highest peaks of ‖H a‖² that are at least 4 bins apart, on a grid of 8 bins per antenna.

    The responses of a calibrated linear `array`, if any, replace the ideal steering vectors a.
    """
    grid = get_grid(channels.shape[-1], rows, BINS_PER_ANTENNA)
    table = _get_response_table(array, grid.size) if array else None

    def design_batch(batch: Complex) -> BeamPairs:
        if table is None:
            return match_combiners(batch, grid.steer(find_peak_coordinates(batch, paths, grid)))
        gains = batch.reshape(-1, len(table)).astype(table.dtype) @ table
        peaks = _find_peak_bins(compute_power(gains).reshape(len(batch), -1, grid.size).sum(axis=1), paths, grid)
        return match_combiners(batch, phases_of(table.T[peaks].swapaxes(1, 2).astype(complex)))

    return design_in_batches(design_batch, channels, _get_batch_size(channels))


def find_peak_coordinates(channels: Complex, count: int, grid: Grid) -> Indices:
    """Find the coordinates [n, count, D] of the separated peaks of ‖H a‖² on `grid`, highest first."""
    return grid.coordinates[
        _find_peak_bins(
            grid.compute_spectrum(stack_subcarriers(channels).astype(np.complex64, copy=False)), count, grid
        )
    ]


def _get_batch_size(channels: Complex) -> int:
    return max(1, _BATCH_ENTRIES // (channels.shape[-2] * channels.shape[-1]))


@lru_cache(maxsize=8)
def _get_response_table(array: Imperfections, bin_count: int) -> Complex:
    return array.responses(np.linspace(-1, 1, bin_count, endpoint=False)).astype(np.complex64)


def _find_peak_bins(spectrum: Real, count: int, grid: Grid) -> Indices:
    """Find peaks [n, count] greedily, overwriting the neighborhood of each in `spectrum` [n, bins]."""
    peaks = np.empty((len(spectrum), count), dtype=int)
    offsets = list_offsets(_MIN_PEAK_DISTANCE_BINS - 1, len(grid.shape))
    for path in range(count):
        peaks[:, path] = peak = spectrum.argmax(axis=1)
        if path + 1 < count:
            spectrum[np.arange(len(spectrum))[:, None], grid.to_bins(grid.coordinates[peak, None] + offsets)] = -np.inf
    return peaks


def design_single_beam(channels: Complex) -> BeamPairs:
    """Maximize |wᴴ H f|² over one pair [n, N, 1] on any array, by alternating steps from the best of five starts."""

    def design_batch(batch: Complex) -> BeamPairs:
        modes = compute_singular_beams(batch, 2, approximate=True).precoders
        starts = match_combiners(batch, phases_of((_START_MIXTURES @ modes.mT).mT))
        return to_double_precision(maximize_gain(batch, select_best_pair(batch, starts), _REFINEMENT_STEPS))

    return design_in_batches(design_batch, channels, 2 * _get_batch_size(channels), np.complex64)


def maximize_gain(channels: Complex, start: BeamPairs, steps: int) -> BeamPairs:
    """Refine the pair `start` [n, N, 1]. If wideband, retain `start` where the higher mean gain has a lower rate."""
    result = refine_beams(channels, start, steps)
    if channels.ndim == 3:
        return result
    pairs = BeamPairs._make(np.concatenate(columns, axis=-1) for columns in zip(result, start, strict=True))
    return select_best_pair(channels, pairs)


def design_denoised_single_beam(channels: Complex, paths: int, rows: int = 1) -> BeamPairs:
    """Design one pair [n, N, 1] for an uncalibrated array, from noisy estimates [n, N_R, N_T].

    An imperfect response has a component along the ideal one, which the FFT rule finds despite the noise. That
    component is retained, and the remainder is scaled by its Wiener gain.
    """
    ideal_component = project_channels(channels, apply_fft_rule(channels, paths, rows).precoders)
    remainder = channels - ideal_component
    eigenvalues = np.linalg.eigvalsh(remainder @ hermitian(remainder))
    noise = np.median(eigenvalues, axis=-1) if channels.shape[-2] > paths else 0
    wiener_gain = 1 - noise / np.maximum(eigenvalues[..., -1], np.finfo(float).tiny)
    return design_single_beam(ideal_component + wiener_gain[..., None, None] * remainder)


def merge_receive_chains(channels: Complex, precoder: Complex, combiners: Complex) -> BeamPairs:
    """Merge M `combiners` [n, N_R, M] at baseband, to maximize the SNR of one `precoder` [n, N_T, 1].

    The combiner is W̄ b / √(bᴴ C b), where b = C⁻¹ W̄ᴴ H f and C is the chains' noise covariance. Its noise power is σ².
    """
    noise = compute_noise_covariance(combiners)
    weights = np.linalg.solve(noise, hermitian(combiners) @ channels @ precoder)
    return BeamPairs(precoder, combiners @ weights / np.sqrt((hermitian(weights) @ noise @ weights).real))
