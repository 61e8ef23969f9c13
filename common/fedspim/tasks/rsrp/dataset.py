"""Batches of a table of RSRP: single sweeps for prediction, and windows of consecutive slots for tracking."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from typing import Any

import numpy as np
from torch import Tensor

from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.core.seeds import Stream, create_rng
from fedspim.data.rsrp_table import Rsrp, RsrpTable
from fedspim.tasks.rsrp.prediction import PredictionNetwork
from fedspim.tasks.rsrp.tracking import TrackingNetwork

WINDOW_SLOTS = 11  # Scored slots of a window. Longer ones did no better on the DeepSense scenarios.
_JUMP_FRACTION = 0.15  # Of the training windows, whose slots are rotated. Their jumps teach the tracker to recover.
_BLOCK_ENTRIES = 2**16


class RsrpDataset(ABC):
    """A batch has no sweep twice, and is drawn from the seed, the client and the step alone."""

    def __init__(self, settings: Settings, table: RsrpTable, user: int, step_count: int) -> None:
        """`step_count` is the number of optimizer steps in the whole run."""
        self.user = user
        self._settings = settings
        self._table = table
        self._step_count = step_count
        self._block_rows = _BLOCK_ENTRIES // settings.codebook_size

    def prepare(self, network: object) -> None: ...  # noqa: B027

    @abstractmethod
    def iter_training_losses(self, network: Any, step: int, batch_size: int) -> Iterator[tuple[int, Tensor]]: ...

    @abstractmethod
    def iter_held_out_losses(self, network: Any) -> Iterator[tuple[int, Tensor]]: ...

    def _create_rng(self, step: int) -> np.random.Generator:
        return create_rng(self._settings.seed, Stream.LOSS, self.user, step)


class SweepDataset(RsrpDataset):
    def prepare(self, network: object) -> None:
        self._sweeps_db = np.concatenate(self._table.training)

    def iter_training_losses(
        self, network: PredictionNetwork, step: int, batch_size: int
    ) -> Iterator[tuple[int, Tensor]]:
        rng = self._create_rng(step)
        rows = rng.choice(len(self._sweeps_db), min(batch_size, len(self._sweeps_db)), replace=False)
        return self._iter_losses(network, self._sweeps_db[rows], (step - 1) / self._step_count, rng)

    def iter_held_out_losses(self, network: PredictionNetwork) -> Iterator[tuple[int, Tensor]]:
        for sweeps_db in self._table.held_out:
            yield from self._iter_losses(network, sweeps_db, 1.0, self._create_rng(0))

    def _iter_losses(
        self, network: PredictionNetwork, sweeps_db: Rsrp, progress: float, rng: np.random.Generator
    ) -> Iterator[tuple[int, Tensor]]:
        for rows in iter_batches(len(sweeps_db), self._block_rows):
            yield rows.stop - rows.start, network.compute_loss(sweeps_db[rows], progress, rng)


class WindowDataset(RsrpDataset):
    def iter_training_losses(
        self, network: TrackingNetwork, step: int, batch_size: int
    ) -> Iterator[tuple[int, Tensor]]:
        rng = self._create_rng(step)
        windows = cut_windows(self._table.training, int(rng.integers(1, WINDOW_SLOTS + 1)))
        batch = []
        remaining = batch_size
        for index in rng.permutation(len(windows)):
            window = windows[index][: remaining + 1]
            if rng.random() < _JUMP_FRACTION:
                window = np.concatenate([window[:1], np.roll(window[1:], rng.integers(len(window)), axis=0)])
            batch.append(window)
            remaining -= len(batch[-1]) - 1
            if not remaining:
                break
        return self._iter_losses(network, batch)

    def iter_held_out_losses(self, network: TrackingNetwork) -> Iterator[tuple[int, Tensor]]:
        return self._iter_losses(network, cut_windows(self._table.held_out))

    def _iter_losses(self, network: TrackingNetwork, windows: Sequence[Rsrp]) -> Iterator[tuple[int, Tensor]]:
        for block in batched(windows, self._block_rows // WINDOW_SLOTS, strict=False):
            yield sum(map(len, block)) - len(block), network.compute_loss(block)


def cut_windows(sequences: Sequence[Rsrp], first_slots: int = WINDOW_SLOTS) -> list[Rsrp]:
    """Return windows that score each slot once: one of `first_slots` scored slots, and then those of `WINDOW_SLOTS`.

    A window starts with the previous window's last slot, as its full sweep.
    """
    return [
        sequence[start : end + 1]
        for sequence in sequences
        if len(sequence) > 1
        for start, end in pairwise([0, *range(first_slots, len(sequence) - 1, WINDOW_SLOTS), len(sequence) - 1])
    ]
