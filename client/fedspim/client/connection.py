"""A client's connection to the base station over Flower's gRPC stream, with reconnection."""

import logging
import os
import signal
import socket
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

import grpc
from flwr.client import start_client
from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, GetPropertiesIns, GetPropertiesRes

from fedspim.client.flower_client import ClientConfig, UserClient
from fedspim.core.errors import FedspimError, describe_error
from fedspim.federation.address import Address
from fedspim.federation.messages import MAX_MESSAGE_BYTES, get_heartbeat_seconds
from fedspim.storage.credentials import UserCredential

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 5.0
_HANDSHAKE_TIMEOUT_SECONDS = 20.0
_RETRY_SECONDS = 0.2
_RETRY_AFTER_REFUSAL_SECONDS = 1.0
_CONNECTION_CLOSED = "the connection was closed or reset, by the base station or by a proxy or firewall"
_HOST_MISMATCH_CODES = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.


class ServerTimeout(BaseException):
    """No message arrived in time. It is not an `Exception`, so it propagates through Flower, which then disconnects."""


class _WatchdogClient(UserClient):
    """Runs a SIGALRM timer while it is idle. Every message, including a heartbeat, restarts the timer.

    Flower's client sets no keepalive, so it would wait indefinitely for a server whose packets stop arriving.
    """

    def get_properties(self, ins: GetPropertiesIns) -> GetPropertiesRes:
        with self._stop_timer():
            return super().get_properties(ins)

    def fit(self, ins: FitIns) -> FitRes:
        with self._stop_timer():
            return super().fit(ins)

    def evaluate(self, ins: EvaluateIns) -> EvaluateRes:
        with self._stop_timer():
            return super().evaluate(ins)

    @contextmanager
    def _stop_timer(self) -> Iterator[None]:
        signal.setitimer(signal.ITIMER_REAL, 0)
        yield
        timeout_seconds = _HANDSHAKE_TIMEOUT_SECONDS
        if self.assignment:
            timeout_seconds = self.assignment.settings.round_timeout + 2 * get_heartbeat_seconds(
                self.assignment.settings
            )
        signal.setitimer(signal.ITIMER_REAL, timeout_seconds)


def run_client(
    server: Address,
    credentials: Sequence[UserCredential],
    wait_seconds: float,
    config: ClientConfig,
    insecure: bool = False,
) -> None:
    """Train until the run ends, reconnecting as needed. Must be called from the main thread.

    Raises `FedspimError` after `wait_seconds` without a user index. Without `credentials` there is no TLS, so `server`
    must be on loopback unless `insecure` is set.
    """
    addresses = [server] if credentials or insecure else _resolve_loopback(server)
    # gRPC would otherwise send all traffic, including loopback, through any web proxy in the environment.
    os.environ["no_grpc_proxy"] = ",".join(address.host for address in addresses)  # noqa: SIM112  gRPC's spelling.
    client = _WatchdogClient(config._replace(secrets=[credential.secret for credential in credentials]))
    ca_certificate = credentials[0].ca_certificate if credentials else None
    deadline = time.monotonic() + wait_seconds
    logged_error = None
    while True:
        previous_join_count = client.join_count
        retry_seconds = _RETRY_SECONDS
        for address in addresses:
            if (connection_error := _check_connection(address, ca_certificate)) is None:
                connection_error = _run_connection(address, ca_certificate, client)
                retry_seconds = _RETRY_AFTER_REFUSAL_SECONDS
                break
        if client.rejection_reason:
            raise FedspimError(f"refusing the base station's settings: {client.rejection_reason}")
        if client.is_released:
            if client.has_model:
                return
            raise FedspimError("the run ended while this client was disconnected, so it did not get the trained model")
        if client.join_count > previous_join_count:
            deadline = time.monotonic() + wait_seconds
            logged_error = None
            retry_seconds = _RETRY_SECONDS
        if time.monotonic() >= deadline:
            if client.has_model:
                return
            raise FedspimError(f"gave up on the base station at {server} after {wait_seconds:g} s: {connection_error}")
        if connection_error != logged_error:
            logger.info(f"Waiting up to {wait_seconds:g} s for the base station at {server}: {connection_error}.")
            logged_error = connection_error
        time.sleep(retry_seconds)


