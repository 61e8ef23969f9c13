"""The interface between the base station and its clients. `flower/transport.py` implements it over a network."""

from collections.abc import Collection, Mapping
from typing import Protocol

from fedspim.federation.messages import DatasetInfo, Reply, Validation


class Transport(Protocol):
    """Carries the messages of a run. Clients are identified by their user indices."""

    def get_datasets(self) -> Mapping[int, DatasetInfo]:
        """Return the dataset description of each user that has ever joined the training."""

    def wait_for_start(self, absent: Collection[int]) -> None:
        """Wait for all users except those known to be `absent`."""

    def wait_for_quorum(self, answered: Collection[int]) -> Collection[int]:
        """Return the connected users, once they form a quorum together with those that have `answered`."""

    def exchange(self, round_number: int, downloads: Mapping[int, bytes]) -> dict[int, Reply]:
        """Send each user its download, and return the replies that arrive within `round_timeout`."""

    def collect_late_replies(self) -> list[tuple[int, Reply]]:
        """Return each (user, reply) that arrived after its deadline, once. They are metered but not aggregated."""

    def wait_for_reconnection(self, users: Collection[int]) -> Collection[int]:
        """Return the connected users, after a bounded wait for any of `users` to reconnect."""

    def broadcast_model(self, model: bytes, users: Collection[int]) -> dict[int, Validation]:
        """Send the trained `model` to `users`, and return the validations that arrive within `round_timeout`."""

    def release_clients(self) -> None:
        """Notify the users that the run needs no more replies."""


class Participant(Protocol):
    """The part of a client that the in-process transport calls."""

    dataset_info: DatasetInfo

    def compute_reply(self, round_number: int, download: bytes) -> Reply: ...

    def validate(self, model: bytes) -> Validation: ...


class InProcessTransport:
    """A transport to clients in this process. They never disconnect, and the result equals a networked run's."""

    def __init__(self, users: Mapping[int, Participant]) -> None:
        self._users = users

    def get_datasets(self) -> Mapping[int, DatasetInfo]:
        return {index: user.dataset_info for index, user in self._users.items()}

    def wait_for_start(self, absent: Collection[int]) -> None: ...

    def wait_for_quorum(self, answered: Collection[int]) -> Collection[int]:
        return self._users.keys()

    def exchange(self, round_number: int, downloads: Mapping[int, bytes]) -> dict[int, Reply]:
        return {user: self._users[user].compute_reply(round_number, download) for user, download in downloads.items()}

    def collect_late_replies(self) -> list[tuple[int, Reply]]:
        return []

    def wait_for_reconnection(self, users: Collection[int]) -> Collection[int]:
        return self._users.keys()

    def broadcast_model(self, model: bytes, users: Collection[int]) -> dict[int, Validation]:
        return {user: self._users[user].validate(model) for user in users}

    def release_clients(self) -> None: ...
