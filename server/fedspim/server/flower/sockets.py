"""Read the kernel's byte counters of the base station's TCP connections. gRPC itself counts only messages."""

import os
import socket
import stat
import struct
from contextlib import suppress
from pathlib import Path

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_BYTE_COUNTERS = struct.Struct("120xQQ")  # tcpi_bytes_acked and tcpi_bytes_received in Linux's tcp_info.


class SocketByteCounter:
    """Counts the traffic on local port `port`. A closed connection keeps its last reading, so call it often."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._bytes_by_inode: dict[int, int] = {}

    def __call__(self) -> int | None:
        """Return the TCP payload in bytes so far, in both directions and with gRPC and TLS framing. None off Linux."""
        if not _DESCRIPTOR_DIRECTORY.is_dir():
            return None
        for descriptor in map(int, os.listdir(_DESCRIPTOR_DIRECTORY)):  # noqa: PTH208  Paths would dominate the time.
            with suppress(OSError, struct.error):  # The descriptor has been closed, or is not a TCP socket.
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    self._read_counters(descriptor)
        return sum(self._bytes_by_inode.values())

    def _read_counters(self, descriptor: int) -> None:
        with socket.socket(fileno=os.dup(descriptor)) as duplicate:
            tcp_info = duplicate.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTE_COUNTERS.size)
            if duplicate.getsockname()[1] == self._port:
                self._bytes_by_inode[os.fstat(duplicate.fileno()).st_ino] = sum(_BYTE_COUNTERS.unpack(tcp_info))
