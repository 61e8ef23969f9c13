"""Convert channels to RSRP, through the DFT codebook and the pilots' noise."""

from dataclasses import replace

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.core.limits import MAX_ENTRIES
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.channel_set import ChannelSet
from fedspim.data.digests import get_base_digest
from fedspim.data.rsrp_table import Rsrp
from fedspim.data.sequences import group_rows
from fedspim.data.sweeps import Sweeps
from fedspim.radio.arrays import Complex
from fedspim.radio.codebook import create_dft_codebook, measure_powers

_MIN_POWER = 1e-30  # Without noise, a beam in an exact null has the power 0.


def measure_rsrp(channels: Complex, settings: Settings, rng: np.random.Generator) -> Rsrp:
    """Sweep the codebook on `channels` [n, (K,) N_R, N_T] at the link's scale, and return [n, B] in dB."""
    if len(channels) * settings.codebook_size > MAX_ENTRIES:
        raise FedspimError(
            f"{len(channels):,} sweeps of codebook_size = {settings.codebook_size} beams are past the limit of "
            f"{MAX_ENTRIES:,} entries"
        )
    codebook = create_dft_codebook(channels.shape[-1], settings.tx_rows, settings.codebook_size)
    powers = measure_powers(channels, codebook, settings.pilot_noise if settings.pilot_length else 0.0, rng)
    return (10 * np.log10(np.maximum(powers, _MIN_POWER))).astype(np.float32)


def convert_channels(channels: ChannelSet, settings: Settings, name: str) -> Sweeps:
    """Return a sweep for each of `channels`, in their order, with `snr_db` at their median gain.

    The noise depends on the seed and the digest alone, so a file gives the same sweeps in every process that reads it.
    """
    assert channels.digest
    tx_antennas = channels.antennas[1]
    if settings.codebook_size < tx_antennas:
        raise FedspimError(
            f"{name} has N_T = {tx_antennas} antennas, which need at least as many beams, but the run has "
            f"codebook_size = {settings.codebook_size}: train with --set codebook_size={tx_antennas}"
        )
    rng = create_rng(settings.seed, Stream.SWEEP_NOISE, int(get_base_digest(channels.digest), 16))
    scaled = channels if settings.path_loss else replace(channels, median_db=None)
    rsrp_db = measure_rsrp(scaled.get_true_channels(), settings, rng)
    by_position = rsrp_db.reshape(-1, len(channels), settings.codebook_size).swapaxes(0, 1)
    labels = channels.sequence_labels
    groups = [np.arange(len(channels))] if labels is None else group_rows(labels)
    sequences = [by_position[positions].reshape(-1, settings.codebook_size) for positions in groups]
    return Sweeps(sequences, name, channels.digest, cut_step=by_position.shape[1] if labels is None else None)
