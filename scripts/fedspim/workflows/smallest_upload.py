"""Find the cheapest centralized training that matches a run, which is the baseline that flatters federation least."""

from typing import Any, NamedTuple

from fedspim.federation.messages import DatasetInfo
from fedspim.learning.network import Network
from fedspim.server.centralized import CentralizedTrainer
from fedspim.server.rounds import train_unrecorded
from fedspim.storage.records import UPLOAD_TOLERANCE
from fedspim.tasks.base import Task
from fedspim.tasks.factory import create_task


class Upload(NamedTuple):
    sample_count: int
    trainer: CentralizedTrainer
    matches_run: bool


def search_uploads(task: Task[Any], network: Network) -> Upload:
    """Grow the upload until its model matches `network` on the round trials, which leaves the test trials unseen."""

    settings = task.settings.model_copy(update={"round_trials": task.settings.upload_search_trials})
    scoring_task = create_task(settings, task.client_datasets)

    def score_model(model: Network) -> float:
        return scoring_task.score_round(model)["spectral_efficiency"] or 0

    target = (1 - UPLOAD_TOLERANCE) * score_model(network)
    for sample_count in task.get_upload_sizes():
        trainers = [
            train_on_upload(create_task(schedule, task.client_datasets), sample_count, None, task.dataset_infos)
            for schedule in task.get_upload_schedules(sample_count)
        ]
        scores = [score_model(trainer.network) for trainer in trainers]
        if max(scores) >= target:
            break
    return Upload(sample_count, trainers[scores.index(max(scores))], max(scores) >= target)


def train_on_upload(
    task: Task[Any],
    sample_count: int,
    initial_model: Network | None = None,
    dataset_infos: dict[int, DatasetInfo] | None = None,
) -> CentralizedTrainer:
    """Train centrally on `sample_count` uploaded samples. The trainer's meter includes any final broadcast."""
    trainer = CentralizedTrainer(task, sample_count, initial_model, dataset_infos)
    train_unrecorded(trainer, task.settings.rounds)
    trainer.finish()
    return trainer
