import json
import sys

import psutil
import pytest

from fedspim.cli.credentials import create_credentials
from fedspim.core.versions import PROTOCOL_VERSION
from support import (
    ROGUE_CLIENT,
    UNBOUNDED_ROUNDS,
    assert_refused,
    create_small_options,
    find_free_address,
    read_csv_rows,
    run_fedspim,
)


@pytest.fixture
def credentials_directory(tmp_path):
    create_credentials(tmp_path / "credentials", ["127.0.0.1"], 2)
    return tmp_path / "credentials"


def test_unauthenticated_clients_are_refused_and_revocation_affects_one_user(
    processes, tmp_path, credentials_directory
):
    address = find_free_address()
    valid_credential = json.loads((credentials_directory / "users/user-0.json").read_text())
    secrets = [json.loads(path.read_text())["secret"] for path in (credentials_directory / "users").iterdir()]
    (tmp_path / "forged.json").write_text(json.dumps(valid_credential | {"secret": "guess"}))
    for name in ("unresponsive", "version"):
        (tmp_path / f"{name}.json").write_text(json.dumps(valid_credential))
    create_credentials(tmp_path / "other_credentials", ["127.0.0.1"], 1)
    server_options = [
        *create_small_options(**UNBOUNDED_ROUNDS),
        "--listen",
        address,
        "--credentials",
        credentials_directory,
        "--out",
        "run",
    ]
    server = processes.start("server", *server_options)

    def start_client(credential, *options, server_address=address):
        credential_options = ["--credential", credential] if credential else []
        return processes.start("client", "--server", server_address, *credential_options, *options)

    def start_rogue_client(fault):
        return processes.start(ROGUE_CLIENT, address, fault, f"{fault}.json", program=sys.executable)

    forged = start_rogue_client("forged").finish()
    assert_refused(forged, "unknown or revoked")
    assert "hello" in forged.stdout
    assert "assignment" not in forged.stdout
    other_version = start_rogue_client("version")
    other_version.wait_for_line("another protocol version")
    server.wait_for_line(f"uses protocol version {PROTOCOL_VERSION}, and the client another")
    assert_refused(start_client("other_credentials/users", "--wait=0").finish(), "wrong CA")
    assert_refused(start_client(None, "--wait=0").finish(), "needs a --credential")
    other_host = address.replace("127.0.0.1", "localhost")
    assert_refused(
        start_client(credentials_directory / "users", "--wait=0", server_address=other_host).finish(),
        "not for localhost",
    )

    start_rogue_client("unresponsive").wait_for_line("hello")
    second_client = start_client(credentials_directory / "users/user-1.json")
    second_client.wait_for_line("Joined as user 1")
    first_client = start_client(credentials_directory / "users")
    first_client.wait_for_line("Joined as user 0")
    server.wait_for_line(" 320 320 ")

    assert run_fedspim("credentials", "revoke", credentials_directory, 1).returncode == 0
    revoked = second_client.finish()
    assert_refused(revoked, "unknown or revoked")
    server.wait_for_line("User 1 was revoked")
    assert run_fedspim("credentials", "issue", credentials_directory, 1).returncode == 0
    start_client(credentials_directory / "users").wait_for_line("Joined as user 1")
    server.wait_for_line("User 1 has reconnected")

    visible_texts = [" ".join(psutil.Process(process.pid).cmdline()) for process in (server, first_client)]
    for process in (server, first_client):
        process.terminate()
        visible_texts += [process.finish().stdout, process.finish().stderr]
    visible_texts += [revoked.stdout, *(path.read_text(errors="replace") for path in (tmp_path / "run").iterdir())]
    assert not any(secret in text for secret in secrets for text in visible_texts)
    assert {row["missing"] for row in read_csv_rows(tmp_path / "run/rounds.csv")} == {"", "1"}
    assert first_client.finish().stdout.count("Joined") == 1


def test_fewer_credentials_than_quorum_fail_immediately(credentials_directory):
    result = run_fedspim(
        "server",
        "--listen",
        find_free_address(),
        "--credentials",
        credentials_directory,
        cwd=credentials_directory.parent,
    )
    assert_refused(result, "admit 2 of the run's 8 users")
