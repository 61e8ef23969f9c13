import pytest

from fedspim.cli.credentials import create_credentials, create_ephemeral_credentials
from fedspim.federation.messages import ANY_DATASET, DatasetInfo, HandshakeRequest
from fedspim.server.admission import RefusalError, StoredServerCredentials, assign_client_index
from fedspim.storage.credentials import read_credentials
from support import ROOT


def assign_index(instance, user_count, connected=None, datasets=None, credentials=None, **fields):
    handshake = HandshakeRequest(instance=instance, **fields)
    connected = {user: HandshakeRequest(instance=name) for user, name in (connected or {}).items()}
    return assign_client_index(handshake, user_count, connected, datasets or {}, credentials)


def test_anonymous_client_gets_preferred_or_first_free_index():
    connected = {0: "a"}
    assert assign_index("b", 3, connected) == 1
    assert assign_index("b", 3, connected, preferred_user=2) == 2
    assert assign_index("b", 3, connected, preferred_user=0) == 1
    assert assign_index("a", 3, connected, preferred_user=0) == 0
    with pytest.raises(RefusalError, match="no user index is free"):
        assign_index("b", 1, connected)


def test_credential_determines_index_and_admits_one_client(tmp_path):
    create_credentials(tmp_path, ["base"], 3)
    credentials = StoredServerCredentials(tmp_path)
    secrets = [read_credentials(tmp_path / "users/user-2.json")[0].secret]
    for connected in ({}, {2: "a"}):
        assert assign_index("a", 3, connected, credentials=credentials, secrets=secrets, preferred_user=0) == 2
    with pytest.raises(RefusalError, match="another client"):
        assign_index("b", 3, {2: "a"}, credentials=credentials, secrets=secrets)
    with pytest.raises(RefusalError, match="users 0 to 1"):
        assign_index("a", 2, credentials=credentials, secrets=secrets, preferred_user=0)
    with pytest.raises(RefusalError, match="unknown"):
        assign_index("b", 3, credentials=credentials)


def test_clients_with_one_credentials_directory_get_distinct_indices(tmp_path):
    create_credentials(tmp_path, ["base"], 3)
    secrets = ["revoked", *(credential.secret for credential in read_credentials(tmp_path / "users")[1:])]
    assert assign_index("a", 3, credentials=StoredServerCredentials(tmp_path), secrets=secrets) == 1
    assert assign_index("b", 3, {1: "a"}, credentials=StoredServerCredentials(tmp_path), secrets=secrets) == 2


def test_trained_index_is_reserved_for_same_data():
    datasets = {
        user: DatasetInfo(channels=1, rx_antennas=1, tx_antennas=2, from_file=bool(digest), digest=digest)
        for user, digest in enumerate(["x", None, "y"])
    }
    assert [assign_index("a", 3, {}, datasets, data_digest=digest) for digest in ("y", "x", None)] == [2, 0, 1]
    assert assign_index("a", 3, {0: "b"}, datasets, data_digest=ANY_DATASET) == 2
    assert assign_index("a", 4, {}, datasets, data_digest="new") == 3
    with pytest.raises(RefusalError, match="other data"):
        assign_index("a", 3, {}, datasets, data_digest="new")
    with pytest.raises(RefusalError, match="same data"):
        assign_index("a", 4, {0: "b"}, datasets, data_digest="x")


def test_ephemeral_secret_admits_one_user_of_one_run():
    server_credentials, user_credentials = create_ephemeral_credentials("127.0.0.1", 3)
    secret_lists = [[credential.secret] for credential in user_credentials]
    assert [assign_index("", 3, credentials=server_credentials, secrets=secrets) for secrets in secret_lists] == [
        0,
        1,
        2,
    ]
    other_credentials, _ = create_ephemeral_credentials("127.0.0.1", 3)
    for secrets in ([], *secret_lists):
        with pytest.raises(RefusalError, match="unknown"):
            assign_index("", 3, credentials=other_credentials, secrets=secrets)


def test_format_1_credentials_admit_their_user():
    # The files have the fields that fedspim 0.1.0 wrote, with placeholders for the keys.
    directory = ROOT / "tests/data/credentials_format_1"
    (credential,) = read_credentials(directory / "users/user-1.json")
    assert assign_index("a", 2, credentials=StoredServerCredentials(directory), secrets=[credential.secret]) == 1