def _resolve_loopback(server: Address) -> list[Address]:
    """Return the numeric addresses of `server`, which must all be loopback addresses.

    The client connects to these, so a later DNS answer cannot redirect unencrypted traffic.
    """
    advice = "add --credential, or --insecure if you trust that network"
    try:
        addresses = server.resolve()
    except (OSError, UnicodeError) as error:
        raise FedspimError(
            f"cannot resolve {server.host} ({describe_error(error)}), and unencrypted traffic must stay on loopback: "
            f"check the name, then {advice}"
        ) from None
    if not all(address.is_loopback() for address in addresses):
        raise FedspimError(
            f"{server} is beyond loopback, where traffic would be unencrypted and the base station unauthenticated: "
            f"{advice}"
        )
    return addresses


def _check_connection(server: Address, ca_certificate: str | None) -> str | None:
    """Return the reason why a TCP or TLS connection fails, or None if it succeeds. gRPC's errors omit the reason."""
    try:
        context = ssl.create_default_context(cadata=ca_certificate) if ca_certificate is not None else None
    except ssl.SSLError:
        raise FedspimError("the CA certificate in the credential is damaged") from None
    try:
        _connect_and_close(server, context)
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _HOST_MISMATCH_CODES:
            return f"its certificate is not for {server.host}, so use a name that was given to --host"
        return f"wrong CA, or a wrong clock: its certificate fails against this credential ({error.verify_message})"
    except ssl.SSLEOFError, ssl.SSLZeroReturnError, ssl.SSLSyscallError, ConnectionResetError:
        return _CONNECTION_CLOSED
    except ssl.SSLError:
        return "it does not answer in TLS, so it may have been started without --credentials"
    except (OSError, UnicodeError) as error:
        return f"cannot reach it ({describe_error(error)})"
    return None


def _is_tls_server(server: Address) -> bool:
    """The context trusts no CA, so a verification error shows that `server` has presented a certificate."""
    try:
        _connect_and_close(server, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except OSError as error:
        return isinstance(error, ssl.SSLCertVerificationError)
    return True


def _connect_and_close(server: Address, context: ssl.SSLContext | None) -> None:
    with socket.create_connection(server, timeout=_CONNECT_TIMEOUT_SECONDS) as connection:
        if context:
            context.set_alpn_protocols(["h2"])
            context.wrap_socket(connection, server_hostname=server.host).close()


def _run_connection(server: Address, ca_certificate: str | None, client: UserClient) -> str:
    """Handle the messages of one connection, and return the reason why it ended."""
    previous_join_count = client.join_count
    client.refusal = None
    signal.signal(signal.SIGALRM, _raise_server_timeout)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, _HANDSHAKE_TIMEOUT_SECONDS)
            start_client(
                server_address=str(server),
                client=client,
                root_certificates=None if ca_certificate is None else ca_certificate.encode(),
                insecure=ca_certificate is None,
                grpc_max_message_length=MAX_MESSAGE_BYTES,
            )
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except ServerTimeout:
        return "it sent no message before the timeout"
    except grpc.RpcError, StopIteration:
        if reason := _check_refusal(server, client):
            return reason
        if client.join_count > previous_join_count:
            return "the connection was lost"
        if ca_certificate is None and _is_tls_server(server):
            return "it uses TLS, so this client needs a --credential"
        return _CONNECTION_CLOSED
    return _check_refusal(server, client) or "it disconnected this client before the end of the run"


def _raise_server_timeout(_signal_number: int, _frame: FrameType | None) -> None:
    raise ServerTimeout


def _check_refusal(server: Address, client: UserClient) -> str | None:
    """Return the reason of a retryable refusal, or None if there was no refusal. Raise on a permanent one."""
    reason, is_retryable = client.refusal or (None, True)
    if not is_retryable:
        raise FedspimError(f"the base station at {server} refused this client: {reason}")
    return reason
