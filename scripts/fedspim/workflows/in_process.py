"""Federated runs with all users in this process: for baselines, sweeps and the Python API."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.learning.model import Layers
from fedspim.learning.network import Network
from fedspim.runs.writer import create_run
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import run_rounds, train_unrecorded
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from fedspim.storage.records import Round, Summary
from fedspim.tasks.factory import create_task
from fedspim.tasks.plugin_checks import get_required_plugins


class RecordedRun(NamedTuple):
    network: Network
    summary: Summary
    rounds: list[Round]


def create_federated_trainer(
    settings: Settings,
    client_datasets: Sequence[Any] | None = None,
    layers: Layers | None = None,
    users: Collection[int] = (),
) -> FederatedTrainer:
    """Return a trainer for all users, or only for `users`."""
    station = BaseStation(settings, layers)
    clients = {
        user: User(settings, user, client_datasets[user] if client_datasets else None, layers)
        for user in users or range(settings.users)
    }
    return FederatedTrainer(station, InProcessTransport(clients))


def train_in_process(settings: Settings, users: Collection[int] = ()) -> Network:
    """Return the model that all users train, or that `users` train without the others. Nothing is scored or stored."""
    if users:
        settings = settings.model_copy(update={"quorum": 1 / settings.users})
    return train_unrecorded(create_federated_trainer(settings, users=users), settings.rounds)


def record_in_process(
    settings: Settings,
    run_directory: Path,
    client_datasets: Sequence[Any] | None = None,
    layers: Layers | None = None,
    data: DataSource | None = None,
) -> RecordedRun:
    """Train, and store the log, the model and the summary that a networked run would, but no report."""
    plugins = get_required_plugins(settings)  # It refuses unsuitable settings before the users label their data.
    trainer = create_federated_trainer(settings, client_datasets, layers)
    with create_run(settings, run_directory, data=data, plugins=plugins) as writer, suppress_logging():
        summary = run_rounds(trainer, create_task(settings, client_datasets), writer)
        writer.finalize_run()
    return RecordedRun(trainer.network, summary, writer.rounds)
