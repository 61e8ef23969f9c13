"""A federated round and the final broadcast, over any transport."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fedspim.federation.algorithms import Update
from fedspim.federation.messages import Reply, Validation
from fedspim.server.checkpoint import Checkpoints
from fedspim.server.divergence import create_quorum_error
from fedspim.server.selection import ClientSelector
from fedspim.server.station import BaseStation
from fedspim.server.trainer import RoundResult, compute_weighted_mean
from fedspim.server.transport import Transport
from fedspim.storage.records import pool_accuracies

_MAX_ATTEMPTS = 3


@dataclass
class _RoundProgress:
    """What the attempts of one round have collected, by user."""

    expected_users: set[int] = field(default_factory=set)  # Selected, or disconnected during a selection.
    replies: dict[int, Reply] = field(default_factory=dict)
    updates: dict[int, Update] = field(default_factory=dict)  # The valid replies.
    rejected: dict[int, str] = field(default_factory=dict)  # The reasons, even if a later reply was valid.

    def summarize(self) -> RoundResult:
        users = sorted(self.updates)
        loss = compute_weighted_mean([(self.updates[user].samples, self.replies[user].loss) for user in users])
        rates = [user_rates for user in users if (user_rates := self.replies[user].rates)]
        accuracy = pool_accuracies(self.replies[user].accuracy for user in users)
        return RoundResult(len(users), loss, rates, self.expected_users - self.replies.keys(), self.rejected, accuracy)


class FederatedTrainer:
    """Train the model of `station` with the clients that `transport` reaches."""

    def __init__(self, station: BaseStation, transport: Transport, checkpoints: Checkpoints | None = None) -> None:
        self.network = station.network
        self.meter = station.meter
        self._station = station
        self._transport = transport
        self._checkpoints = checkpoints
        self._selector = ClientSelector(station.settings, station.clients)
        self._all_users = set(range(station.settings.users))
        self._absent_users = checkpoints.absent_users if checkpoints else set()
        self._validations = checkpoints.validations if checkpoints else None

    def start(self) -> None:
        """Wait for the clients, unless a resumed run has already completed its final broadcast."""
        if self._validations is None:
            self._transport.wait_for_start(self._absent_users)
            self._update_datasets()

    def train_round(self, round_number: int) -> RoundResult:
        """Select, send, validate and aggregate. Below the quorum, retain the valid updates and retry the others."""
        progress = _RoundProgress()
        for _ in range(_MAX_ATTEMPTS):
            users, quorum = self._select_users(round_number, progress)
            replies = self._collect_replies(round_number, users)
            progress.replies |= replies
            progress.updates, progress.rejected = self._station.validate_replies(round_number, replies)
            self._save_traffic()
            if len(progress.updates) >= quorum:
                break
        else:
            failures = {user: reason for user, reason in progress.rejected.items() if user not in progress.updates}
            raise create_quorum_error(self._station.settings, round_number, _MAX_ATTEMPTS, progress.replies, failures)
        self._station.aggregate_updates(round_number, progress.updates)
        result = progress.summarize()
        self._absent_users = set(result.missing)
        return result

    def finish(self) -> Mapping[int, Validation]:
        """Broadcast the trained model, release the clients, and return their validation results."""
        if self._validations is None:
            self._validations = self._broadcast_model()
            self._save_traffic()
        self._transport.release_clients()
        return self._validations

    def _select_users(self, round_number: int, progress: _RoundProgress) -> tuple[list[int], int]:
        """Wait for enough connected users. Return the selected ones that have no valid update yet, and the quorum."""
        connected = set(self._transport.wait_for_quorum(progress.updates))
        self._update_datasets()
        quorum = self._selector.compute_quorum(round_number)
        # Exclude rejected users if the others still reach the quorum.
        available = (connected - progress.rejected.keys()) | progress.updates.keys()
        if len(available) < quorum:
            available |= connected
        users = [user for user in self._selector.select_users(round_number, available) if user not in progress.updates]
        progress.expected_users |= (self._all_users - connected) | set(users)
        return users, quorum

    def _collect_replies(self, round_number: int, users: Sequence[int]) -> dict[int, Reply]:
        """Send the downloads and meter the replies. A user that has lost its compressor's state gets a second one."""
        replies = self._send_downloads(round_number, users)
        restarted = [
            user for user, reply in replies.items() if self._station.compressor.is_resync_request(reply.payload)
        ]
        if restarted:
            replies = {user: reply for user, reply in replies.items() if user not in restarted}
            replies |= self._send_downloads(round_number, restarted)
        for user, reply in [*sorted(replies.items()), *self._transport.collect_late_replies()]:
            self._station.count_reply(round_number, user, reply)
        return replies

    def _send_downloads(self, round_number: int, users: Collection[int]) -> dict[int, Reply]:
        downloads = {user: self._station.create_download(round_number, user) for user in users}
        self._save_traffic()
        return self._transport.exchange(round_number, downloads)

    def _broadcast_model(self) -> dict[int, Validation]:
        """A user that was present in the last round and is now disconnected gets a short time to reconnect."""
        validations: dict[int, Validation] = {}
        expected_users = self._all_users - self._absent_users
        for _ in range(_MAX_ATTEMPTS):
            users = set(self._transport.wait_for_reconnection(expected_users - validations.keys())) - validations.keys()
            if not users:
                break
            payload = self._station.broadcast(sorted(users))
            self._save_traffic()
            validations |= self._transport.broadcast_model(payload, users)
            expected_users = users
        return dict(sorted(validations.items()))

    def _update_datasets(self) -> None:
        self._station.clients.datasets |= self._transport.get_datasets()

    def _save_traffic(self) -> None:
        self._update_datasets()
        if self._checkpoints:
            self._checkpoints.save_meter(self._validations)
