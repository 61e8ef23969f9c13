"""Run a run's users as processes on this machine."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from fedspim.client.connection import run_client
from fedspim.client.flower_client import ClientConfig
from fedspim.core.console import configure_logging
from fedspim.core.errors import FedspimError
from fedspim.core.process import start_child_process
from fedspim.federation.address import Address
from fedspim.storage.credentials import UserCredential

logger = logging.getLogger(__name__)


@contextmanager
def start_user_processes(
    credentials: Sequence[UserCredential], server: Address, client_datasets: Sequence[Any] | None
) -> Iterator[Callable[[int], None]]:
    """Start a process for each credential. Yield a function that raises if fewer than a number of them are alive."""
    with ExitStack() as stack:
        processes = []
        for credential in credentials:
            data = client_datasets[credential.user] if client_datasets else None
            processes.append(stack.enter_context(start_child_process(partial(_run_user, server, credential, data))))

        def check_clients(required_count: int) -> None:
            exit_codes = [process.exitcode for process in processes if process.exitcode is not None]
            if len(processes) - len(exit_codes) < required_count:
                raise FedspimError(f"a user's process ended with status {exit_codes[0]}: carry on with --resume")

        yield check_clients


def _run_user(server: Address, credential: UserCredential, data: Any) -> None:
    configure_logging(logging.ERROR)
    # The base station has read the same data, so a minimum batch size would protect nothing.
    identity = ClientConfig(data_digest=data.digest if data else None, load_dataset=lambda *_: data, min_batch_size=1)
    try:
        run_client(server, [credential], float("inf"), identity)  # No timeout, since it ends with its parent.
    except FedspimError as error:
        logger.error(f"User {credential.user}: {error}.")
        sys.exit(1)
