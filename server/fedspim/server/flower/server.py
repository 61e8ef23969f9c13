"""A whole federated run, new or resumed, as the `Server` that Flower's runtimes start."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from flwr.server import History, Server

from fedspim.runs.writer import RunWriter
from fedspim.server.admission import ServerCredentials
from fedspim.server.checkpoint import Checkpoints
from fedspim.server.federated import FederatedTrainer
from fedspim.server.flower.client_registry import ClientRegistry
from fedspim.server.flower.transport import FlowerTransport
from fedspim.server.flower.waiting import ClientWaiter
from fedspim.server.rounds import Observer, run_rounds
from fedspim.server.station import BaseStation
from fedspim.tasks.base import Task

logger = logging.getLogger(__name__)


class _LocalTransport(FlowerTransport):
    def release_clients(self) -> None:
        """Disconnect local users at once, which frees their memory before the summary and the report."""
        super().release_clients()
        self._registry.disconnect_all()


class FlowerServer(Server):
    """Flower's own loop and strategies cannot resume or repeat a round, so `fit` runs ours."""

    def __init__(
        self,
        writer: RunWriter,
        task: Task[Any],
        observer: Observer | None,
        deployment: ServerCredentials | None = None,
        check_clients: Callable[[int], None] = lambda _: None,
        on_stream: bool = True,
        local_users: bool = False,
    ) -> None:
        """`check_clients` raises if fewer than a number of users can still join. `deployment` turns TLS on."""
        self.settings = writer.settings
        self.credentials = deployment
        station = BaseStation(self.settings)
        self.meter = station.meter
        self.max_payload_bytes = station.compressor.count_max_bytes(station.network.count_parameters())
        checkpoints = Checkpoints(station, writer)
        checkpoints.restore()
        if writer.rounds:
            logger.info(f"Resuming after round {writer.rounds[-1].round}.")
        self._clients = ClientRegistry(self.settings, deployment, on_stream, station.meter.clients.datasets)
        transport_class = _LocalTransport if local_users else FlowerTransport
        transport = transport_class(self.settings, self._clients, ClientWaiter(self.settings, check_clients))
        trainer = FederatedTrainer(station, transport, checkpoints)
        self._run_rounds = partial(run_rounds, trainer, task, writer, observer, checkpoints)
        super().__init__(client_manager=self._clients)

    def fit(self, num_rounds: int, timeout: float | None) -> tuple[History, float]:
        return History(), self._run_rounds().seconds

    def disconnect_all_clients(self, timeout: float | None) -> None:
        self._clients.disconnect_all()
