"""A channel's signal subspace, and its rank above the noise."""

from typing import NamedTuple

import numpy as np

from fedspim.radio.arrays import Complex, Indices, Real, compute_power, hermitian
from fedspim.radio.grid import get_grid

ROUNDING_ENERGY = 1e-13  # Energy below this fraction of the channel's is rounding error, in single precision too.
_NOISE_MARGIN = 1.3  # The largest eigenvalue of pure noise fluctuates around the Marchenko–Pastur edge.


class Modes(NamedTuple):
    """Each channel's R = min(N_R, N_T) left singular vectors and squared singular values, strongest first."""

    vectors: Complex  # [n, N_R, R]
    energies: Real  # [n, R]


def compute_receive_modes(channels: Complex) -> Modes:
    """Decompose H Hᴴ for `channels` [n, N_R, N_T], which is several times faster than an SVD if N_R ≪ N_T."""
    energies, vectors = np.linalg.eigh(channels @ hermitian(channels))
    count = min(channels.shape[-2:])
    return Modes(vectors[..., ::-1][..., :count], energies[..., ::-1][..., :count])


def count_modes(modes: Modes, min_energy: float | Real, max_count: int) -> Indices:
    """Count the `modes` above `min_energy` [n], up to `max_count`. The count is at least 1, to form one beam."""
    counts: Indices = np.maximum((modes.energies.T[:max_count] > min_energy).sum(axis=0), 1)
    return counts


def estimate_rank(channels: Complex, modes: Modes, max_rank: int, rows: int = 1) -> Indices:
    """Count the `modes` [n] above the Marchenko–Pastur edge σ² (√N_R + √N_T)², up to `max_rank`.

    σ² is estimated from the median power of the weak modes over directions. The median is robust to paths among
    them, so this works for many-path channels, and for N_R ≤ M, where no mode is pure noise.
    """
    rx_antennas, tx_antennas = channels.shape[-2:]
    first_weak = min(max_rank, modes.energies.shape[-1] - 1)

    def count_above_edge(median_power: Real) -> Indices:
        variance = median_power / tx_antennas / np.log(2) * max(1, rx_antennas / tx_antennas)
        edge = _NOISE_MARGIN * variance * (rx_antennas**0.5 + tx_antennas**0.5) ** 2
        return count_modes(modes, np.maximum(edge, ROUNDING_ENERGY), max_rank)

    # The median is at most twice the mean. That bound decides most channels without an FFT.
    medians = 2 * modes.energies[:, first_weak:].mean(axis=1)
    if (undecided := count_above_edge(medians) < count_modes(modes, ROUNDING_ENERGY, max_rank)).any():
        weak = hermitian(modes.vectors[undecided, :, first_weak:]) @ channels[undecided]
        spectrum = compute_power(get_grid(tx_antennas, rows, 1).transform(weak.astype(np.complex64))).reshape(
            len(weak), -1
        )
        spectrum.sort(axis=1)  # Several times as fast as `np.median`.
        middle = [(spectrum.shape[1] - 1) // 2, spectrum.shape[1] // 2]
        medians[undecided] = spectrum[:, middle].mean(axis=1, dtype=float)
    return count_above_edge(medians)
