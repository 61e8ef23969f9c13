"""A grid of an ideal array's directions, with one interface for linear and planar arrays."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import DTypeLike

from fedspim.radio.arrays import Complex, Indices, Real, compute_planar_steering, compute_power
from fedspim.radio.geometry import Array


@dataclass(frozen=True)
class Grid:
    """A periodic grid of directions with D axes.

    A bin is the flat index of a grid point. Coordinates [..., D] are in units of bins, and may be fractional.
    """

    antennas: tuple[int, ...]  # Antenna count along each axis
    density: int  # Bins per antenna along each axis

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.density * count for count in self.antennas)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @cached_property
    def coordinates(self) -> Indices:
        """The coordinates [bins, D] of every bin."""
        return np.stack(np.unravel_index(np.arange(self.size), self.shape), axis=-1)

    def to_bins(self, coordinates: Indices) -> Indices:
        """Convert `coordinates` [..., D] to bins [...], wrapping around each axis."""
        return np.asarray(np.ravel_multi_index([coordinates[..., axis] for axis in self.axes], self.shape, mode="wrap"))

    def steer(self, coordinates: Real | Indices, dtype: DTypeLike = np.complex128) -> Complex:
        """Compute the steering vectors [..., N, M] at `coordinates` [..., M, D]."""
        return compute_planar_steering(2 * coordinates / self.shape, self.antennas, dtype)

    def reshape_to_array(self, rows: Complex) -> Complex:
        """Reshape `rows` [..., N] to [..., *antennas]."""
        return rows.reshape(*rows.shape[:-1], *self.antennas)

    def pad(self, rows: Complex) -> Complex:
        """Zero-pad `rows` [..., N] to [..., *shape]."""
        result = np.zeros((*rows.shape[:-1], *self.shape), dtype=rows.dtype)
        result[tuple(map(slice, (*rows.shape[:-1], *self.antennas)))] = self.reshape_to_array(rows)
        return result

    def transform(self, rows: Complex) -> Complex:
        """Compute √N rows · a at every bin by FFT: [..., N] → [..., bins]."""
        # NumPy's FFT vectorizes over rows only without implicit padding, and uses single precision only if it scales.
        spectrum = self.pad(rows * self.size)
        for axis in self.axes:
            spectrum = np.fft.fft(spectrum, axis=axis, norm="forward")
        return spectrum.reshape(*rows.shape[:-1], -1)

    def compute_spectrum(self, rows: Complex) -> Real:
        """Compute N ‖H a‖² at every bin: [n, rows, N] → [n, bins]. Requires `density` ≥ 2.

        This is the transform of the rows' summed autocorrelation, so all rows need only one full-length FFT.
        """
        coarse_grid = Grid(self.antennas, 2)
        spectrum = compute_power(coarse_grid.transform(rows)).sum(axis=1).reshape(-1, *coarse_grid.shape)
        lags = np.fft.rfft(spectrum, norm="forward")[..., : self.antennas[-1]]
        for axis, antennas in enumerate(self.antennas[:-1], start=1):
            lags = np.fft.fft(lags, axis=axis, norm="forward")
            lags = np.fft.ifft(np.insert(lags, [antennas] * (self.density - 2) * antennas, 0, axis), axis=axis)
        return np.fft.irfft(lags * self.size, self.shape[-1]).reshape(len(rows), -1)


@lru_cache(maxsize=64)
def get_grid(antennas: int, rows: int, density: int) -> Grid:
    """Return the grid with `density` bins per antenna along each axis, for `antennas` in `rows` rows."""
    return Grid(Array(antennas, rows).shape, density)


def get_fine_grid(antennas: int, rows: int) -> Grid:
    """Return the grid with four bins per antenna: 4 along a linear array, or 2 × 2 on a planar array."""
    return get_grid(antennas, rows, 4 // len(Array(antennas, rows).shape))


@lru_cache(maxsize=16)
def get_neighbor_bins(grid: Grid, radius: int) -> Indices:
    """Return the bins [bins, (2 radius + 1)^D] within `radius` of each bin along every axis."""
    return grid.to_bins(grid.coordinates[:, None] + list_offsets(radius, len(grid.shape)))


def list_offsets(radius: int, axis_count: int) -> Indices:
    """List all offsets [(2 radius + 1)^D, D] of at most `radius` bins along each of D = `axis_count` axes."""
    return np.indices((2 * radius + 1,) * axis_count).reshape(axis_count, -1).T - radius
