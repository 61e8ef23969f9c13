"""Two hosts as network namespaces, connected only to each other by a veth pair."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fedspim.cli.credentials import create_credentials
from support import COMMAND, ROOT, UNBOUNDED_ROUNDS, create_small_options, read_summary

pytestmark = pytest.mark.skipif(
    not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0,
    reason="network namespaces need root and iproute2",
)
SERVER_HOST = f"fedspim-server-{os.getpid()}"
CLIENT_HOST = f"fedspim-client-{os.getpid()}"


def run_ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def start_on_host(processes):
    """Create the hosts, and return a function that starts a command on one of them."""
    for host in (SERVER_HOST, CLIENT_HOST):
        run_ip(f"netns add {host}")
        processes.callback(run_ip, f"netns del {host}")
    run_ip(f"link add veth0 netns {SERVER_HOST} type veth peer name veth0 netns {CLIENT_HOST}")
    for host_number, host in enumerate((SERVER_HOST, CLIENT_HOST), start=1):
        run_ip(f"-n {host} address add 192.0.2.{host_number}/24 dev veth0")
        run_ip(f"-n {host} link set veth0 up")
    return lambda host, *command, **options: processes.start("netns", "exec", host, *command, program="ip", **options)


def test_manual_commands_train_across_two_hosts(start_on_host, tmp_path):
    page = (ROOT / "docs/two-machines.md").read_text(encoding="utf-8")
    steps = re.findall(r"```sh\n# on the (base station|other machine)\n(.*?)```", page, re.DOTALL)
    hosts = {"base station": SERVER_HOST, "other machine": CLIENT_HOST}
    for host in hosts.values():
        (tmp_path / host).mkdir()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    # The hosts run no SSH, so a copy between their directories replaces scp.
    prelude = f'set -e; scp() {{ cp -p "${{@:1:$#-1}}" ../{CLIENT_HOST}; }}'

    def start(machine, commands):
        script = f"{prelude}; cd {hosts[machine]}\n{commands}wait"
        return start_on_host(hosts[machine], "bash", "-c", script, env=environment)

    create, copy, server, users, log = steps
    for step in (create, copy):
        assert start(*step).finish().returncode == 0
    results = [process.finish() for process in (start(*server), start(*users))]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 2
    assert results[1].stdout.count("Received the trained model") == 2
    assert "Summary: 50 federated rounds, 2 users" in start(*log).finish().stdout
    assert read_summary(tmp_path / SERVER_HOST / "runs/first")["incomplete_rounds"] == 0


def test_training_continues_after_link_outage(start_on_host, tmp_path):
    create_credentials(tmp_path / "keys", ["192.0.2.1"], 2)
    run_ip(f"-n {SERVER_HOST} link set lo up")
    options = [
        *create_small_options(**UNBOUNDED_ROUNDS, round_timeout=3),
        "--listen=0.0.0.0:8080",
        "--credentials=keys",
    ]
    server = start_on_host(SERVER_HOST, COMMAND, "server", *options)
    local_client, remote_client = (
        start_on_host(host, COMMAND, "client", "--server=192.0.2.1:8080", f"--credential=keys/users/user-{user}.json")
        for user, host in enumerate((SERVER_HOST, CLIENT_HOST))
    )
    remote_client.wait_for_line("Joined as user 1")
    server.wait_for_line(" 320 320 ")

    run_ip(f"-n {CLIENT_HOST} link set veth0 down")
    server.wait_for_line("missing 1")
    remote_client.wait_for_line("no message before the timeout")
    run_ip(f"-n {CLIENT_HOST} link set veth0 up")
    remote_client.wait_for_line("Joined as user 1")
    server.wait_for_line("User 1 has reconnected")
    server.wait_for_line(" 320 320 ")
    local_client.terminate()
    assert "no message before the timeout" not in local_client.finish().stdout
