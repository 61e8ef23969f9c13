"""The set-up of docs/flower.md: a SuperLink with TLS and node keys, and SuperNodes that reach it through nginx."""

import os
import shutil
import socket
import ssl
import sys
from http.client import HTTPSConnection
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedspim.cli.credentials import create_credentials
from fedspim.federation.address import Address
from fedspim.server.admission import StoredServerCredentials
from fedspim.storage.model_file import load_model
from support import (
    ROOT,
    SMALL_SETTINGS,
    create_small_options,
    find_free_address,
    read_csv_rows,
    run_fedspim,
    wait_until,
)

APP_DIRECTORY = ROOT / "docs/flower-app"
BIN_DIRECTORY = Path(sys.executable).parent


def is_listening(address):
    with socket.socket() as connection:
        return connection.connect_ex(address) == 0


@pytest.fixture
def flower(processes, tmp_path):
    """Start a SuperLink on loopback. Return a function that starts Flower's commands, and the SuperLink's address."""
    create_credentials(tmp_path / "keys", ["127.0.0.1"], 1)
    tls = StoredServerCredentials(tmp_path / "keys").tls
    superlink = Address.parse(find_free_address())
    (tmp_path / "ca.pem").write_text(tls.ca_certificate)
    (tmp_path / "server.pem").write_text(tls.certificate)
    (tmp_path / "server.key").write_text(tls.private_key)
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "base"\n[superlink.base]\naddress = "{superlink}"\n'
        f'root-certificates = "{tmp_path}/ca.pem"\n'
    )
    environment = os.environ | {"FLWR_HOME": str(tmp_path), "PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}

    def start(program, *arguments):
        return processes.start(*arguments, program=BIN_DIRECTORY / program, env=environment)

    certificates = ["--ssl-ca-certfile=ca.pem", "--ssl-certfile=server.pem", "--ssl-keyfile=server.key"]
    security_options = ["--enable-supernode-auth", "--disable-runtime-dependency-installation"]
    start("flower-superlink", f"--port={superlink.port}", *certificates, *security_options)
    wait_until(lambda: is_listening(superlink))
    return start, superlink


def start_proxy(processes, superlink):
    proxy_address = Address.parse(find_free_address())
    config = (APP_DIRECTORY / "nginx.conf").read_text()
    config = config.replace("listen 8443", f"listen {proxy_address}").replace("127.0.0.1:8000", str(superlink))
    (processes.cwd / "nginx.conf").write_text(config)
    processes.start("-p", processes.cwd, "-c", "nginx.conf", "-e", "stderr", program="nginx")
    wait_until(lambda: is_listening(proxy_address))
    return proxy_address


def test_superlink_run_matches_stream_run(flower, processes, tmp_path):
    start, superlink = flower
    proxy_address = start_proxy(processes, superlink) if shutil.which("nginx") else superlink
    for node in range(2):
        key = ec.generate_private_key(ec.SECP384R1())
        encoding = serialization.Encoding
        private_key = key.private_bytes(encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        (tmp_path / f"node{node}").write_bytes(private_key)
        (tmp_path / f"node{node}.pub").write_bytes(
            key.public_key().public_bytes(encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        )
        registration = start("flwr", "supernode", "register", f"node{node}.pub").finish()
        assert registration.returncode == 0, registration
        node_options = [f"--auth-supernode-private-key=node{node}", f"--port={Address.parse(find_free_address()).port}"]
        start("flower-supernode", f"--superlink={proxy_address}", "--root-certificates=ca.pem", *node_options)

    overrides = {"rounds": 2, "seed": 4, "round_timeout": 200}
    settings = " ".join(f"{key}={value}" for key, value in (SMALL_SETTINGS | overrides).items())
    run_config = f"out='{tmp_path}/superlink' set='{settings}'"
    run = start("flwr", "run", APP_DIRECTORY, "--stream", "--run-config", run_config).finish()
    assert "Report:" in run.stdout, run
    assert "Traceback" not in run.stdout + run.stderr

    assert run_fedspim("run", *create_small_options(**overrides), "--out", tmp_path / "stream").returncode == 0
    runtime_columns = {"seconds": "", "control_bytes": ""}
    logs = [
        [row | runtime_columns for row in read_csv_rows(tmp_path / name / "rounds.csv")]
        for name in ("superlink", "stream")
    ]
    assert logs[0] == logs[1]
    assert len(logs[0]) == 3
    np.testing.assert_array_equal(
        *(load_model(tmp_path / name / "model.safetensors").weights() for name in ("superlink", "stream"))
    )


@pytest.mark.skipif(not shutil.which("nginx"), reason="no nginx")
def test_proxy_blocks_control_api(flower, processes, tmp_path):
    start, superlink = flower
    proxy_address = start_proxy(processes, superlink)
    assert start("flwr", "list").finish().returncode == 0
    (tmp_path / "config.toml").write_text(
        (tmp_path / "config.toml").read_text().replace(str(superlink), str(proxy_address))
    )
    assert start("flwr", "list").finish().returncode != 0

    connection = HTTPSConnection(*proxy_address, context=ssl.create_default_context(cafile=tmp_path / "ca.pem"))
    connection.request("POST", "/v1/fleet/../control/list-runs")
    assert connection.getresponse().status == 403


def test_superlink_failure_is_recorded(flower, tmp_path):
    start, _ = flower
    start(
        "flwr", "run", APP_DIRECTORY, "--stream", "--run-config", f"out='{tmp_path}/run' set='join_timeout=1'"
    ).finish()
    assert "only 0 of 8 users" in (tmp_path / "run/stopped.json").read_text()
