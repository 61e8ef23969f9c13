"""Distinguish noisy estimates from exact channels, and check estimates against their truth."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedspim.radio.arrays import Complex, Real, compute_power, hermitian, normalize_matrices
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.grid import get_grid

# Up to this noise fraction, a rate scored on the file itself is within about 0.04 bit/s/Hz of the true rate.
MAX_NEGLIGIBLE_NOISE = 0.025
_SAMPLE_SIZE = 256
_WINDOW_LENGTHS = {1: 32, 2: 8}  # Antennas along each axis, for linear and for planar arrays.
_MIN_MATCHING_FRACTION = 0.3
_CALIBRATED_ANTENNAS = 128  # All antennas have the same noise, so a subset suffices, and bounds the run time.
_MIN_CALIBRATION_CHANNELS = 8  # With fewer, the fit of the array's errors absorbs much of the noise.
_GRID_DENSITY = 4
# The paths fitted to each channel in each pass. One finds the phases, and more remove the bias of weaker paths.
_PATH_COUNT_BY_PASS = (1, 1, 1, 1, 2, 2, 3, 3, 4, 4)
_MAX_OFFSET_WAVELENGTHS = 0.5
_REGULARIZATION = 1e-4  # Relative to the mean eigenvalue.


def estimate_noise_fraction(channels: Complex, row_count: int = 1, calibrate: bool = True) -> float:
    """Estimate the spatially white fraction of the energy of `channels` [n, N_R, N_T]: noise, or very rich scattering.

    An array's gain, phase and position errors look white within one channel, but unlike noise, they are the same in
    all channels. With `calibrate`, they are fitted to the channels, whose directions are unknown, and do not count.
    """
    sample = normalize_matrices(_sample_evenly(channels))
    fraction = min(1.0, _compute_noise_floor(sample, row_count) / _compute_white_floor(*channels.shape[1:], row_count))
    sample = sample[sample.any(axis=(1, 2))]
    if calibrate and _can_calibrate(sample) and fraction > MAX_NEGLIGIBLE_NOISE:
        return min(fraction, _estimate_calibrated_fraction(sample, row_count))
    return fraction


def are_estimates_of(estimates: Complex, truth: Complex) -> bool:
    """Return whether enough `estimates` correlate with their row of `truth` at least half as well as with any row."""
    estimate_rows, true_rows = (normalize_matrices(_sample_evenly(channels)) for channels in (estimates, truth))
    correlations = compute_power(
        estimate_rows.reshape(len(true_rows), -1) @ hermitian(true_rows.reshape(len(true_rows), -1))
    )
    return bool(np.mean(correlations.diagonal() >= correlations.max(axis=1) / 2) > _MIN_MATCHING_FRACTION)


def _sample_evenly(channels: Complex) -> Complex:
    return channels[np.arange(0, len(channels), math.ceil(len(channels) / _SAMPLE_SIZE))]


@cache
def _compute_white_floor(rx_antennas: int, tx_antennas: int, row_count: int) -> float:
    """Return the noise floor of channels that are pure noise."""
    count = max(8, min(_SAMPLE_SIZE, 2**20 // (rx_antennas * tx_antennas)))
    return _compute_noise_floor(_draw_unit_noise((count, rx_antennas, tx_antennas)), row_count)


def _draw_unit_noise(shape: tuple[int, ...]) -> Complex:
    return normalize_matrices(draw_complex_normal(shape, np.random.default_rng(0)))


def _compute_noise_floor(channels: Complex, row_count: int) -> float:
    """Return the mean smallest eigenvalue of the spatially smoothed covariance of the weakest receive mode.

    L paths occupy only L receive modes, and within one mode, windows of adjacent antennas span only L dimensions.
    """
    if channels.shape[1] > channels.shape[2]:
        return _compute_noise_floor(channels.mT, 1)
    weakest_mode = hermitian(np.linalg.eigh(channels @ hermitian(channels)).eigenvectors[..., :1]) @ channels
    grid = get_grid(channels.shape[2], row_count, 1)
    window_shape = tuple(min(size // 2, _WINDOW_LENGTHS[len(grid.shape)]) for size in grid.shape)
    windows = sliding_window_view(grid.reshape_to_array(weakest_mode[:, 0]), window_shape, grid.axes)
    windows = windows.reshape(len(channels), -1, math.prod(window_shape))
    return max(0.0, float(np.linalg.eigvalsh(hermitian(windows) @ windows)[:, 0].mean()))


def _can_calibrate(channels: Complex) -> bool:
    return len(channels) >= _MIN_CALIBRATION_CHANNELS and channels.shape[1] <= channels.shape[2]


def _estimate_calibrated_fraction(channels: Complex, row_count: int) -> float:
    """Return the noise fraction after correcting the transmit array, relative to noise with the same correction."""
    if row_count > _CALIBRATED_ANTENNAS // 2:
        return 1.0
    channels = channels[..., : max(_CALIBRATED_ANTENNAS, channels.shape[1]) // row_count * row_count]
    channels = normalize_matrices(channels[channels.any(axis=(1, 2))])
    if not _can_calibrate(channels):
        return 1.0
    strongest_mode = hermitian(np.linalg.eigh(channels @ hermitian(channels)).eigenvectors[..., -1:]) @ channels
    noise = _draw_unit_noise(channels.shape)
    return min(
        _compute_noise_floor(channels @ correction, row_count) / _compute_noise_floor(noise @ correction, row_count)
        for correction in _estimate_corrections(strongest_mode[:, 0], row_count)
    )


def _estimate_corrections(vectors: Complex, row_count: int) -> Iterator[Complex]:
    """Yield matrices T [N, N] for which `vectors` [n, N] @ T are the channels of an ideal array, one for each start.

    The first start is the ideal array. The second has the phases of the vector that is closest to a single path, and
    serves phase errors too large for the first.
    """
    amplitudes = np.sqrt(compute_power(vectors).mean(axis=0))
    amplitudes = np.maximum(amplitudes, 1e-3 * amplitudes.max())
    equalized = vectors / amplitudes
    flatness = np.abs(equalized).sum(axis=1) / np.linalg.norm(equalized, axis=1)
    grid = get_grid(vectors.shape[1], row_count, _GRID_DENSITY)
    ideal = grid.steer(grid.coordinates).T.conj()
    # The direction cosine along the rows, which is the one that a position error multiplies.
    cosines = (2 * grid.coordinates[:, 0] / grid.shape[0] + 1) % 2 - 1
    for gains in (np.ones(len(amplitudes), complex), np.exp(1j * np.angle(equalized[flatness.argmax()]))):
        responses = _fit_responses(equalized, ideal, cosines, gains)
        yield _solve_least_squares(responses, ideal) / amplitudes[:, None]


def _fit_responses(vectors: Complex, ideal: Complex, cosines: Real, gains: Complex) -> Complex:
    """Return the array's responses [directions, N], by fitting the paths and each antenna's errors alternately."""
    offsets = np.zeros(len(gains))
    responses: Complex = ideal * gains
    for path_count in _PATH_COUNT_BY_PASS:
        paths, path_cosines = _fit_paths(vectors, responses, cosines, path_count)
        # To first order, an antenna receives gain · fitted + gain · offset · derivative.
        fitted = paths.sum(axis=1)
        derivatives = 2j * np.pi * (paths * path_cosines[..., None]).sum(axis=1)
        basis = np.stack([fitted.T, derivatives.T], axis=-1)
        gain_steps, slopes = _solve_least_squares(basis, vectors.T[..., None])[..., 0].T
        phase_steps = np.exp(1j * np.angle(gain_steps))
        gains = gains * phase_steps
        offset_steps = (slopes * phase_steps.conj()).real / np.maximum(np.abs(gain_steps), 0.5)
        offsets = (offsets + offset_steps).clip(-_MAX_OFFSET_WAVELENGTHS, _MAX_OFFSET_WAVELENGTHS)
        responses = ideal * gains * np.exp(2j * np.pi * cosines[:, None] * offsets)
    responses *= np.abs(gain_steps)
    return responses


def _fit_paths(vectors: Complex, responses: Complex, cosines: Real, path_count: int) -> tuple[Complex, Real]:
    """Return each vector's paths [n, L, N] and their cosines [n, L], by orthogonal matching pursuit."""
    indices = np.empty((len(vectors), 0), dtype=int)
    residuals = vectors
    for _ in range(path_count):
        indices = np.column_stack([indices, compute_power(residuals @ hermitian(responses)).argmax(axis=1)])
        paths = responses[indices] * _solve_least_squares(responses[indices].mT, vectors[..., None])
        residuals = vectors - paths.sum(axis=1)
    return paths, cosines[indices]


def _solve_least_squares(basis: Complex, targets: Complex) -> Complex:
    gram = hermitian(basis) @ basis
    ridge = _REGULARIZATION * np.linalg.trace(gram).real[..., None, None] / gram.shape[-1] + np.finfo(float).tiny
    solution: Complex = np.linalg.solve(gram + ridge * np.eye(gram.shape[-1]), hermitian(basis) @ targets)
    return solution
