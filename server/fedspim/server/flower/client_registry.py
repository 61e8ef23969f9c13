"""The mapping from user indices to connections. Each connection has its own thread, so none delays another."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from flwr.common import GetPropertiesIns, ReconnectIns, Scalar
from flwr.server import SimpleClientManager
from flwr.server.client_proxy import ClientProxy

from fedspim.config.groups import Settings
from fedspim.core.versions import PROTOCOL_VERSION
from fedspim.federation.messages import Assignment, DatasetInfo, HandshakeRequest, get_heartbeat_seconds
from fedspim.federation.privacy import SettingsRejection
from fedspim.server.admission import (
    RefusalError,
    ServerCredentials,
    assign_client_index,
    authenticate_client,
    create_data_mismatch_error,
)
from fedspim.tasks.plugin_checks import find_plugin_mismatch, get_required_plugins

logger = logging.getLogger(__name__)

DISCONNECT_TIMEOUT_SECONDS = 2.0
_HANDSHAKE_TIMEOUT_SECONDS = 10.0
_RETRY_SECONDS = 5.0


@dataclass(eq=False)
class _ClientSession:
    user: int
    proxy: ClientProxy
    handshake: HandshakeRequest
    dataset_info: DatasetInfo | None = None  # Set once the client is ready for a round.
    last_reply_time: float = 0.0
    call_lock: threading.Lock = field(default_factory=threading.Lock)  # A stream carries one call at a time.
    closed: threading.Event = field(default_factory=threading.Event)


class ClientRegistry(SimpleClientManager):
    """Admits the clients that connect to Flower, and monitors them with heartbeats.

    `on_stream` is False under a SuperLink, which monitors its nodes itself and takes seconds for any message.
    `datasets` describes the data that each user index has trained on so far.
    """

    def __init__(
        self,
        settings: Settings,
        credentials: ServerCredentials | None,
        on_stream: bool,
        datasets: Mapping[int, DatasetInfo],
    ) -> None:
        super().__init__()
        self.datasets = dict(datasets)  # Replaced and never mutated, since the round loop reads it in another thread.
        self._settings = settings
        self._credentials = credentials
        self._on_stream = on_stream
        self._plugins = get_required_plugins(settings)
        self._lock = threading.RLock()
        self._sessions: dict[int, _ClientSession] = {}
        self._is_training = False
        self._should_release = False
        self._logged_messages: set[str] = set()
        self._closed = threading.Event()

    def register(self, client: ClientProxy) -> bool:
        is_new = super().register(client)
        if is_new:
            threading.Thread(target=self._serve_connection, args=(client,), daemon=True).start()
        return is_new

    def unregister(self, client: ClientProxy) -> None:
        super().unregister(client)
        self.drop_client(client, "disconnected")

    def get_admitted_users(self) -> set[int]:
        """Return the run's user indices, without those that have no valid credential."""
        users = set(range(self._settings.users))
        return users & set(self._credentials.get_users_by_digest().values()) if self._credentials else users

    def get_ready_clients(self) -> dict[int, ClientProxy]:
        """Drop revoked clients, and return those that are ready for a round in order of user index."""
        users_by_digest = self._credentials.get_users_by_digest() if self._credentials else {}
        with self._lock:
            for session in list(self._sessions.values()):
                if self._credentials and session.user not in authenticate_client(session.handshake, users_by_digest):
                    self.drop_client(session.proxy, "was revoked")
            return {user: session.proxy for user, session in sorted(self._sessions.items()) if session.dataset_info}

    def start_training(self) -> None:
        """From now on, reserve each user index for the data of its first client."""
        with self._lock:
            self._is_training = True
            self.datasets = self.datasets | {
                user: session.dataset_info for user, session in self._sessions.items() if session.dataset_info
            }

    def finish_training(self) -> None:
        """From now on, release a client that joins on the stream immediately."""
        self._should_release = self._on_stream

    def release_client(self, proxy: ClientProxy) -> None:
        """Notify a client that the run needs no more replies, if training has finished."""
        if self._should_release:
            self.call_client(proxy, lambda: _send_request(proxy, "release", DISCONNECT_TIMEOUT_SECONDS))

    def call_client[T](self, proxy: ClientProxy, send: Callable[[], T]) -> T:
        """Return `send()`, which runs with exclusive use of the connection."""
        if (session := self._find_session(proxy)) is None:
            raise ConnectionError("the client has disconnected")
        with session.call_lock:
            reply = send()
            session.last_reply_time = time.monotonic()
        return reply

    def drop_client(self, proxy: ClientProxy, reason: str) -> None:
        """Free the user index of `proxy`. Its client is disconnected, and may join again."""
        with self._lock:
            if (session := self._remove_session(proxy)) and not self._closed.is_set():
                logger.info(f"User {session.user} {reason}. Its index is free.")

    def disconnect_all(self) -> None:
        """Stop admitting clients, and disconnect the connected ones."""
        self._closed.set()
        for proxy in list(self.clients.values()):
            self._remove_session(proxy)
        deadline = time.monotonic() + DISCONNECT_TIMEOUT_SECONDS
        while self._on_stream and self.clients and time.monotonic() < deadline:
            time.sleep(0.01)

    def _find_session(self, proxy: ClientProxy) -> _ClientSession | None:
        with self._lock:
            return next((session for session in self._sessions.values() if session.proxy is proxy), None)

    def _remove_session(self, proxy: ClientProxy) -> _ClientSession | None:
        with self._lock:
            if session := self._find_session(proxy):
                del self._sessions[session.user]
                session.closed.set()
            return session

    def _serve_connection(self, proxy: ClientProxy) -> None:
        # Flower reports a closed or timed-out connection with exception types that it does not export.
        while proxy.cid in self.clients and not self._closed.is_set():
            with suppress(Exception):
                self._run_session(proxy)
            self.drop_client(proxy, "stopped answering")
            with suppress(Exception):
                proxy.reconnect(ReconnectIns(seconds=None), DISCONNECT_TIMEOUT_SECONDS, None)
            # That ends a stream. A SuperNode stays registered, and gets another handshake.
            self._closed.wait(_RETRY_SECONDS)

    def _run_session(self, proxy: ClientProxy) -> None:
        """Admit or refuse the client, then send heartbeats until its session closes."""
        timeout = self._settings.round_timeout
        reply = _send_request(proxy, "hello", _HANDSHAKE_TIMEOUT_SECONDS if self._on_stream else timeout)
        try:
            if reply.get("protocol") != PROTOCOL_VERSION:
                raise RefusalError(f"the base station uses protocol version {PROTOCOL_VERSION}, and the client another")
            session = self._create_session(proxy, HandshakeRequest.model_validate_json(str(reply["hello"])))
            self._send_assignment(session)
        except RefusalError as refusal:
            self._remove_session(proxy)
            self._log_once(f"Refused a client: {refusal}.")
            _send_request(proxy, "refusal", timeout, reason=str(refusal), worth_waiting=refusal.is_retryable)
            return

        heartbeat_interval = get_heartbeat_seconds(self._settings)
        while not session.closed.wait(heartbeat_interval / 2):
            idle_seconds = time.monotonic() - session.last_reply_time
            if self._on_stream and not session.call_lock.locked() and idle_seconds > heartbeat_interval:
                self.call_client(proxy, lambda: _send_request(proxy, "heartbeat", timeout))

    def _create_session(self, proxy: ClientProxy, handshake: HandshakeRequest) -> _ClientSession:
        with self._lock:
            if self._closed.is_set():
                raise ConnectionError("the run has ended")
            connected = {user: session.handshake for user, session in self._sessions.items()}
            user = assign_client_index(handshake, self._settings.users, connected, self.datasets, self._credentials)
            # After authentication, since the message reveals the run's plugins.
            if mismatch := find_plugin_mismatch(self._plugins, handshake.plugins):
                raise RefusalError(mismatch, is_retryable=False)
            if user in self._sessions:
                self.drop_client(self._sessions[user].proxy, "replaced its stale connection")
            self._sessions[user] = _ClientSession(user, proxy, handshake)
            return self._sessions[user]

    def _send_assignment(self, session: _ClientSession) -> None:
        """Send the user index and the settings. The session is ready once the client has described its dataset."""
        proxy = session.proxy
        timeout = self._settings.round_timeout
        assignment = Assignment(user=session.user, settings=self._settings).model_dump_json()
        reply = self.call_client(proxy, lambda: _send_request(proxy, "assignment", timeout, assignment=assignment))
        if "rejected_setting" in reply:
            reason = SettingsRejection.model_validate(reply).format_reason(self._settings)
            self._remove_session(proxy)
            self._log_once(f"The client of user {session.user} refused the settings: {reason}.")
            return
        dataset_info = DatasetInfo.model_validate(reply)
        with self._lock:
            if previous := self.datasets.get(session.user):
                if not previous.accepts_digest(dataset_info.digest) or previous.channels != dataset_info.channels:
                    raise create_data_mismatch_error(dataset_info.digest, [previous])
                logger.info(f"User {session.user} has reconnected.")
            session.dataset_info = dataset_info
            if self._is_training:
                self.datasets = self.datasets | {session.user: dataset_info}
        self.release_client(proxy)

    def _log_once(self, message: str) -> None:
        """Skip repeated messages, since a waiting client retries every second."""
        with self._lock:
            if message not in self._logged_messages:
                self._logged_messages.add(message)
                logger.info(message)


def _send_request(proxy: ClientProxy, step: str, timeout: float, **fields: Scalar) -> dict[str, Scalar]:
    request = GetPropertiesIns({"protocol": PROTOCOL_VERSION, "step": step, **fields})
    return proxy.get_properties(request, timeout, group_id=0).properties
