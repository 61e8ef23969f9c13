"""The base station's side of Flower's gRPC stream."""

import ipaddress
import socket

from flwr.server import History, ServerConfig, start_server

from fedspim.core.errors import FedspimError, describe_error, raise_on_stop_signals
from fedspim.federation.address import Address
from fedspim.server.flower.server import FlowerServer
from fedspim.server.flower.sockets import SocketByteCounter

_MESSAGE_OVERHEAD_BYTES = 2**15  # Fits a handshake with every user's secret, and the fields around a payload.


def resolve_listen_address(address: Address, allow_non_loopback: bool) -> Address:
    """Return the numeric address to listen on, after checking that it is allowed and free. Port 0 picks a free port."""
    try:
        entries = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        # IPv4 first, so that `localhost` is reachable as 127.0.0.1.
        family, *_, socket_address = min(entries, key=lambda entry: entry[0])
        if not allow_non_loopback and not ipaddress.ip_address(socket_address[0]).is_loopback:
            raise FedspimError(
                f"{address} is beyond loopback, where traffic would be unencrypted and anyone could join: "
                "add --credentials, or --insecure if you trust that network"
            )
        with socket.socket(family) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(socket_address)
            return Address(*listener.getsockname()[:2])
    except (OSError, UnicodeError) as error:
        raise FedspimError(f"cannot listen on {address}: {describe_error(error)}") from None


def serve(server: StreamServer, address: Address) -> None:
    """Run all rounds, then disconnect the clients, even after a failure. Must be called from the main thread."""
    certificates = None
    if server.credentials:
        tls = server.credentials.tls
        certificates = (tls.ca_certificate.encode(), tls.certificate.encode(), tls.private_key.encode())
    server.meter.count_socket_bytes = SocketByteCounter(address.port)
    try:
        start_server(
            server_address=str(address),
            server=server,
            config=ServerConfig(server.settings.rounds, server.settings.round_timeout),
            grpc_max_message_length=server.max_payload_bytes + _MESSAGE_OVERHEAD_BYTES,
            certificates=certificates,
        )
    except (SystemExit, RuntimeError) as error:
        raise FedspimError(f"Flower stopped before the first round: {error}") from None
    if server.failure is not None:
        raise server.failure


class StreamServer(FlowerServer):
    """Stores any exception of `fit` in `failure`, to be raised after Flower has shut down.

    Flower's `start_server` exits with status 0 on a signal, and closes its port only if `fit` returns.
    """

    failure: BaseException | None = None

    def fit(self, num_rounds: int, timeout: float | None) -> tuple[History, float]:
        try:
            raise_on_stop_signals()
            return super().fit(num_rounds, timeout)
        except BaseException as failure:
            self.failure = failure
            return History(), 0.0
