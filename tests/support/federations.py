"""Tiny in-process federations, which can be killed and resumed."""

from contextlib import ExitStack, contextmanager
from copy import copy
from unittest.mock import patch

import numpy as np
import pytest

from fedspim.client.user import User
from fedspim.config.algorithm_defaults import DEFAULTS_BY_ALGORITHM
from fedspim.config.groups import PLUGIN_SETTINGS
from fedspim.config.resolution import UnresolvedConfig, check_settings
from fedspim.core import plugins
from fedspim.federation.algorithms import ALGORITHMS
from fedspim.radio.cell import CHANNEL_MODELS
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.server.checkpoint import Checkpoints
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import run_rounds
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from fedspim.tasks.factory import create_task

# The default model has 10 weights for each of its 32 units.
TINY = {
    "users": 2,
    "tx_antennas": 16,
    "rx_antennas": 2,
    "rounds": 4,
    "channels_per_user": 20,
    "batch_size": 8,
    "trials": 4,
    "round_trials": 2,
    "upload_search": False,
}
PROBING = {"model": "probing", "probes": 4, "pilot_length": 16, "hidden_units": 8}


def create_tiny_settings(**overrides):
    return check_settings(TINY | overrides)


def create_users(settings, client_datasets=None):
    return {user: User(settings, user, client_datasets and client_datasets[user]) for user in range(settings.users)}


def create_single_path_channels(directions, gains_db=0):
    """Return single-path channels [n, 2, 16], whose best beam collects their full gain."""
    rows = np.exp(1j * np.pi * np.outer(directions, np.arange(16))) * 10 ** (np.reshape(gains_db, (-1, 1)) / 20)
    return np.stack([rows, rows], axis=1) / 32**0.5


@contextmanager
def restore_plugin_registries():
    """Unregister the algorithms, channel models and settings that the block registers."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(DEFAULTS_BY_ALGORITHM))
        stack.enter_context(patch.object(plugins, "_loaded_plugins", []))
        for registry in (ALGORITHMS, CHANNEL_MODELS, PLUGIN_SETTINGS):
            stack.enter_context(patch.dict(vars(registry), {key: copy(value) for key, value in vars(registry).items()}))
        yield


class KilledError(Exception):
    pass


class CrashingTransport(InProcessTransport):
    """Kills the server in `last_round`, after the clients have replied."""

    def __init__(self, users, last_round):
        super().__init__(users)
        self.last_round = last_round

    def exchange(self, round_number, downloads):
        replies = super().exchange(round_number, downloads)
        if round_number == self.last_round:
            raise KilledError
        return replies


def run_server(writer, transport, client_datasets=None, socket_bytes=lambda: None):
    """Run as a server does, from any checkpoint in the writer's directory."""
    with writer:
        station = BaseStation(writer.settings)
        station.meter.count_socket_bytes = socket_bytes
        checkpoints = Checkpoints(station, writer)
        checkpoints.restore()
        trainer = FederatedTrainer(station, transport, checkpoints)
        return run_rounds(trainer, create_task(writer.settings, client_datasets), writer, checkpoints=checkpoints)


def run_until_killed(round_number, settings, run_directory, client_datasets=None, data=None):
    """Return the clients, which survive the server."""
    users = create_users(settings, client_datasets)
    with pytest.raises(KilledError):
        run_server(
            create_run(settings, run_directory, data=data), CrashingTransport(users, round_number), client_datasets
        )
    return users


def resume_run(run_directory, users=None, client_datasets=None, **overrides):
    writer = reopen_run(UnresolvedConfig(overrides), run_directory)
    return run_server(
        writer, InProcessTransport(users or create_users(writer.settings, client_datasets)), client_datasets
    )
