"""Start a base station: for remote users, with its users as local processes, or on their pooled data."""

import logging
from pathlib import Path
from typing import Any

from fedspim.cli.credentials import create_ephemeral_credentials
from fedspim.cli.local_users import start_user_processes
from fedspim.cli.observer import RunObserver
from fedspim.config.groups import CellSettings
from fedspim.config.resolution import UnresolvedConfig, extract_group
from fedspim.core.descriptors import reserve_descriptors
from fedspim.federation.address import Address
from fedspim.runs.writer import RunWriter
from fedspim.server.admission import StoredServerCredentials
from fedspim.server.centralized import CentralizedTrainer
from fedspim.server.flower.stream import StreamServer, resolve_listen_address, serve
from fedspim.server.rounds import run_rounds
from fedspim.tasks.base import Task
from fedspim.workflows.run_setup import open_run, record_startup_failure, start_run

logger = logging.getLogger(__name__)

_DESCRIPTORS_PER_REMOTE_USER = 1  # Its socket.
_DESCRIPTORS_PER_LOCAL_USER = 3  # Its socket, and the two pipes that multiprocessing keeps for a child.


def run_server(
    request: UnresolvedConfig,
    out: Path | None,
    resume: bool,
    listen: Address,
    credentials: StoredServerCredentials | None,
    insecure: bool,
) -> None:
    """Train with users that connect to `listen`."""
    address = resolve_listen_address(listen, insecure or credentials is not None)
    writer, task = _prepare_run(request, out, resume, request.data is not None, _DESCRIPTORS_PER_REMOTE_USER)
    observer = RunObserver(writer, task)
    if _finish_if_trained(writer, observer):
        return
    security = "TLS" if credentials else "no TLS"
    logger.info(
        f"Base station on {address} ({security}) for {task.settings.users} users. Writing to {writer.directory}"
    )
    with record_startup_failure(writer):
        serve(StreamServer(writer, task, observer, credentials), address)


def run_locally(request: UnresolvedConfig, out: Path | None, resume: bool) -> None:
    """Train with a process for each user on this machine."""
    address = resolve_listen_address(Address("127.0.0.1", 0), False)
    writer, task = _prepare_run(request, out, resume, True, _DESCRIPTORS_PER_LOCAL_USER)
    observer = RunObserver(writer, task)
    if _finish_if_trained(writer, observer):
        return
    user_count = task.settings.users
    logger.info(f"Base station on {address}, with {user_count} user processes. Writing to {writer.directory}")
    # Any local account can connect to the port, or bind it first. So both sides authenticate.
    server_credentials, user_credentials = create_ephemeral_credentials(address.host, user_count)
    with (
        record_startup_failure(writer),
        start_user_processes(user_credentials, address, task.client_datasets) as check_clients,
    ):
        serve(StreamServer(writer, task, observer, server_credentials, check_clients, local_users=True), address)


def run_centralized(request: UnresolvedConfig, out: Path | None) -> None:
    """Train on the pooled data of all users."""
    writer, task = start_run(request, out, "centralized")
    logger.info(f"Training on the pooled data of {task.settings.users} users. Writing to {writer.directory}")
    run_rounds(CentralizedTrainer(task), task, writer, RunObserver(writer, task))


def _prepare_run(
    request: UnresolvedConfig, out: Path | None, resume: bool, reads_data: bool, descriptors_per_user: int
) -> tuple[RunWriter, Task[Any]]:
    """Open the run, and reserve file descriptors for its users."""
    if "users" in request.values:  # Fail before the run directory is created.
        reserve_descriptors(extract_group(CellSettings, request.values).users, descriptors_per_user)
    writer, task = open_run(request, out, resume, reads_data)
    if not writer.has_summary:
        with record_startup_failure(writer):  # A resumed run or a data directory sets the user count itself.
            reserve_descriptors(writer.settings.users, descriptors_per_user)
    return writer, task


def _finish_if_trained(writer: RunWriter, observer: RunObserver) -> bool:
    if writer.has_summary:
        logger.info(f"The run in {writer.directory} has finished training.")
        observer.finish_run()
    return writer.has_summary
