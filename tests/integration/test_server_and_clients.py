"""`fedspim server` and `fedspim client` as separate commands."""

import os
import signal
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import time

import pytest

from fedspim.cli.credentials import create_credentials
from support import (
    assert_refused,
    create_small_options,
    find_free_address,
    read_summary,
    run_fedspim,
    start_counting_relay,
)


def test_logged_bytes_match_socket_bytes(processes, tmp_path):
    address = find_free_address()
    server = processes.start(
        "server", *create_small_options(rounds=20, hidden_units=1200, batch_size=2), "--listen", address, "--out", "run"
    )
    server.wait_for_line("Waiting for users")
    with start_counting_relay(address) as (relay, relayed_bytes):
        clients = [processes.start("client", "--server", relay) for _ in range(2)]
        assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]
    summary = read_summary(tmp_path / "run")
    logged_bytes = {
        "down": 4 * (summary["downlink_symbols"] + summary["broadcast_symbols"]),
        "up": 4 * summary["uplink_symbols"],
    }
    assert sum(logged_bytes.values()) == summary["total_bytes"]
    # The rest is framing and the handshake. One user's channels alone would be 368,640 bytes.
    for direction, payload in logged_bytes.items():
        assert payload < relayed_bytes[direction] < 1.01 * payload


def test_clients_may_start_first_and_ignore_http_proxy(processes):
    address = find_free_address()
    environment = os.environ | {"http_proxy": f"http://{find_free_address()}", "no_proxy": ""}
    clients = [processes.start("client", "--server", address, env=environment) for _ in range(2)]
    for client in clients:
        client.wait_for_line("Waiting up to 300 s")
    server = processes.start("server", *create_small_options(), "--listen", address)
    results = [process.finish() for process in (server, *clients)]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 3


@pytest.mark.parametrize("with_tls", [False, True])
def test_connection_reset_is_not_reported_as_tls_error(tmp_path, with_tls):
    class ResetHandler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.recv(1)
            self.request.close()

    create_credentials(tmp_path, ["127.0.0.1"], 1)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ResetHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        options = [f"--credential={tmp_path}/users"] if with_tls else []
        result = run_fedspim("client", f"--server=127.0.0.1:{proxy.server_address[1]}", *options, "--wait=0")
        proxy.shutdown()
    assert_refused(result, "closed or reset")
    assert "credential" not in result.stderr


def test_tls_accepts_uncompressed_ipv6_address(processes, tmp_path):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as listener:
            address = f"[0:0:0:0:0:0:0:1]:{listener.getsockname()[1]}"
    except OSError:
        pytest.skip("no IPv6 on loopback")
    create_credentials(tmp_path / "keys", ["0:0:0:0:0:0:0:1"], 1)
    server = processes.start("server", *create_small_options(users=1), "--listen", address, "--credentials=keys")
    client = processes.start("client", "--server", address, "--credential=keys/users", "--wait=60")
    assert [process.finish().returncode for process in (client, server)] == [0, 0]


def test_client_and_server_time_out(tmp_path):
    assert_refused(run_fedspim("client", "--server", find_free_address(), "--wait", 1), "gave up", "after 1 s")
    result = run_fedspim(
        "server", *create_small_options(join_timeout=0.5), "--listen", find_free_address(), cwd=tmp_path
    )
    assert_refused(result, "only 0 of 2 users")


def test_index_freed_before_training_is_reassigned(processes):
    address = find_free_address()
    server = processes.start("server", *create_small_options(), "--listen", address)
    first_client = processes.start("client", "--server", address)
    first_client.wait_for_line("Joined as user 0")
    first_client.kill()
    server.wait_for_line("Its index is free")
    clients = [processes.start("client", "--server", address) for _ in range(2)]
    assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]


def test_client_times_out_only_when_heartbeats_stop(processes):
    address = find_free_address()
    server = processes.start("server", *create_small_options(round_timeout=2), "--listen", address)
    client = processes.start("client", "--server", address)
    client.wait_for_line("Joined as user 0")
    time.sleep(6)
    server.send_signal(signal.SIGSTOP)
    client.wait_for_line("no message before the timeout")
    client.kill()
    assert client.finish().stdout.count("Joined") == 1


@pytest.mark.parametrize("module", ["client.connection", "server.flower.stream", "cli.flower_app"])
def test_telemetry_is_disabled_before_flower_import(module):
    # The process exits at the first import of Flower, so Flower never runs with these values.
    script = f"""
import os, sys
class ImportHook:
    def find_spec(self, name, *_):
        if name == "flwr":
            sys.exit(os.environ["FLWR_TELEMETRY_ENABLED"] + os.environ["FLWR_DISABLE_UPDATE_CHECK"])
sys.meta_path.insert(0, ImportHook())
import fedspim.{module}
"""
    environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "unset", "FLWR_DISABLE_UPDATE_CHECK": "unset"}
    assert subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True).stderr == b"01\n"
