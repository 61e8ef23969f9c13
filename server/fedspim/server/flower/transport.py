"""The base station's `Transport` on Flower, for both the gRPC stream and a SuperLink."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from flwr.common import EvaluateIns, FitIns, Parameters, Scalar
from flwr.server.client_proxy import ClientProxy

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.data.splits import compute_cell_median_db
from fedspim.federation.messages import TENSOR_TYPE, DatasetInfo, Reply, Validation
from fedspim.server.flower.client_registry import DISCONNECT_TIMEOUT_SECONDS, ClientRegistry
from fedspim.server.flower.waiting import ClientWaiter

_MAX_CONNECTIONS = 1000  # The limit of Flower's gRPC server.


class FlowerTransport:
    """Calls the clients of `registry` concurrently. `Transport` documents the methods."""

    def __init__(self, settings: Settings, registry: ClientRegistry, waiter: ClientWaiter) -> None:
        self._settings = settings
        self._registry = registry
        self._waiter = waiter
        self._executor = ThreadPoolExecutor(_MAX_CONNECTIONS)
        self._overdue_calls: dict[Future[Any], int] = {}  # The values are user indices.

    def get_datasets(self) -> Mapping[int, DatasetInfo]:
        return self._registry.datasets

    def wait_for_start(self, absent: Collection[int]) -> None:
        admitted = self._registry.get_admitted_users()
        if len(admitted) < self._settings.quorum_users:
            raise FedspimError(
                f"the credentials admit {len(admitted)} of the run's {self._settings.users} users, and the quorum is "
                f"{self._settings.quorum_users}: lower --users, or issue more credentials"
            )
        self._waiter.wait_for_start(lambda: len(self._get_ready_users()), len(admitted - set(absent)))
        self._registry.start_training()

    def wait_for_quorum(self, answered: Collection[int]) -> Collection[int]:
        self._waiter.wait_for_quorum(lambda: len(self._get_ready_users().union(answered)))
        return self._registry.get_ready_clients().keys()

    def exchange(self, round_number: int, downloads: Mapping[int, bytes]) -> dict[int, Reply]:
        def request_update(user: int, proxy: ClientProxy) -> Reply:
            config = self._get_cell_config() | {"round": round_number}
            request = FitIns(Parameters([downloads[user]], TENSOR_TYPE), config)
            result = proxy.fit(request, self._settings.round_timeout, None)
            return Reply.from_wire(b"".join(result.parameters.tensors), result.num_examples, result.metrics)

        return self._call_clients(downloads, request_update)

    def collect_late_replies(self) -> list[tuple[int, Reply]]:
        finished = [(self._overdue_calls.pop(call), call) for call in list(self._overdue_calls) if call.done()]
        return [(user, call.result()) for user, call in finished if call.exception() is None]

    def wait_for_reconnection(self, users: Collection[int]) -> Collection[int]:
        expected = self._registry.get_admitted_users() & set(users)
        self._waiter.wait_for_reconnection(lambda: len(self._get_ready_users() & expected), len(expected))
        return self._registry.get_ready_clients().keys()

    def broadcast_model(self, model: bytes, users: Collection[int]) -> dict[int, Validation]:
        def request_validation(_user: int, proxy: ClientProxy) -> Validation | None:
            request = EvaluateIns(Parameters([model], TENSOR_TYPE), self._get_cell_config())
            result = proxy.evaluate(request, self._settings.round_timeout, None)
            return Validation.from_wire(result.num_examples, result.loss, result.metrics)

        validations = self._call_clients(users, request_validation)
        return {user: validation for user, validation in validations.items() if validation}

    def release_clients(self) -> None:
        self._registry.finish_training()
        proxies = self._registry.get_ready_clients().values()
        calls = [self._executor.submit(self._registry.release_client, proxy) for proxy in proxies]
        wait(calls, DISCONNECT_TIMEOUT_SECONDS)

    def _get_ready_users(self) -> set[int]:
        return set(self._registry.get_ready_clients())

    def _get_cell_config(self) -> dict[str, Scalar]:
        median_db = compute_cell_median_db(dataset.median_db for dataset in self._registry.datasets.values())
        return {} if median_db is None else {"median_db": median_db}

    def _call_clients[T](self, users: Collection[int], send: Callable[[int, ClientProxy], T]) -> dict[int, T]:
        """Return the replies that arrive by one common deadline, and drop the other clients.

        Unlike the timeout of each call, the deadline also covers a stalled download.
        """
        proxies = {user: proxy for user, proxy in self._registry.get_ready_clients().items() if user in users}
        calls = {
            user: self._executor.submit(self._registry.call_client, proxy, partial(send, user, proxy))
            for user, proxy in proxies.items()
        }
        finished = wait(calls.values(), self._settings.round_timeout).done
        replies = {user: call.result() for user, call in calls.items() if call in finished and call.exception() is None}
        for user in calls.keys() - replies.keys():
            self._registry.drop_client(proxies[user], "did not answer")
            self._overdue_calls[calls[user]] = user
        return replies
