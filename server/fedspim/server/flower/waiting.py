"""Wait for clients to connect, and log the progress."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_LOG_INTERVAL_SECONDS = 2.0
_MAX_RECONNECTION_SECONDS = 60.0  # The longest that the final broadcast waits for a disconnected client.


class ClientWaiter:
    """Polls a count of clients. `check_clients(n)` must raise if it is known that n clients can never connect."""

    def __init__(self, settings: Settings, check_clients: Callable[[int], None]) -> None:
        self._settings = settings
        self._check_clients = check_clients

    def wait_for_start(self, count_clients: Callable[[], int], expected: int) -> None:
        """Wait for all `expected` clients, so that a seed is reproducible. After `join_timeout`, accept a quorum."""
        users = self._settings.users
        expected = max(expected, self._settings.quorum_users)
        message = f"Waiting for users: {{}} of {users} have joined."
        self._poll(count_clients, expected, message, self._settings.join_timeout, log_delay=_LOG_INTERVAL_SECONDS)
        client_count = count_clients()
        self._require_quorum(client_count)
        logger.info(f"{client_count} of {users} users have joined.")

    def wait_for_quorum(self, count_clients: Callable[[], int]) -> None:
        """Wait for `quorum_users` clients. Raise `FedspimError` after `join_timeout`."""
        quorum = self._settings.quorum_users
        timeout = self._settings.join_timeout
        message = f"Below quorum, with {{}} of the {quorum} users needed. Waiting up to {timeout:g} s."
        self._require_quorum(self._poll(count_clients, quorum, message, timeout))

    def wait_for_reconnection(self, count_clients: Callable[[], int], expected: int) -> None:
        """Wait for `expected` clients before the final broadcast. Training has finished, so a timeout is no error."""
        timeout = min(self._settings.join_timeout, _MAX_RECONNECTION_SECONDS)
        message = f"Waiting up to {timeout:g} s to send the trained model: {{}} of {expected} users are connected."
        with suppress(FedspimError):  # From `check_clients`, once any client process has exited.
            self._poll(count_clients, expected, message, timeout, required_processes=self._settings.users)

    def _poll(
        self,
        count_clients: Callable[[], int],
        expected: int,
        message: str,
        timeout: float,
        log_delay: float = 0.0,
        required_processes: int | None = None,
    ) -> int:
        """Return the count once it reaches `expected`, or after `timeout` seconds. Log its changes in `message`."""
        deadline = time.monotonic() + timeout
        next_log_time = time.monotonic() + log_delay
        logged_count = None
        while (client_count := count_clients()) < expected and (now := time.monotonic()) < deadline:
            self._check_clients(required_processes or expected)
            if client_count != logged_count and now >= next_log_time:
                logger.info(message.format(client_count))
                logged_count = client_count
                next_log_time = now + _LOG_INTERVAL_SECONDS
            time.sleep(_POLL_SECONDS)
        return client_count

    def _require_quorum(self, client_count: int) -> None:
        settings = self._settings
        if client_count < settings.quorum_users:
            raise FedspimError(
                f"only {client_count} of {settings.users} users after join_timeout = {settings.join_timeout:g} s, "
                f"and the quorum is {settings.quorum_users}: continue with --resume"
            )
