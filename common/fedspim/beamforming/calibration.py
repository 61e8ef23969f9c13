"""Classical calibration: a least-squares fit of each antenna's phase and position to measured responses."""

import numpy as np

from fedspim.radio.arrays import Complex, Real, compute_power, hermitian
from fedspim.radio.imperfections import Imperfections

_BINS_PER_ANTENNA = 4
_ITERATIONS = 12


def calibrate(responses: Complex) -> Imperfections:
    """Fit a linear array to `responses` [N, L] in unknown directions, alternating between directions and array."""
    antennas, count = responses.shape
    array = Imperfections(np.ones(antennas, dtype=complex), np.zeros(antennas))
    grid = np.linspace(-1, 1, _BINS_PER_ANTENNA * antennas, endpoint=False)
    positions = np.arange(antennas) - (antennas - 1) / 2
    for iteration in range(_ITERATIONS):
        directions = grid[compute_power(hermitian(array.responses(grid)) @ responses).argmax(axis=0)]
        if iteration > 0:
            phase_errors = np.angle(_compute_mismatch(array, responses, directions))
            directions -= positions @ phase_errors / (np.pi * positions @ positions)
        mismatch = _compute_mismatch(array, responses, directions)
        # Each antenna's mean phase error is removed first, so that the remaining phases do not wrap around.
        mean_error = np.exp(1j * np.angle(mismatch.sum(axis=1)))
        basis = np.stack([np.ones(count), -2 * np.pi * directions], axis=1)
        phases, offsets = np.linalg.lstsq(basis, np.angle(mismatch * mean_error.conj()[:, None]).T)[0]
        array = Imperfections(array.gains * mean_error * np.exp(1j * phases), array.offsets + offsets)
    return array


def _compute_mismatch(array: Imperfections, responses: Complex, directions: Real) -> Complex:
    """Compute measured · conj(modeled) [N, L], with each response's unknown common phase removed."""
    products = responses * array.responses(directions).conj()
    mismatch: Complex = products * products.sum(axis=0).conj()
    return mismatch
