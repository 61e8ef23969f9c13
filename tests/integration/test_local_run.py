"""`fedspim run` admits only its own processes, and a base station reserves file descriptors for its users."""

import re

import psutil
import pytest

from support import (
    COMMAND,
    UNBOUNDED_ROUNDS,
    assert_refused,
    create_small_options,
    find_free_address,
    read_summary,
    run_fedspim,
)


def test_external_client_cannot_take_free_index(processes):
    run = processes.start("run", *create_small_options(**UNBOUNDED_ROUNDS), "--out", "run")
    run.wait_for_line(" 1/")
    children = sorted(psutil.Process(run.pid).children(), key=lambda child: child.pid)
    children[1].kill()
    run.wait_for_line("User 1")
    (port,) = [entry.laddr.port for entry in psutil.Process(run.pid).net_connections() if entry.status == "LISTEN"]

    result = run_fedspim("client", f"--server=127.0.0.1:{port}", "--wait=0")
    assert_refused(result, "needs a --credential")
    assert "Joined" not in result.stdout


def start_with_limits(processes, soft_limit, hard_limit, *arguments):
    script = f'ulimit -Sn {soft_limit} && ulimit -Hn {hard_limit} && exec "$@"'
    return processes.start("-c", script, "bash", COMMAND, *arguments, "--out=run", program="bash")


@pytest.mark.parametrize("command", ["run", "server"])
def test_low_hard_limit_fails_before_run_is_created(processes, tmp_path, command):
    options = [f"--listen={find_free_address()}"] if command == "server" else []
    result = start_with_limits(processes, 40, 40, command, *create_small_options(users=16), *options).finish()
    assert_refused(result, "16 users need", "(ulimit -Hn) is 40")
    assert not (tmp_path / "run").exists()


def test_run_succeeds_at_reported_descriptor_count(processes, tmp_path):
    options = ["run", *create_small_options(users=12, quorum=1, join_timeout=120)]
    error = start_with_limits(processes, 24, 24, *options).finish().stderr
    required_count = int(re.search(r"need (\d+) file descriptors", error)[1])
    result = start_with_limits(processes, 24, required_count, *options).finish()
    assert (result.returncode, result.stderr) == (0, "")
    assert (read_summary(tmp_path / "run")["users"], read_summary(tmp_path / "run")["incomplete_rounds"]) == (12, 0)


def test_server_raises_soft_limit_above_user_count(processes):
    server = start_with_limits(
        processes, 24, 1024, "server", *create_small_options(users=60), f"--listen={find_free_address()}"
    )
    server.wait_for_line("Base station on")
    soft_limit, _ = psutil.Process(server.pid).rlimit(psutil.RLIMIT_NOFILE)
    assert soft_limit > 2 * 60
