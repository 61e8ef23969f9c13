"""Count the symbols, bytes and airtime of every payload. All logged overhead comes from here."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from fedspim.config.groups import Settings
from fedspim.federation.codec import Codec
from fedspim.server.links import ClientCatalog
from fedspim.storage.records import Traffic

Link = Literal["downlink", "uplink", "broadcast"]


class MeterState(BaseModel):
    """The totals of a `TrafficMeter`, as meter.json stores them."""

    sent: list[tuple[Link, int, int, int]] = []  # Link, user, symbols and bytes.
    airtime_seconds: float | None = None
    control_bytes: int | None = None


class TrafficMeter:
    """Add up the cost of payloads by link and user. A compressor gives their symbols, and `clients` their airtime."""

    def __init__(self, settings: Settings) -> None:
        self._user_count = settings.users
        self.codec = Codec(settings.payload_bits)
        self.clients = ClientCatalog(settings)
        self._symbols: Counter[tuple[Link, int]] = Counter()
        self._bytes: Counter[tuple[Link, int]] = Counter()
        self._airtime_seconds = 0.0
        # Returns the bytes that have crossed this process's sockets, or None if they cannot be counted.
        self.count_socket_bytes: Callable[[], int | None] = lambda: None
        self._control_bytes = 0  # In this process.
        self._restored_control_bytes: int | None = 0
        self._restored_payload_bytes = 0

    def record_payload(
        self, link: Link, user: int, payload: bytes, symbols: int | None = None, round_number: int | None = None
    ) -> bytes:
        """Add `payload` to the totals, and return it. Without `symbols`, it must have been encoded by `codec`."""
        self._symbols[link, user] += self.codec.count_symbols(len(payload)) if symbols is None else symbols
        self._bytes[link, user] += len(payload)
        self._airtime_seconds += self.clients.links.compute_airtime(user, len(payload), round_number)
        return payload

    def broadcast(self, users: Iterable[int], weights: NDArray[np.float32]) -> bytes:
        """Return the payload of the trained `weights`, and count it once for each of `users`."""
        payload = self.codec.encode(weights)
        for user in users:
            self.record_payload("broadcast", user, payload)
        return payload

    def count_payload_bytes(self) -> int:
        """Return the bytes of all payloads."""
        return self._bytes.total()

    def count_symbols(self, link: Link | None = None, user: int | None = None) -> int:
        """Return the symbols on one `link` or on all, for one `user` or for all."""
        return sum(
            count
            for (entry_link, entry_user), count in self._symbols.items()
            if link in (None, entry_link) and user in (None, entry_user)
        )

    def get_airtime_seconds(self) -> float | None:
        """Return the total airtime, or None if a payload was sent on a link of unknown rate."""
        return None if math.isnan(self._airtime_seconds) else self._airtime_seconds

    def count_control_bytes(self) -> int | None:
        """Return the socket bytes that are not payload, or None if they were not counted throughout the run."""
        socket_bytes = self.count_socket_bytes()
        if socket_bytes is None or self._restored_control_bytes is None:
            return None
        # A download is counted just before it is sent, so the difference can fall briefly.
        payload_bytes = self.count_payload_bytes() - self._restored_payload_bytes
        self._control_bytes = max(self._control_bytes, socket_bytes - payload_bytes)
        return self._restored_control_bytes + self._control_bytes

    def get_traffic(self) -> Traffic:
        """Return the totals for summary.json."""
        return Traffic(
            downlink_symbols=self.count_symbols("downlink"),
            uplink_symbols=self.count_symbols("uplink"),
            broadcast_symbols=self.count_symbols("broadcast"),
            total_symbols=self.count_symbols(),
            total_bytes=self.count_payload_bytes(),
            control_bytes=self.count_control_bytes(),
            airtime_seconds=self.get_airtime_seconds(),
            symbols_by_user=[self.count_symbols(user=user) for user in range(self._user_count)],
        )

    def get_state(self) -> MeterState:
        """Return the totals for a checkpoint."""
        return MeterState(
            sent=[(*key, symbols, self._bytes[key]) for key, symbols in self._symbols.items()],
            airtime_seconds=self.get_airtime_seconds(),
            control_bytes=self.count_control_bytes(),
        )

    def load_state(self, state: MeterState) -> None:
        """Continue from the totals of an earlier process."""
        for link, user, symbols, byte_count in state.sent:
            self._symbols[link, user] += symbols
            self._bytes[link, user] += byte_count
        self._airtime_seconds = math.nan if state.airtime_seconds is None else state.airtime_seconds
        self._restored_control_bytes = state.control_bytes
        self._restored_payload_bytes = self.count_payload_bytes()
