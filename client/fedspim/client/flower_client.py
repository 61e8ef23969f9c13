"""The Flower client: it handles the handshake, and passes each round's messages to a `User`."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

from flwr.client import Client
from flwr.common import (
    Code,
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    GetPropertiesIns,
    GetPropertiesRes,
    Parameters,
    Scalar,
    Status,
)

from fedspim.client.user import User
from fedspim.config.groups import Settings, WaitingSettings
from fedspim.config.resolution import check_settings
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_plugins
from fedspim.core.versions import PROTOCOL_VERSION
from fedspim.data.rsrp_loading import ClientTableFile
from fedspim.data.splits import ClientDataFile
from fedspim.federation.address import DEFAULT_MIN_BATCH_SIZE
from fedspim.federation.messages import TENSOR_TYPE, Assignment, HandshakeRequest
from fedspim.federation.privacy import SettingsRejection
from fedspim.tasks.factory import create_task
from fedspim.tasks.plugin_checks import get_available_plugins

logger = logging.getLogger(__name__)

_OK = Status(Code.OK, "")


class ClientConfig(NamedTuple):
    """A client's local configuration. The base station assigns its user index from `secrets` and `data_digest`."""

    secrets: Sequence[str] = ()
    data_digest: str | None = None
    # Maps the settings and a user index to that user's data, or to None if it is simulated.
    load_dataset: Callable[[Settings, int], Any] = lambda *_: None
    min_batch_size: int = DEFAULT_MIN_BATCH_SIZE  # Not applied to simulated channels, which the server can regenerate.

    def with_file(self, file: ClientDataFile | ClientTableFile | None) -> ClientConfig:
        """Return a copy that trains on `file`, if there is one."""
        if file is None:
            return self
        return self._replace(
            data_digest=file.digest, load_dataset=lambda settings, _: create_task(settings).load_client_file(file)
        )


def prepare_client(source: DataSource | None, plugins: Iterable[str | Path], min_batch_size: int) -> ClientConfig:
    """Read the client's data file, load its plugins, and return its configuration.

    Installed plugins that are not in `plugins` are not loaded, so a base station cannot trigger their code.
    """
    file = (ClientTableFile.open(source) or ClientDataFile(source)) if source else None
    load_plugins(plugins)
    return ClientConfig(min_batch_size=min_batch_size).with_file(file)


class _SettingsRejectedError(FedspimError):
    def __init__(self, rejection: SettingsRejection, settings: Settings) -> None:
        super().__init__(rejection.format_reason(settings))
        self.rejection = rejection


class UserClient(Client):
    """`get_properties` carries the handshake and heartbeats, `fit` a round, and `evaluate` the final broadcast."""

    def __init__(self, config: ClientConfig) -> None:
        self._config = config
        self._instance_id = token_hex(16)
        self._user: User | None = None
        self.assignment: Assignment | None = None
        self.join_count = 0
        self.has_model = False
        self.is_released = False  # Whether the base station has announced that it needs no more replies.
        self.refusal: tuple[str, bool] | None = None  # The reason of the last refusal, and whether it is retryable.
        self.rejection_reason: str | None = None  # Set if this client has rejected its last assignment.

    def get_properties(self, ins: GetPropertiesIns) -> GetPropertiesRes:
        return GetPropertiesRes(_OK, self._handle_request(ins.config))

    def fit(self, ins: FitIns) -> FitRes:
        reply = self._prepare_user(ins.config).compute_reply(int(ins.config["round"]), b"".join(ins.parameters.tensors))
        return FitRes(_OK, Parameters([reply.payload], TENSOR_TYPE), reply.samples, {**reply.encode_metrics()})

    def evaluate(self, ins: EvaluateIns) -> EvaluateRes:
        validation = self._prepare_user(ins.config).validate(b"".join(ins.parameters.tensors))
        self.has_model = True
        logger.info("Received the trained model.")
        return EvaluateRes(_OK, validation.loss, validation.samples, {**validation.encode_metrics()})

    def load_assignment(self, assignment_json: str) -> None:
        """Parse an assignment, and check its settings against the base station's limits before any computation."""
        try:
            values = json.loads(assignment_json)
            assignment = Assignment(user=values["user"], settings=check_settings(values["settings"]))
        except (FedspimError, ValueError, KeyError, TypeError) as error:
            raise FedspimError(f"refusing the base station's settings: {error}") from None
        if self.assignment is None or _get_training_key(assignment) != _get_training_key(self.assignment):
            self._user = None
            self.has_model = False
        self.assignment = assignment

    def _handle_request(self, request: Mapping[str, Scalar]) -> dict[str, Scalar]:
        if request.get("protocol") != PROTOCOL_VERSION:
            self.refusal = (f"it uses another protocol version than {PROTOCOL_VERSION}", True)
            return {"protocol": PROTOCOL_VERSION}
        match request.get("step"):
            case "hello":
                return {"protocol": PROTOCOL_VERSION, "hello": self._create_handshake().model_dump_json()}
            case "refusal":
                self.refusal = (str(request["reason"]), bool(request["worth_waiting"]))
            case "assignment":
                self.load_assignment(str(request["assignment"]))
                return self._join_run()
            case "release":
                self.is_released = True
        return {}

    def _join_run(self) -> dict[str, Scalar]:
        """Return the reply to an assignment: a `DatasetInfo`, or a `SettingsRejection`."""
        try:
            user = self._get_user()
        except _SettingsRejectedError as error:
            self.rejection_reason = str(error)
            return error.rejection.model_dump()
        self.rejection_reason = None
        logger.info(f"Joined as user {user.index}, with its data ready.")
        self.join_count += 1
        return user.dataset_info.model_dump(exclude_none=True)

    def _create_handshake(self) -> HandshakeRequest:
        return HandshakeRequest(
            instance=self._instance_id,
            secrets=list(self._config.secrets),
            preferred_user=self.assignment.user if self.assignment else None,
            data_digest=self._config.data_digest,
            plugins=get_available_plugins(),
        )

    def _prepare_user(self, message_config: Mapping[str, Scalar]) -> User:
        """Return the user, after applying the cell's median gain if the message has one."""
        user = self._get_user()
        if isinstance(median_db := message_config.get("median_db"), float):
            user.set_median_gain(median_db)
        return user

    def _get_user(self) -> User:
        """Create the user on first use. All data-dependent replies come from it, so none bypasses `min_batch_size`."""
        if self.assignment is None:
            raise FedspimError("the server began training without a handshake: it is not a fedspim base station")
        if self._user is None:
            settings = self.assignment.settings
            data = self._config.load_dataset(settings, self.assignment.user)
            if data and (rejection := create_task(settings).check_min_batch_size(data, self._config.min_batch_size)):
                raise _SettingsRejectedError(rejection, settings)
            self._user = User(settings, self.assignment.user, data)
        return self._user


def _get_training_key(assignment: Assignment) -> tuple[int, dict[str, object]]:
    """Return the parts of `assignment` that affect training: all but the quorum and the timeouts."""
    return assignment.user, assignment.settings.model_dump(exclude=set(WaitingSettings.model_fields))
