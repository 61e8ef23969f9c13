"""Channels from files and from simulation, and noisy estimates of them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedspim.config.groups import ArraySettings
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES, MAX_RX_ANTENNAS, MAX_TX_ANTENNAS
from fedspim.core.plugins import load_installed_plugins
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.channel_file import open_channels
from fedspim.radio.arrays import Complex, compute_gains_db, stack_subcarriers
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise
from fedspim.radio.path_loss import MAX_RELATIVE_GAIN_DB, compute_median_gain_db
from fedspim.workflows.design.scheme_runner import resolve_design_settings


def read_channels(
    path: str | Path, variable: str | None = None, axes: str | None = None, *, conjugate: bool = False, **settings: Any
) -> Complex:
    """Read the channels of a file in any supported format, without scaling them.

    Return [n, N_R, N_T], or [n, K, N_R, N_T] for a file with a frequency axis or a path list with `subcarriers` = K.
    With `conjugate`, the file holds h of y = hᴴx, and the result is H of y = H x.
    """
    source = DataSource(path=Path(path).expanduser(), variable=variable, axes=axes, conjugate=conjugate)
    with open_channels(source, resolve_design_settings(settings), settings) as file:
        band_shape = (file.subcarriers,) if file.subcarriers > 1 else ()
        return file.read_all().reshape(-1, *band_shape, *file.antennas)


def simulate(trials: int, preset: str | None = None, **settings: Any) -> Complex:
    """Draw channels [trials, U, (K,) N_R, N_T] from the `channel_model`, independent of the seed's training data."""
    load_installed_plugins()
    resolved = check_settings(
        get_preset_values(preset) | settings | {"trials": max(trials, 2), "round_trials": 2, "channels_per_user": 1}
    )
    if not 0 < trials * resolved.users * math.prod(resolved.channel_shape) <= MAX_ENTRIES:
        raise FedspimError(f"trials must be at least 1, and within the limit of {MAX_ENTRIES:,} entries")
    users = np.tile(np.arange(resolved.users), (trials, 1))
    return Cell(resolved).draw(users, create_rng(resolved.seed, Stream.TEST_TRIALS)).matrices


def noisy_estimates(channels: ArrayLike, snr_db: float = 20, seed: int = 0, **settings: Any) -> Complex:
    """Return Ĥ = H + N for `channels` [..., (K,) N_R, N_T], with Gaussian N `snr_db` below H's mean entry power.

    With `pilot_length`, `snr_db` is the link's, and the noise is that of a sweep of N_T pilots.
    """
    validate_snr(snr_db)
    matrices = as_channels(channels)
    link = resolve_design_settings(settings | {"seed": seed})
    flat = flatten_channels(matrices, link)
    snrs_db = np.full(len(flat), float(snr_db))
    if link.pilot_length:
        snrs_db += 10 * math.log10(link.pilot_length / math.prod(matrices.shape[-2:]))
        if link.path_loss is True:
            channel_gains_db = compute_gains_db(flat)
            snrs_db += (channel_gains_db - compute_median_gain_db(channel_gains_db)).clip(-MAX_RELATIVE_GAIN_DB)
    return add_noise(stack_subcarriers(flat), snrs_db, np.random.default_rng(link.seed)).reshape(matrices.shape)


def flatten_channels(channels: Complex, settings: ArraySettings) -> Complex:
    """Merge the batch axes of `channels` [..., (K,) N_R, N_T] into one."""
    if settings.subcarriers > 1 and channels.shape[-3:-2] != (settings.subcarriers,):
        raise FedspimError(
            f"with subcarriers = {settings.subcarriers}, channels are [..., K, N_R, N_T], not {channels.shape}"
        )
    return channels.reshape(-1, *channels.shape[-len(settings.channel_shape) :])


def validate_snr(snr_db: float) -> None:
    """Raise unless `snr_db` is a finite scalar."""
    if np.ndim(snr_db) or not math.isfinite(snr_db):
        raise FedspimError(f"snr_db must be one number, not {snr_db}")


def as_channels(channels: ArrayLike) -> Complex:
    """Return `channels` as a complex array [..., N_R, N_T], or raise if their type or size is invalid."""
    matrices = np.asarray(channels)
    if matrices.dtype.kind != "c":
        raise FedspimError(f"channels are complex, not {matrices.dtype}")
    rx_antennas, tx_antennas = (0, 0, *matrices.shape)[-2:]
    if not (matrices.size and 1 <= rx_antennas <= MAX_RX_ANTENNAS and 2 <= tx_antennas <= MAX_TX_ANTENNAS):
        raise FedspimError(
            f"channels are [..., N_R, N_T] with N_R up to {MAX_RX_ANTENNAS} and N_T from 2 to {MAX_TX_ANTENNAS:,}, "
            f"not {matrices.shape}"
        )
    return matrices
