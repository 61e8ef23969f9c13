"""The deviations of a real array from the ideal steering vector."""

from dataclasses import dataclass

import numpy as np

from fedspim.radio.arrays import Complex, Real


@dataclass(frozen=True, eq=False)
class Imperfections:
    """The gain, phase and position errors of N antennas, and their mutual coupling."""

    gains: Complex  # g [N]: the complex gain of each antenna's circuit
    offsets: Real  # δ [N]: each antenna's displacement along its row, in wavelengths
    coupling: complex = 0  # The entry of the coupling matrix C between adjacent antennas

    def responses(self, across: Real, up: Real | float = 0.0, rows: int = 1) -> Complex:
        """Compute diag(g) C exp(−jπ ((column + 2δ) u − row v)) at unit norm: [..., M] → [..., N, M]."""
        column, row = np.divmod(np.arange(len(self.offsets)), rows)
        half_cycles = (column + 2 * self.offsets)[:, None] * across[..., None, :]
        if rows > 1:
            half_cycles = half_cycles - row[:, None] * np.broadcast_to(up, across.shape)[..., None, :]
        waves = np.exp(-1j * np.pi * half_cycles)
        if self.coupling:
            leakage = self.coupling * waves
            waves[..., rows:, :] += leakage[..., :-rows, :]
            waves[..., :-rows, :] += leakage[..., rows:, :]
            below_top = np.flatnonzero(row)
            waves[..., below_top, :] += leakage[..., below_top - 1, :]
            waves[..., below_top - 1, :] += leakage[..., below_top, :]
        waves *= self.gains[:, None]
        responses: Complex = waves / np.linalg.norm(waves, axis=-2, keepdims=True)
        return responses
