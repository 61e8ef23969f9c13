"""Data augmentation by phase ramps (`turned_copies`): new training pairs with no new measurement or label."""

import numpy as np

from fedspim.config.groups import Settings
from fedspim.radio.arrays import BeamPairs, Complex, ensure_subcarrier_axis
from fedspim.radio.grid import get_grid


def apply_phase_ramp(
    channels: Complex, labels: BeamPairs, settings: Settings, rng: np.random.Generator
) -> tuple[Complex, BeamPairs]:
    """Multiply `channels` [n, (K,) N_R, N_T] and their labels by a random phase ramp across each array.

    H → D_R H D_Tᴴ, f → D_T f and w → D_R w, with D = diag(exp(−jπ n δ)) and δ uniform within ±`turn_width`.
    A ramp shifts all paths by the same δ in cos φ, so the shifted labels are the labels of the shifted channel.
    """

    def draw_ramps(antenna_count: int, row_count: int) -> Complex:
        grid = get_grid(antenna_count, row_count, 2)  # It has N bins per unit of cos φ.
        shifts = rng.uniform(-settings.turn_width, settings.turn_width, (len(channels), 1, len(grid.shape)))
        return np.asarray(grid.steer(shifts * grid.antennas) * antenna_count**0.5, dtype=channels.dtype)

    tx_ramps = draw_ramps(channels.shape[-1], settings.tx_rows)
    rx_ramps = draw_ramps(channels.shape[-2], settings.rx_rows)
    shifted = ensure_subcarrier_axis(channels) * (rx_ramps * tx_ramps.mT.conj())[:, None]
    return shifted.reshape(channels.shape), BeamPairs(labels.precoders * tx_ramps, labels.combiners * rx_ramps)
