"""Compress a channel to its strongest paths, which is the smallest form in which a client can upload it."""

import numpy as np

from fedspim.config.groups import ArraySettings
from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import Complex, Indices, compute_power, ensure_subcarrier_axis, hermitian, stack_subcarriers
from fedspim.radio.grid import Grid, get_grid

_BATCH_ENTRIES = 2**17
_GRID_DENSITY = 8  # Grid directions per antenna, along each axis.


def find_strongest_paths(channels: Complex, count: int, settings: ArraySettings) -> tuple[Indices, Complex]:
    """Find L = `count` paths in `channels` [n, (K,) N_R, N_T] by matching pursuit.

    Return their receive and transmit grid bins [n, L, 2], and their gains [n, L, K].
    """
    bins = np.empty((len(channels), count, 2), dtype=np.uint32)
    gains = np.empty((len(channels), count, settings.subcarriers), dtype=np.complex64)
    for rows in iter_batches(len(channels), _BATCH_ENTRIES // channels[0].size):
        residual = channels[rows].astype(np.complex64)
        for path in range(count):
            bins[rows, path], gains[rows, path] = _find_strongest_path(ensure_subcarrier_axis(residual), settings)
            if path + 1 < count:
                residual -= build_channels_from_paths(
                    bins[rows, path : path + 1], gains[rows, path : path + 1], settings
                )
    return bins, gains


def _find_strongest_path(channels: Complex, settings: ArraySettings) -> tuple[Indices, Complex]:
    """Return the receive and transmit bins [n, 2], and the gains [n, K], for `channels` [n, K, N_R, N_T]."""
    rx_grid, tx_grid = _get_grids(settings)
    tx_bins = tx_grid.compute_spectrum(stack_subcarriers(channels)).argmax(axis=1)
    received = (channels @ tx_grid.steer(tx_grid.coordinates[tx_bins, None], np.complex64)[:, None])[..., 0]
    rx_bins = compute_power(rx_grid.transform(received.conj())).sum(axis=1).argmax(axis=1)
    gains = (received @ rx_grid.steer(rx_grid.coordinates[rx_bins, None], np.complex64).conj())[..., 0]
    return np.stack([rx_bins, tx_bins], axis=1), gains


def build_channels_from_paths(bins: Indices, gains: Complex, settings: ArraySettings) -> Complex:
    """Return H[k] = Σₗ gainsₗ[k] a_R,ₗ a_T,ₗᴴ as [n, (K,) N_R, N_T], from the result of `find_strongest_paths`."""
    arrivals, departures = (
        grid.steer(grid.coordinates[bins[..., end]], np.complex64) for end, grid in enumerate(_get_grids(settings))
    )
    channels = (arrivals[:, None] * gains.mT[:, :, None]) @ hermitian(departures)[:, None]
    return np.reshape(channels, (-1, *settings.channel_shape))


def _get_grids(settings: ArraySettings) -> tuple[Grid, Grid]:
    rx_grid = get_grid(settings.rx_antennas, settings.rx_rows, _GRID_DENSITY)
    return rx_grid, get_grid(settings.tx_antennas, settings.tx_rows, _GRID_DENSITY)
