"""One client's channels, prepared for training and validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedspim.beamforming.pairs import compute_pair_gains
from fedspim.beamforming.rules import design_single_beam
from fedspim.config.groups import Settings
from fedspim.data.acquisition import is_measured_by_pilots
from fedspim.data.channel_set import ChannelSet
from fedspim.evaluation.held_out import ValidationEvaluator
from fedspim.federation.messages import MAX_LINK_GAINS, DatasetInfo
from fedspim.tasks.beams.dataset import ChannelDataset


class ChannelWorkload:
    def __init__(
        self,
        settings: Settings,
        channels: ChannelSet,
        create_dataset: Callable[[ChannelSet], ChannelDataset],
        create_validator: Callable[[ChannelSet], ValidationEvaluator | None],
    ) -> None:
        self._settings = settings
        self._create_dataset = create_dataset
        self._create_validator = create_validator
        self._file_channels = channels if channels.digest else None  # Simulated ones are not needed again.
        self.dataset_info = describe_channels(channels, settings)
        self.training_data = create_dataset(channels)
        self.validator = create_validator(channels)

    def set_median_gain(self, median_db: float) -> bool:
        """Give the gain `median_db` the SNR `snr_db`. A client with its own file knew only that file's median."""
        channels = self._file_channels
        if channels is None or channels.median_db is None or channels.median_db == median_db:
            return False
        self._file_channels = replace(channels, median_db=median_db)
        if is_measured_by_pilots(self._settings):  # The SNR of the estimates, and so the labels, follow the gain.
            self.training_data = self._create_dataset(self._file_channels)
        else:
            self.training_data.apply_gain(channels.median_db - median_db)
        self.validator = self._create_validator(self._file_channels)
        return True


def describe_channels(channels: ChannelSet, settings: Settings) -> DatasetInfo:
    """Return what a client reports of its `channels` on joining."""
    median_db = None if channels.median_db is None else channels.file_median_db
    first_positions = replace(channels.take(slice(MAX_LINK_GAINS)), median_db=median_db)
    matrices = first_positions.get_estimates()[:MAX_LINK_GAINS]
    link_gains = compute_pair_gains(matrices, design_single_beam(matrices)).mean(axis=(1, 2))
    link_gains_db = np.rint(10 * np.log10(link_gains.clip(1e-15, 1e15)))
    return DatasetInfo(
        **channels.sizes,
        channels=channels.count,
        training_channels=channels.select_training(settings).count,
        median_db=median_db,
        link_gains_db=tuple(link_gains_db.astype(int).tolist()),
        from_file=bool(channels.digest),
        digest=channels.digest,
        has_truth=channels.truth is not None,
        noisy=channels.noisy,
        outage_fraction=channels.outage_fraction,
    )
