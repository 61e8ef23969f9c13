"""The messages between the base station and a user. docs/two-machines.md says what each one reveals."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, ValidationError

from fedspim.config.groups import Settings
from fedspim.core.limits import MAX_CHANNELS, MAX_ENTRIES, MAX_RX_ANTENNAS, MAX_SUBCARRIERS, MAX_TX_ANTENNAS
from fedspim.data.digests import matches_digest
from fedspim.storage.records import Accuracy

TENSOR_TYPE = "fedspim"
MAX_MESSAGE_BYTES = 2**28  # What a client accepts. Settings that would need more are refused.
ANY_DATASET = "*"  # In place of a digest, from a client that can read the data of whichever user it becomes.
MAX_LINK_GAINS = 64
_MAX_RATE = 100  # Bit/s/Hz, far above that of any link
_MAX_HEARTBEAT_SECONDS = 10.0

# Sent as text, since Flower's properties take no lists.
_GainList = Annotated[
    tuple[Annotated[int, Field(ge=-150, le=150)], ...],
    Field(max_length=MAX_LINK_GAINS),
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
    PlainSerializer(lambda gains: " ".join(map(str, gains))),
]


class HandshakeRequest(BaseModel):
    """A client's first message. It is told nothing about the run before this has been checked."""

    instance: str = ""  # Distinguishes this process, reconnecting, from another one with the same credential.
    secrets: list[str] = Field(default=[], repr=False)  # Of each credential that it may use.
    preferred_user: int | None = None
    data_digest: str | None = None  # None if it will simulate its data, or `ANY_DATASET`.
    plugins: dict[str, str] = {}


class Assignment(BaseModel):
    """The user's index and the run's settings, sent whenever it joins."""

    user: int = Field(ge=0)
    settings: Settings


class DatasetInfo(BaseModel):
    """A user's answer to its assignment: the size of its data, and a digest that identifies it."""

    channels: int = Field(ge=1, le=MAX_ENTRIES)
    training_channels: int | None = Field(default=None, ge=1, le=MAX_ENTRIES)  # Not stored before format 4.
    rx_antennas: int = Field(ge=1, le=MAX_RX_ANTENNAS)
    tx_antennas: int = Field(ge=2, le=MAX_TX_ANTENNAS)
    subcarriers: int = Field(default=1, ge=1, le=MAX_SUBCARRIERS)
    median_db: float | None = Field(default=None, allow_inf_nan=False)  # Of its gains, if it keeps its path loss.
    link_gains_db: _GainList = ()  # On its best beam at successive positions, relative to its median.
    from_file: bool
    digest: str | None = Field(default=None, max_length=64)  # Not stored by format 1.
    has_truth: bool = False
    noisy: bool = False
    outage_fraction: float = Field(default=0.0, ge=0, lt=1)

    @property
    def entries(self) -> int:
        """K N_R N_T, the entries of one sample."""
        return self.subcarriers * self.rx_antennas * self.tx_antennas

    def get_training_count(self, settings: Settings) -> int:
        """Return the number of samples that the user trains on."""
        return self.training_channels or settings.count_training_positions(self.channels)

    def has_digest(self, digest: str | None) -> bool:
        """Return whether `digest` identifies this dataset."""
        return self.digest is not None and matches_digest(self.digest, digest)

    def accepts_digest(self, digest: str | None) -> bool:
        """Return whether a client with data of this `digest` may take the index of the user that reported this."""
        is_same_data = self.digest is None or digest == ANY_DATASET or self.has_digest(digest)
        return self.from_file == (digest is not None) and is_same_data


class Rates(NamedTuple):
    """Mean bit/s/Hz of a user alone on its held-out data. The baselines are measured at the end only."""

    learned: float
    model_based: float
    baseline: float | None = None  # The best scheme that needs no training
    equal_cost: float | None = None  # A scheme that needs no training, with the model's own pilot overhead


class Reply(NamedTuple):
    """A user's answer in a round. Its payload is what the algorithm sends: by default, a gradient."""

    round: int | None
    payload: bytes
    samples: int
    loss: float | None
    rates: Rates | None = None  # Of the sub-network as it was sent, from a user that scores on its own data.
    accuracy: Accuracy | None = None

    def encode_metrics(self) -> dict[str, float | str]:
        return _encode_metrics({"round": self.round, "loss": self.loss}, self.rates, self.accuracy)

    @staticmethod
    def from_wire(payload: bytes, samples: int, metrics: Mapping[str, object]) -> Reply:
        """Replace any metric of the wrong type by None, which validation then rejects."""
        round_number = metrics.get("round")
        round_number = round_number if isinstance(round_number, int) else None
        return Reply(
            round_number,
            payload,
            samples,
            _get_finite(metrics, "loss"),
            _decode_rates(metrics),
            _decode_accuracy(metrics),
        )


class Validation(NamedTuple):
    """A user's answer to the final broadcast: the trained model's scores on its held-out data."""

    samples: int
    loss: float
    untrained_loss: float
    rates: Rates | None = None
    accuracy: Accuracy | None = None

    def encode_metrics(self) -> dict[str, float | str]:
        return _encode_metrics({"untrained_loss": self.untrained_loss}, self.rates, self.accuracy)

    @staticmethod
    def from_wire(samples: int, loss: float, metrics: Mapping[str, object]) -> Validation | None:
        """Return None for values that no user could have measured."""
        untrained_loss = _get_finite(metrics, "untrained_loss")
        if untrained_loss is None or not (0 <= samples <= MAX_CHANNELS and math.isfinite(loss)):
            return None
        return Validation(samples, loss, untrained_loss, _decode_rates(metrics), _decode_accuracy(metrics))


def get_heartbeat_seconds(settings: Settings) -> float:
    """Return the longest time for which the base station sends an idle user nothing."""
    return min(_MAX_HEARTBEAT_SECONDS, settings.round_timeout / 2)


def _encode_metrics(
    metrics: dict[str, float | None], rates: Rates | None, accuracy: Accuracy | None
) -> dict[str, float | str]:
    values = {**metrics, **(rates._asdict() if rates else {}), "accuracy": accuracy and accuracy.model_dump_json()}
    return {name: value for name, value in values.items() if value is not None}


def _decode_accuracy(metrics: Mapping[str, object]) -> Accuracy | None:
    try:
        return Accuracy.model_validate_json(str(metrics.get("accuracy")))
    except ValidationError:
        return None


def _get_finite(metrics: Mapping[str, object], name: str) -> float | None:
    value = metrics.get(name)
    return value if isinstance(value, float) and math.isfinite(value) else None


def _decode_rates(metrics: Mapping[str, object]) -> Rates | None:
    """Return None unless the model's and the reference's are rates that a link could have."""
    rates = (_get_finite(metrics, name) for name in Rates._fields)
    learned, model_based, *baselines = (rate if rate is not None and 0 <= rate < _MAX_RATE else None for rate in rates)
    return Rates(learned, model_based, *baselines) if learned is not None and model_based else None
