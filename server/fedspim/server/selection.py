"""Which clients train in a round, and which weights each of them trains."""

from collections.abc import Collection

from fedspim.config.groups import Settings
from fedspim.core.seeds import Stream, create_rng
from fedspim.federation.algorithms import Algorithm
from fedspim.learning.dropout import SubnetworkCache
from fedspim.learning.model import Model
from fedspim.radio.arrays import Indices
from fedspim.server.links import ClientCatalog


class ClientSelector:
    """Sample each round's users from the seed. With `fit_to_link = turns`, prefer those with strong links."""

    def __init__(self, settings: Settings, clients: ClientCatalog) -> None:
        self._settings = settings
        self._clients = clients

    def select_users(self, round_number: int, available: Collection[int]) -> list[int]:
        """Return this round's users in ascending order. Another user replaces one that is not `available`."""
        min_count = max(self._settings.min_turn_users, self.compute_quorum(round_number))
        return self._sample_users(round_number, available, min_count)

    def compute_quorum(self, round_number: int) -> int:
        """Return the number of updates that the round needs. It never exceeds the number selected without faults."""
        selected = self._sample_users(round_number, range(self._settings.users), self._settings.min_turn_users)
        return min(self._settings.quorum_users, len(selected))

    def _sample_users(self, round_number: int, available: Collection[int], min_count: int) -> list[int]:
        """If fewer than `min_count` links are strong, the fastest of the weak ones are added."""
        order = create_rng(self._settings.seed, Stream.PARTICIPANTS, round_number).permutation(self._settings.users)
        users = [user for user in order.tolist() if user in available]
        if self._settings.fit_to_link == "turns":
            links = self._clients.links
            strong_users = [user for user in users if links.is_strong(user, round_number)]
            weak_users = sorted(set(users) - set(strong_users), key=lambda user: -links.get_rate(user, round_number))
            users = strong_users + weak_users[: max(0, min_count - len(strong_users))]
        return sorted(users[: self._settings.users_per_round])


class MaskSelector:
    """The mask stage. The algorithm sets each user's width, and `fit_to_link = shares` narrows it on a slow link."""

    def __init__(self, network: Model, algorithm: Algorithm, clients: ClientCatalog) -> None:
        self._is_fitted_to_link = network.settings.fit_to_link == "shares"
        self._algorithm = algorithm
        self._clients = clients
        self._subnetworks = SubnetworkCache(network)
        self._subnetworks[algorithm.units(0)]  # Reject layers that cannot be masked before any client connects.

    def select_positions(self, round_number: int, user: int) -> Indices:
        """Return the indices [sub-network weights] in the full network's flat weights that `user` trains."""
        units = self._algorithm.units(user)
        if self._is_fitted_to_link:
            units = max(1, round(units * self._clients.links.compute_width_fraction(user, round_number)))
        subnetwork = self._subnetworks[units]
        return subnetwork.first_positions if self._algorithm.ordered else subnetwork.draw_positions(round_number, user)
