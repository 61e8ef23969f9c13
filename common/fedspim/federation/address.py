"""Network addresses, and the defaults of a client's options."""

import ipaddress
import socket
from contextlib import suppress
from typing import NamedTuple

from fedspim.core.errors import FedspimError

DEFAULT_ADDRESS = "127.0.0.1:8080"
DEFAULT_WAIT_SECONDS = 300
DEFAULT_MIN_BATCH_SIZE = 8  # The smallest batch_size of any preset.


class Address(NamedTuple):
    """A host name or IP address, without brackets, and a TCP port."""

    host: str
    port: int

    @staticmethod
    def parse(text: str) -> Address:
        """Parse HOST:PORT. An IPv6 host may be in brackets."""
        host, _, port = text.strip().rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise FedspimError(f"{text!r} is not an address: write HOST:PORT, such as {DEFAULT_ADDRESS}")
        host = host.strip("[]")
        # gRPC compares an IP address with a certificate's as text, so it must have its shortest form.
        with suppress(ValueError):
            host = str(ipaddress.ip_address(host))
        return Address(host, int(port))

    def resolve(self) -> list[Address]:
        """Return the host's numeric addresses, IPv4 first. Raises `OSError` or `UnicodeError` for an unknown name."""
        entries = sorted(socket.getaddrinfo(*self, type=socket.SOCK_STREAM), key=lambda entry: entry[0])
        return [Address(str(socket_address[0]), self.port) for *_, socket_address in entries]

    def is_loopback(self) -> bool:
        """Return whether this numeric address is a loopback address."""
        return ipaddress.ip_address(self.host).is_loopback

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
