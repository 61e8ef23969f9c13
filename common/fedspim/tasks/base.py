"""The seam between federation and a learning problem. Clients and the base station know a task only by these types."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol

from fedspim.config.groups import Settings
from fedspim.config.source import DataSource
from fedspim.data.rsrp_loading import ClientTableFile
from fedspim.data.splits import ClientDataFile
from fedspim.federation.codec import Codec
from fedspim.federation.messages import DatasetInfo, Rates
from fedspim.federation.privacy import SettingsRejection
from fedspim.learning.learner import TrainingData
from fedspim.storage.records import Accuracy, Baselines, Summary


class Validator(Protocol):
    """Scores a model on one client's held-out data. Each method returns None if there is nothing of its kind."""

    def compute_round_rates(self, network: Any, /) -> Rates | None:
        """Score on a small sample, which keeps a round short."""
        return None

    def compute_final_rates(self, network: Any, /) -> Rates | None:
        """Score on all held-out data, beside the baselines."""
        return None

    def compute_accuracy(self, network: Any, /, *, is_final: bool) -> Accuracy | None:
        """Return 3GPP's measures on all held-out data if `is_final`, and otherwise on a small sample."""
        return None


class Workload(Protocol):
    """One client's data, prepared for training and validation."""

    dataset_info: DatasetInfo

    @property
    def training_data(self) -> TrainingData: ...

    @property
    def validator(self) -> Validator | None: ...

    def set_median_gain(self, median_db: float) -> bool:
        """Calibrate the data to the median gain over all clients. Return whether that changed it."""


class Uplink(Protocol):
    """Where a central upload is encoded and counted."""

    codec: Codec

    def record_payload(self, link: Any, user: int, payload: bytes, symbols: int | None = None, /) -> bytes: ...


class Task[Data](ABC):
    """A learning problem: its clients' data, its metrics, its baselines and its central upload.

    `Data` is one client's dataset. `client_datasets` holds each client's if they are files on this machine. If it is
    None, the clients simulate their data or keep their files to themselves.
    """

    clients_run_model: ClassVar[bool] = True  # If not, centralized training needs no final broadcast.
    validates_simulated_data: ClassVar[bool] = False  # Whether clients score on held-out data without files too.
    primary_metric: ClassVar[str] = "quality"  # The field of the summary by which runs are ranked.
    default_sweep: ClassVar[str] = "techniques"  # What `fedspim sweep` compares without --vary, or "algorithms".

    def __init__(self, settings: Settings, client_datasets: Sequence[Data] | None = None) -> None:
        self.settings = settings
        self.client_datasets = client_datasets

    # Data

    @classmethod
    @abstractmethod
    def load_datasets(cls, source: DataSource, values: Mapping[str, Any]) -> tuple[Settings, Sequence[Data]]:
        """Read and split `source`. Return the settings `values`, completed with its sizes, and each client's data."""

    @abstractmethod
    def load_client_file(self, file: ClientDataFile | ClientTableFile) -> Data:
        """Return the data of a client that has its own `file`."""

    @abstractmethod
    def check_min_batch_size(self, data: Data, min_batch_size: int) -> SettingsRejection | None:
        """Return a rejection unless every gradient is a mean over at least `min_batch_size` samples of `data`."""

    @abstractmethod
    def can_be_scored(self) -> bool:
        """Return whether the run would have its primary metric."""

    @abstractmethod
    def create_workload(self, client_index: int, data: Data | None) -> Workload:
        """Prepare a client's `data`, or simulate it if that is None."""

    # Centralized training

    @cached_property
    def dataset_infos(self) -> dict[int, DatasetInfo]:
        """What each client would report on joining."""
        return dict(enumerate(self.describe_datasets()))

    @abstractmethod
    def describe_datasets(self) -> list[DatasetInfo]: ...

    @abstractmethod
    def create_validators(self) -> list[Validator]:
        """Return each client's validator, or none if clients do not score this task's models."""

    def require_pool_fits(self) -> None:  # noqa: B027
        """Raise if all clients' data would not fit in one process."""

    @abstractmethod
    def upload_training_data(self, uplink: Uplink, sample_count: int | None) -> TrainingData:
        """Pool `sample_count` training samples through `uplink`, or with None all of them and the held-out ones."""

    @abstractmethod
    def count_upload_symbols(self, dataset: DatasetInfo) -> int:
        """Return the symbols of one client's raw upload."""

    @abstractmethod
    def count_centralized_symbols(self, datasets: Sequence[DatasetInfo] | None) -> dict[str, int]:
        """Return `raw_upload_symbols` and `centralized_symbols` for `datasets`, or for the simulated ones if None."""

    def get_upload_sizes(self) -> list[int]:
        """Return the rising sample counts that the search for the smallest upload tries, if the task has one."""
        return []

    def get_upload_schedules(self, sample_count: int) -> list[Settings]:
        """Return the settings to try for training centrally on `sample_count` samples."""
        return [self.settings]

    # Metrics and baselines

    def score_round(self, network: Any) -> dict[str, float | None]:
        """Return the base station's scores for a row of the log, on the same small sample each time."""
        return {}

    def score_plugin_schemes(self) -> dict[str, float]:
        """Return the quality of each plugin's scheme that applies to this task, by name."""
        return {}

    @abstractmethod
    def summarize(self, network: Any, datasets: Mapping[int, DatasetInfo]) -> dict[str, Any]:
        """Return the task's fields of the summary, for a model that was trained on `datasets`."""

    def describe_shortfall(self, summary: Summary) -> str | None:
        """Return a warning if the run is far below the best scheme that needs no training."""
        return None

    @abstractmethod
    def measure_baselines(self, network: Any, upload_network: Any = None) -> tuple[Baselines, dict[str, Any]]:
        """Return what a report shows beside `network`, and the metrics of any `upload_network` on the same trials."""
