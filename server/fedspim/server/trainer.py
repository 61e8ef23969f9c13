"""What the round loop needs from a way of training, federated or centralized."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from fedspim.federation.messages import Rates, Validation
from fedspim.learning.model import Model
from fedspim.server.meter import TrafficMeter
from fedspim.storage.records import Accuracy


class RoundResult(NamedTuple):
    users: int = 0  # The number of updates that were aggregated
    loss: float | None = None
    rates: Sequence[Rates] = ()  # From the users that score on their own held-out data
    missing: Collection[int] = ()
    rejected: Mapping[int, str] = {}  # The reason, by user
    accuracy: Accuracy | None = None  # Over the users that score 3GPP's measures


class Trainer[ModelType: Model = Any](Protocol):
    meter: TrafficMeter

    @property
    def network(self) -> ModelType:
        """The model with the weights that the clients would receive now."""

    def start(self) -> None:
        """Get ready for the next round, which on resuming is not the first."""

    def train_round(self, round_number: int, /) -> RoundResult:
        """Train one round, counted from 1, and update `network`."""

    def finish(self) -> Mapping[int, Validation]:
        """Send any final broadcast, and return the trained model's scores on each user's held-out data."""


def compute_weighted_mean(values: Sequence[tuple[int, float | None]]) -> float | None:
    """Return the mean over pairs of a sample count and a mean over those samples, or None if there are no samples."""
    sample_count = sum(count for count, _ in values)
    return sum(count * (mean or 0) for count, mean in values) / sample_count if sample_count else None
