"""Denoise channel estimates, so that labels and training targets do not fit the noise."""

import math

import numpy as np

from fedspim.config.groups import ArraySettings, DesignSettings
from fedspim.core.batching import iter_batches
from fedspim.data.path_compression import build_channels_from_paths, find_strongest_paths
from fedspim.radio.arrays import Complex, Real, compute_power, ensure_subcarrier_axis, hermitian, stack_subcarriers

_MAX_PATH_COUNT = 8
_BATCH_ENTRIES = 2**17


def denoise_channels(
    estimates: Complex, settings: DesignSettings, noise_variance: float | None, fit_paths: bool
) -> Complex:
    """Return `estimates` [n, (K,) N_R, N_T] with less noise. The result tends to the input as the noise vanishes.

    With `fit_paths`, a channel becomes its detectable paths on an ideal array, plus the low-rank part of the residual,
    which holds diffuse scattering, beam squint and array errors. At a low SNR that hides the array errors. Without it,
    a channel becomes its low-rank part, of at least `paths` modes, which assumes nothing about the array.

    `noise_variance` is per entry. If None, it is estimated for each channel.
    """
    _, subcarriers, rx_antennas, tx_antennas = ensure_subcarrier_axis(estimates).shape
    sizes = {"subcarriers": subcarriers, "rx_antennas": rx_antennas, "tx_antennas": tx_antennas}
    settings = settings.model_copy(update=sizes)
    denoised = np.empty_like(estimates)
    for rows in iter_batches(len(estimates), _BATCH_ENTRIES // estimates[0].size):
        batch = estimates[rows].astype(np.complex64)
        variances = _estimate_noise_variances(batch) if noise_variance is None else np.full(len(batch), noise_variance)
        residual = _subtract_paths(batch, variances, settings) if fit_paths else batch
        retained_rank = 0 if fit_paths else settings.paths
        low_rank = _shrink_singular_values(stack_subcarriers(residual), variances, retained_rank).reshape(batch.shape)
        denoised[rows] = batch - residual + low_rank
    return denoised


def _estimate_noise_variances(estimates: Complex) -> Real:
    """Return [n]. Most beamspace bins hold only noise, whose power is exponential with median σ² ln 2."""
    beamspace_power = compute_power(np.fft.fft2(estimates, norm="ortho")).reshape(len(estimates), -1)
    variances: Real = np.median(beamspace_power, axis=1) / math.log(2)
    return variances


def _subtract_paths(estimates: Complex, variances: Real, settings: ArraySettings) -> Complex:
    """Subtract the strongest path, and then each further one whose energy is above the largest noise peak."""
    # Laurent and Massart: K noise powers sum to over K + √(2 K x) + x with probability at most exp(−x).
    exponent = math.log(settings.rx_antennas * settings.tx_antennas)
    threshold = settings.subcarriers + math.sqrt(2 * settings.subcarriers * exponent) + exponent
    residual = estimates.copy()
    active = np.arange(len(estimates))
    for path_index in range(_MAX_PATH_COUNT):
        bins, gains = find_strongest_paths(residual[active], 1, settings)
        is_detected = (compute_power(gains).sum(axis=(1, 2)) > threshold * variances[active]) | (path_index == 0)
        active = active[is_detected]
        if not len(active):
            break
        residual[active] -= build_channels_from_paths(bins[is_detected], gains[is_detected], settings)
    return residual


def _shrink_singular_values(matrices: Complex, variances: Real, retained_rank: int) -> Complex:
    """Apply the shrinkage of least squared error (Gavish and Donoho, 2017) to `matrices` [n, R, C].

    For β = R / C ≤ 1 and y² = s² / (C σ²), a singular value s is scaled by √((y² − β − 1)² − 4 β) / y² if
    y > 1 + √β, and by 0 otherwise. The largest `retained_rank` values are not scaled.
    """
    _, row_count, column_count = matrices.shape
    if row_count > column_count:
        return _shrink_singular_values(matrices.mT, variances, retained_rank).mT
    aspect_ratio = row_count / column_count
    energies, vectors = np.linalg.eigh((matrices @ hermitian(matrices)).astype(np.complex128))
    noise_edge = (1 + math.sqrt(aspect_ratio)) ** 2
    snrs = (energies / np.maximum(column_count * variances.astype(float), 1e-100)[:, None]).clip(noise_edge)
    factors = np.sqrt(((snrs - aspect_ratio - 1) ** 2 - 4 * aspect_ratio).clip(0)) / snrs
    factors[:, max(0, row_count - retained_rank) :] = 1
    shrunk: Complex = ((vectors * factors[:, None]) @ hermitian(vectors)).astype(matrices.dtype) @ matrices
    return shrunk
