"""Noisy copies of a client's channels, which stand for the estimates that the network gets in use."""

import math

import numpy as np

from fedspim.core.seeds import Stream, create_rng
from fedspim.radio.arrays import Complex, Indices, Real, stack_subcarriers
from fedspim.radio.channel import add_noise
from fedspim.tasks.beams.dataset import BLOCK_SIZE, ChannelDataset

_MIN_SNR_DB = -60  # Far below where a copy is all noise, and within the range of single precision.


class NoisyCopyDataset(ChannelDataset):
    """Each sample is a channel at unit gain plus noise, which is made again from the seed whenever it is needed."""

    chunk_size = 256
    _cached_block: tuple[tuple[int, int], Complex] | None = None  # Small batches return to the last block.

    def apply_gain(self, gain_db: float) -> None:
        super().apply_gain(gain_db)
        self._cached_block = None

    def create_block(self, copy_index: int, block_start: int) -> Complex:
        key = (copy_index, block_start)
        if self._cached_block is None or self._cached_block[0] != key:
            channels = self.channels[block_start : block_start + BLOCK_SIZE]
            snrs_db = self._get_snrs_db(copy_index, block_start + np.arange(len(channels)))
            rng = create_rng(self.settings.seed, Stream.USER_NOISE, self.user, copy_index, block_start)
            self._cached_block = (key, add_noise(stack_subcarriers(channels), snrs_db, rng).reshape(channels.shape))
        return self._cached_block[1]

    def _get_snrs_db(self, copy_index: int, channel_indices: Indices) -> Real:
        """With pilots, a copy is as noisy as that channel's estimate would be. Otherwise, `train_snr_db` cycles."""
        if not self.settings.pilot_length:
            return np.asarray(np.take(self.settings.train_snr_db, channel_indices + copy_index, mode="wrap"))
        noise_energy = self.settings.pilot_noise * math.prod(self.channels.shape[-2:])
        snrs_db: Real = self.gains_db[channel_indices] - 10 * math.log10(noise_energy)
        return snrs_db.clip(_MIN_SNR_DB)
