"""The DFT codebook, and the powers that a user measures in a sweep of its beams."""

import numpy as np

from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import Complex, Real, compute_power, ensure_subcarrier_axis
from fedspim.radio.geometry import Array

_BATCH_ENTRIES = 2**18


def create_dft_codebook(tx_antennas: int, tx_rows: int, size: int) -> Complex:
    """Create `size` unit-norm steering vectors [N_T, size], evenly spaced in u from −1 to 1.

    A planar array has one row of beams for each of its `tx_rows` DFT elevations, oversampled horizontally. Every second
    row is reversed, so that adjacent columns are adjacent directions throughout.
    """
    array = Array(tx_antennas, tx_rows)
    if array.columns == 1:
        return array.responses(np.zeros(size), _compute_dft_directions(size))
    counts = [len(row) for row in np.array_split(np.arange(size), tx_rows)]
    across = [_compute_dft_directions(count)[:: (-1) ** row] for row, count in enumerate(counts)]
    return array.responses(np.concatenate(across), np.repeat(_compute_dft_directions(tx_rows), counts))


def _compute_dft_directions(count: int) -> Real:
    """Return the direction cosines of a `count`-point DFT in ascending order, with broadside at `count // 2`."""
    return (np.arange(count) - count // 2) * 2 / count


def measure_powers(channels: Complex, codebook: Complex, noise_variance: float, rng: np.random.Generator) -> Real:
    """Draw ‖H f + n‖², averaged over the subcarriers, for each beam f: [n, (K,) N_R, N_T], [N_T, B] → [n, B].

    With n ~ CN(0, σ² I), the sum over K N_R entries is σ²/2 times a noncentral χ² variable with 2 K N_R degrees of
    freedom, so one sample a beam replaces K N_R samples of the noise.
    """
    band = ensure_subcarrier_axis(channels)
    entry_count = band.shape[1] * band.shape[2]
    beam_count = codebook.shape[1]
    energies = np.empty((len(band), beam_count))
    for batch in iter_batches(len(band), _BATCH_ENTRIES // (entry_count * beam_count)):
        received = band[batch].reshape(-1, len(codebook)) @ codebook
        energies[batch] = compute_power(received).reshape(-1, entry_count, beam_count).sum(axis=1)
    if noise_variance:
        energies = noise_variance / 2 * rng.noncentral_chisquare(2 * entry_count, energies * (2 / noise_variance))
    powers: Real = energies / band.shape[1]
    return powers
