"""The angular energy spectrum of a channel, and projections on a few directions."""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fedspim.radio.arrays import Complex, Indices, Real, get_identity, hermitian, stack_subcarriers
from fedspim.radio.channel import draw_complex_normal
from fedspim.radio.grid import get_grid

_EXPECTED_FALSE_ALARMS = 0.1  # Bins of pure noise above the detection threshold, per spectrum.
_DIAGONAL_LOADING = 1e-6  # Keeps the Gram matrix invertible if directions repeat.


def sort_bins_by_energy(energy: NDArray[np.float32]) -> Indices:
    """Return the bins of each spectrum [n, bins] in ascending order of `energy`, to within 0.1%.

    Positive floats sort like their bit patterns. With the bin index in the low bits, a plain sort suffices, which is
    five times as fast as an argsort.
    """
    bins = np.arange(energy.shape[1], dtype=np.int32)
    index_mask = 2 ** (len(bins) - 1).bit_length() - 1
    keys: Indices = (energy.view(np.int32) & ~index_mask) | bins
    keys.sort(axis=1)
    keys &= index_mask
    return keys


@cache
def compute_noise_peak_ratio(rx_antennas: int, bin_count: int) -> float:
    """Compute the peak-to-median energy ratio that a spectrum of pure noise rarely exceeds.

    A bin's energy follows Gamma(N_R), whose quantiles are computed by the Wilson–Hilferty approximation.
    """
    variance = 1 / (9 * rx_antennas)
    z_score = NormalDist().inv_cdf(1 - _EXPECTED_FALSE_ALARMS / bin_count)
    return float((1 + z_score * variance**0.5 / (1 - variance)) ** 3)


def find_strongest_direction(channels: Complex, rows: int = 1) -> Real:
    """Find the u [n] in [−1, 1) that maximizes ‖H a‖², for `channels` [n, R, N_T] on an ideal array of `rows` rows."""
    grid = get_grid(channels.shape[-1], rows, 4)
    peaks: Real = grid.coordinates[grid.compute_spectrum(channels).argmax(axis=1), 0] * 2 / grid.shape[0]
    return (peaks + 1) % 2 - 1


def project_channels(channels: Complex, responses: Complex) -> Complex:
    """Compute H A (AᴴA)⁻¹ Aᴴ, which removes the noise of H [n, (K,) N_R, N_T] outside the span of A [n, N_T, L]."""
    return factorize_projection(channels, responses)[0]


def factorize_projection(channels: Complex, responses: Complex) -> tuple[Complex, Complex, Complex]:
    """Return the projection W Aᴴ, W = H A (AᴴA)⁻¹ and H A, both [n, K N_R, L]. Its Gram matrix is W (H A)ᴴ."""
    responses = responses.astype(channels.dtype, copy=False)
    adjoint = hermitian(responses)
    received = stack_subcarriers(channels) @ responses
    gram = adjoint @ responses + _DIAGONAL_LOADING * get_identity(responses.shape[-1])
    weights = np.linalg.solve(gram.mT, received.mT).mT.astype(channels.dtype, copy=False)
    return (weights @ adjoint).reshape(channels.shape), weights, received


def compute_dominant_rows(channels: Complex, count: int) -> Complex:
    """Compute rows R [n, count, N_T] with RᴴR ≈ Σₖ HₖᴴHₖ, for `channels` [n, K, N_R, N_T].

    This is a randomized SVD with two power iterations, which takes five passes over the subcarriers.
    """
    rows = stack_subcarriers(channels)
    if rows.shape[1] <= count:
        return rows
    sketch: Complex = _get_sketching_matrix(count, rows.shape[1]).astype(rows.dtype) @ rows
    for _ in range(2):
        row_basis = np.linalg.qr(hermitian(sketch)).Q
        sketch = hermitian(np.linalg.qr(rows @ row_basis).Q) @ rows
    return sketch


@cache
def _get_sketching_matrix(row_count: int, column_count: int) -> Complex:
    return draw_complex_normal((row_count, column_count), np.random.default_rng(0))
