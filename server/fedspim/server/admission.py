"""Authenticate clients, and assign their user indices."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from fedspim.core.errors import FedspimError
from fedspim.federation.messages import DatasetInfo, HandshakeRequest
from fedspim.storage.credentials import (
    TLS_FILE,
    USERS_FILE,
    AdmittedUsers,
    ServerTls,
    hash_secret,
    read_credential_file,
)


class RefusalError(Exception):
    """The reason why a client gets no user index. It never quotes the client's input, so it is safe to log."""

    def __init__(self, reason: str, is_retryable: bool = True) -> None:
        super().__init__(reason)
        self.is_retryable = is_retryable


class ServerCredentials:
    """The base station's certificate and key, and the digest of each admitted user's secret."""

    def __init__(self, tls: ServerTls, digests: Mapping[int, str]) -> None:
        self.tls = tls
        self._digests = digests

    def get_users_by_digest(self) -> dict[str, int]:
        """Return the admitted user indices by the digests of their secrets."""
        return {digest: user for user, digest in self._digests.items()}


class StoredServerCredentials(ServerCredentials):
    """The credentials in a directory from `fedspim credentials create`."""

    def __init__(self, directory: Path) -> None:
        self._users_file = directory / USERS_FILE
        super().__init__(read_credential_file(directory / TLS_FILE, ServerTls), self._read_digests())

    def get_users_by_digest(self) -> dict[str, int]:
        """Reread the digests, so that a revocation needs no restart. If the file is unreadable, keep the last ones."""
        with suppress(OSError, FedspimError):
            self._digests = self._read_digests()
        return super().get_users_by_digest()

    def _read_digests(self) -> dict[int, str]:
        return read_credential_file(self._users_file, AdmittedUsers).digests


def authenticate_client(handshake: HandshakeRequest, users_by_digest: Mapping[str, int]) -> list[int]:
    """Return the user indices for which the secrets in `handshake` are valid."""
    return [users_by_digest[digest] for digest in map(hash_secret, handshake.secrets) if digest in users_by_digest]


def assign_client_index(
    handshake: HandshakeRequest,
    user_count: int,
    connected: Mapping[int, HandshakeRequest],
    datasets: Mapping[int, DatasetInfo],
    credentials: ServerCredentials | None,
) -> int:
    """Return the user index for the client of `handshake`, or raise `RefusalError`.

    `connected` has the handshakes of the indices in use. A client may replace its own earlier connection, which the
    server may not know to be dead. `datasets` has the data that each index has trained on. Such an index is reserved
    for a client with the same data, since other data would change the model.
    """
    digest = handshake.data_digest
    allowed = _get_allowed_indices(handshake, user_count, credentials) if credentials else range(user_count)
    same_data = [user for user in allowed if user in datasets and datasets[user].has_digest(digest)]
    candidates = same_data or [
        user for user in allowed if user not in datasets or datasets[user].accepts_digest(digest)
    ]
    if not candidates:
        raise create_data_mismatch_error(digest, [datasets[user] for user in allowed])
    for user in sorted(candidates, key=lambda user: user != handshake.preferred_user):
        if user not in connected or connected[user].instance == handshake.instance:
            return user
    if credentials:
        raise RefusalError(f"another client is connected with the credential of user {', '.join(map(str, candidates))}")
    raise RefusalError("another client is connected with the same data" if same_data else "no user index is free")


def create_data_mismatch_error(digest: str | None, datasets: Collection[DatasetInfo]) -> RefusalError:
    """Return the refusal for a client whose data `digest` matches none of the `datasets` of its allowed indices."""
    if digest is None:
        detail = "a file: start it with --data"
    elif any(dataset.from_file for dataset in datasets):
        detail = "other data: start it with the same file and reading options as before"
    else:
        detail = "simulated channels: start it without --data"
    return RefusalError(f"its user index has been training on {detail}", is_retryable=False)


def _get_allowed_indices(handshake: HandshakeRequest, user_count: int, credentials: ServerCredentials) -> list[int]:
    users = authenticate_client(handshake, credentials.get_users_by_digest())
    if not users:
        raise RefusalError("the credential is unknown or revoked", is_retryable=False)
    if min(users) >= user_count:
        reason = f"the credential is for user {min(users)}, and this run has users 0 to {user_count - 1}"
        raise RefusalError(reason, is_retryable=False)
    return [user for user in users if user < user_count]
