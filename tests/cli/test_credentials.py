import json

import pytest

from fedspim.cli.credentials import create_credentials, issue_credential, revoke_credential
from fedspim.core.errors import FedspimError
from fedspim.storage.credentials import read_credentials


@pytest.fixture
def directory(tmp_path):
    create_credentials(tmp_path / "credentials", ["127.0.0.1"], 2)
    return tmp_path / "credentials"


def test_secret_files_are_private_and_server_stores_no_secret(directory):
    private_paths = (directory, directory / "server/tls.json", *directory.glob("users/*"))
    assert [path.stat().st_mode & 0o077 for path in private_paths] == [0] * 4
    secret = json.loads((directory / "users/user-1.json").read_text())["secret"]
    assert not any(secret in path.read_text() for path in (directory / "server").iterdir())


def test_credentials_of_two_servers_are_rejected(directory, tmp_path):
    create_credentials(tmp_path / "other", ["127.0.0.1"], 3)
    (tmp_path / "other/users/user-2.json").rename(directory / "users/user-2.json")
    with pytest.raises(FedspimError, match="different base stations"):
        read_credentials(directory / "users")


def test_bom_and_crlf_are_accepted_and_errors_omit_secret(directory):
    first_file, second_file = sorted(directory.glob("users/*"))
    first_file.write_bytes(b"\xef\xbb\xbf" + first_file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_credentials(first_file)[0].user == 0
    second_file.write_text('{"secret": "hunter2"')
    with pytest.raises(FedspimError, match="damaged") as raised:
        read_credentials(second_file)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda directory: create_credentials(directory, ["base"], 1), "never overwritten"),
        (lambda directory: create_credentials(directory.parent / "new", ["base:8080"], 1), "no port"),
        (lambda directory: issue_credential(directory, 0), "revoke it first"),
        (lambda directory: revoke_credential(directory, 5), "no credential"),
    ],
)
def test_invalid_operation_changes_no_file(directory, operation, cause):
    original_contents = {path: path.read_bytes() for path in directory.parent.rglob("*.json")}
    with pytest.raises(FedspimError, match=cause):
        operation(directory)
    assert {path: path.read_bytes() for path in directory.parent.rglob("*.json")} == original_contents
