"""The minimum number of distinct samples in a client's update, and the reply that rejects settings below it."""

from typing import Literal

from pydantic import BaseModel, Field

from fedspim.config.groups import DatasetSettings, Settings
from fedspim.data.channel_set import ChannelSet


class SettingsRejection(BaseModel):
    """A client's reply to an assignment, instead of `DatasetInfo`. It has no free text and no dataset size."""

    rejected_setting: Literal["batch_size", "validation_fraction"]
    min_batch_size: int = Field(ge=1)

    def format_reason(self, settings: Settings) -> str:
        """Return a message that names the rejected setting and its value in `settings`."""
        return (
            f"{self.rejected_setting} = {getattr(settings, self.rejected_setting)} gives updates from fewer distinct "
            f"samples than the client's --min-batch-size of {self.min_batch_size}"
        )


def check_min_batch_size(settings: Settings, channels: ChannelSet, min_batch_size: int) -> SettingsRejection | None:
    """Return a rejection unless every gradient is a mean over at least `min_batch_size` positions of `channels`.

    A batch takes one channel from each training position before it repeats any, so it covers
    min(batch_size, training positions) of them. Noisy copies, snapshots and subcarriers of a position share its
    directions, and do not count. Neither do `local_steps`: the server chooses the weights and the learning rate, so it
    can make one step dominate an update.

    A smaller dataset must use all the channels that it trains on at the default `validation_fraction`.
    """
    available = channels.select_training(DatasetSettings())
    if settings.batch_size < min(min_batch_size, available.count):
        return SettingsRejection(rejected_setting="batch_size", min_batch_size=min_batch_size)
    if len(channels.select_training(settings)) < min(min_batch_size, len(available)):
        return SettingsRejection(rejected_setting="validation_fraction", min_batch_size=min_batch_size)
    return None
