"""Choose the task that a run's settings describe."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedspim.config.groups import Settings, TrainingSettings
from fedspim.config.resolution import extract_group
from fedspim.config.source import DataSource
from fedspim.learning.model import MODELS
from fedspim.tasks.base import Task
from fedspim.tasks.channel_estimate.task import ChannelEstimateTask
from fedspim.tasks.models import require_fitting_task
from fedspim.tasks.probing.task import ProbingTask
from fedspim.tasks.rsrp.task import PredictionTask, TrackingTask
from fedspim.tasks.rsrp.tracking import TrackingNetwork


def get_task_class(settings: TrainingSettings) -> type[Task[Any]]:
    """Return the class of the task that `settings` describe."""
    if not settings.measured_beams:
        return ProbingTask if settings.probes else ChannelEstimateTask
    require_fitting_task(settings)
    return TrackingTask if issubclass(MODELS[settings.model], TrackingNetwork) else PredictionTask


def create_task(settings: Settings, client_datasets: Sequence[Any] | None = None) -> Task[Any]:
    """Return the run's task. `client_datasets` are the clients' files, if they are on this machine."""
    return get_task_class(settings)(settings, client_datasets)


def load_task_data(source: DataSource, values: Mapping[str, Any]) -> tuple[Settings, Sequence[Any]]:
    """Read and split `source` for the task of the settings `values`. Return them completed, and each client's data."""
    return get_task_class(extract_group(TrainingSettings, values)).load_datasets(source, values)
