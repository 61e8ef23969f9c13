"""Channels with their MO labels, and the batches that a network trains on."""

import math
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedspim.beamforming.mo.design import design_uniform, get_optimizer
from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.core.seeds import Stream, create_rng
from fedspim.learning.augmentation import apply_phase_ramp
from fedspim.learning.model import seed_torch
from fedspim.learning.network import Network
from fedspim.radio.arrays import (
    BeamPairs,
    Complex,
    Indices,
    compute_gains_db,
    ensure_subcarrier_axis,
    map_beam_arrays,
    normalize_gain,
)
from fedspim.radio.path_loss import apply_gain_db

BLOCK_SIZE = 32  # Channels whose noise is drawn together. It seeds the random streams, so results depend on it.


class Samples(NamedTuple):
    estimates: Complex  # [n, (K,) N_R, N_T]
    channel_indices: Indices  # [n]: the channel, and so the label, of each sample


class ChannelDataset:
    """Each sample is a channel at the link's scale. A subclass may make each copy of a channel differ.

    The first `training_count` channels are for training. The rest are held out, with all their copies.
    """

    chunk_size = 640  # Matrices that are passed to the network together, which bounds the memory of any batch.

    def __init__(self, settings: Settings, channels: Complex, training_count: int, user: int = 0) -> None:
        """Label `channels` [n, (K,) N_R, N_T], which are at the link's scale. `user` seeds the random streams."""
        self.settings = settings
        self.training_count = training_count
        self.user = user
        self.gains_db = compute_gains_db(channels)
        normalized = normalize_gain(channels)
        self.labels: BeamPairs = design_uniform(normalized, settings, get_optimizer(settings.labeller))
        self.channels = normalized.astype(np.complex64)  # Only the labels need double precision.
        self._blocks_per_chunk = max(1, self.chunk_size // (BLOCK_SIZE * ensure_subcarrier_axis(channels).shape[1]))
        self._targets = torch.empty(0)

    def apply_gain(self, gain_db: float) -> None:
        """Scale all channels. Call `prepare` again afterwards."""
        self.gains_db = self.gains_db + gain_db

    def prepare(self, network: Network) -> None:
        """Compute the targets of `network`'s loss, once for all steps."""
        network.require_array(*self.channels.shape[-2:])
        targets = []
        for rows in iter_batches(len(self.channels), BLOCK_SIZE * self._blocks_per_chunk):
            channels = network.select_input(apply_gain_db(self.channels[rows], self.gains_db[rows]))
            targets.append(network.compute_targets(channels, map_beam_arrays(itemgetter(rows), self.labels)))
        self._targets = torch.cat(targets)

    def iter_training_losses(self, network: Network, step: int, batch_size: int) -> Iterator[tuple[int, Tensor]]:
        return self._iter_losses(network, self.iter_batch(step, batch_size), step)

    def iter_held_out_losses(self, network: Network) -> Iterator[tuple[int, Tensor]]:
        return self._iter_losses(network, self.iter_held_out(), step=0)

    def iter_batch(self, step: int, batch_size: int) -> Iterator[Samples]:
        """Yield the samples of `step`, from 1, in chunks. Steps take copy 0 of each channel, then copy 1, and so on."""
        channel_count = self.training_count
        copy_count = self.settings.copies_per_channel
        batch_size = min(batch_size, channel_count * copy_count)
        start = (step - 1) * batch_size
        stop = step * batch_size
        epochs = (
            self._iter_blocks(
                epoch % copy_count,
                max(start - epoch * channel_count, 0),
                min(stop - epoch * channel_count, channel_count),
            )
            for epoch in range(start // channel_count, (stop - 1) // channel_count + 1)
        )
        return self._join_blocks(chain.from_iterable(epochs))

    def iter_held_out(self) -> Iterator[Samples]:
        """Yield copy 0 of each held-out channel, in chunks."""
        return self._join_blocks(self._iter_blocks(0, self.training_count, len(self.channels)))

    def create_block(self, copy_index: int, block_start: int) -> Complex:
        """Return one copy of the `BLOCK_SIZE` channels from `block_start`, the same on every call."""
        rows = slice(block_start, block_start + BLOCK_SIZE)
        return apply_gain_db(self.channels[rows], self.gains_db[rows])

    def _iter_blocks(self, copy_index: int, start: int, stop: int) -> Iterator[Samples]:
        if start >= stop:
            return
        for block_start in range(start // BLOCK_SIZE * BLOCK_SIZE, stop, BLOCK_SIZE):
            low = max(block_start, start)
            high = min(block_start + BLOCK_SIZE, stop)
            block = self.create_block(copy_index, block_start)
            yield Samples(block[low - block_start : high - block_start], np.arange(low, high))

    def _join_blocks(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        for chunk in batched(blocks, self._blocks_per_chunk, strict=False):
            yield Samples(*map(np.concatenate, zip(*chunk, strict=True)))

    def _iter_losses(self, network: Network, chunks: Iterable[Samples], step: int) -> Iterator[tuple[int, Tensor]]:
        """Step 0 stands for the held-out samples, which are never augmented."""
        settings = network.settings
        noise_rng = create_rng(settings.seed, Stream.LOSS, self.user, step)
        is_augmented = step > 0 and settings.turned_copies
        ramp_rng = create_rng(settings.seed, Stream.PHASE_RAMPS, self.user, step) if is_augmented else None
        for estimates, channel_indices in chunks:
            inputs = network.select_input(estimates)
            targets = self._targets[channel_indices]
            if ramp_rng:
                labels = map_beam_arrays(itemgetter(channel_indices), self.labels)
                inputs, labels = apply_phase_ramp(inputs, labels, settings, ramp_rng)
                targets = network.compute_targets(inputs, labels)
            max_size = max(1, network.get_batch_limit(*inputs.shape[-2:]) // ensure_subcarrier_axis(inputs).shape[1])
            part_count = math.ceil(len(inputs) / max_size)
            for rows in iter_batches(len(inputs), math.ceil(len(inputs) / part_count)):  # Equal parts use least memory.
                with seed_torch(noise_rng):
                    loss = network.loss(inputs[rows], targets[rows])
                sample_count = rows.stop - rows.start
                yield sample_count, sample_count * loss
