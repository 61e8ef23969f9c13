import json
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from support import UNBOUNDED_ROUNDS, assert_refused, create_small_options, find_free_address, run_fedspim, wait_until


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --users 65", "tx_antennas = 128"),
        ("run --dropout 1", "dropout = 1"),
        ("server --set ronuds=3", "did you mean 'rounds'"),
        ("run --preset fast", "unknown preset"),
        ("run --config missing.toml", "missing.toml: No such file"),
        ("run --users many", "--users"),
        ("run --user 3", "--users"),
        ("run --set model=mine", "unknown model 'mine'"),
        ("run --plugin missing.py", "no plugin missing.py"),
        ("run --truth h.npy", "--data, which is missing"),
        ("train", "No such command"),
        ("server --listen 0.0.0.0:8080", "--insecure"),
        ("client --server nowhere", "HOST:PORT"),
        ("client --min-batch-size 0", "--min-batch-size"),
        ("client --credential user-0.json --insecure", "not both"),
        ("log missing", "no run directory"),
        ("log .", "not a run directory"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_no_files(tmp_path, arguments, cause):
    assert_refused(run_fedspim(*arguments.split(), cwd=tmp_path), cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("arguments", "expected"), [("runn", "run"), ("credentials creat", "create")])
def test_mistyped_command_prints_one_suggestion(arguments, expected):
    result = run_fedspim(*arguments.split())
    assert_refused(result, f"Did you mean '{expected}'?")
    assert result.stderr.count("Did you mean") == 1


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert_refused(run_fedspim("server", "--listen", address, cwd=tmp_path), address, "already in use")
    assert not list(tmp_path.iterdir())


def test_unwritable_or_nonempty_output_directory_is_rejected(tmp_path):
    (tmp_path / "notes").write_text("existing")
    assert_refused(run_fedspim("run", "--out", tmp_path / "notes/run"), "cannot write the run directory", "notes")
    assert_refused(run_fedspim("server", "--listen", find_free_address(), "--out", tmp_path), "never overwritten")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


@pytest.mark.parametrize("stop_signal", [signal.SIGQUIT, signal.SIGTERM])
def test_stop_signal_gives_nonzero_exit_status(processes, stop_signal):
    server = processes.start("server", *create_small_options(), "--listen", find_free_address())
    server.wait_for_line("Waiting for users")
    server.send_signal(stop_signal)
    assert_refused(server.finish(), stop_signal.name)
    assert server.returncode == 128 + stop_signal


def test_library_thread_variables_are_overridden():
    script = """
from fedspim.core.process import prepare_process
prepare_process()
import os, numpy, torch
numpy.ones((500, 500)) @ numpy.ones((500, 500))
print(torch.get_num_threads(), len(os.listdir("/proc/self/task")))
"""
    environment = os.environ | {"MKL_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    del environment["OMP_NUM_THREADS"]
    assert subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True).stdout == b"1 1\n"


def test_grpc_uses_system_resolver():
    script = """
import os
from fedspim.core.process import prepare_process
prepare_process()
print(os.environ["GRPC_DNS_RESOLVER"])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stdout == b"native\n"


def test_failing_command_exits_before_grpc_teardown():
    # A destructor that always blocks replaces gRPC's, which deadlocks only intermittently.
    script = """
import grpc, time
from fedspim.core.errors import FedspimError
from fedspim.cli.process import run_command
class BlockingDestructor:
    def __del__(self, sleep=time.sleep):
        sleep(1000)
instance = BlockingDestructor()
def raise_error():
    print("unflushed", end="")
    raise FedspimError("the cause")
run_command(raise_error)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout, result.stderr) == (1, "unflushed", "fedspim: the cause\n")


def are_all_terminated(children):
    return all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children)


@pytest.mark.parametrize("phase", ["before training", "in training"])
@pytest.mark.parametrize("fault", ["ctrl-c", "user killed", "launcher killed"])
def test_no_child_process_outlives_run(processes, tmp_path, fault, phase):
    # Many round trials keep the base station busy, and its port closed, while the users start.
    overrides = {"round_trials": 4000} if phase == "before training" else {}
    run = processes.start("run", *create_small_options(**UNBOUNDED_ROUNDS, quorum=1, **overrides), "--out", "run")
    wait_until(lambda: len(psutil.Process(run.pid).children()) >= 2)
    if phase == "in training":
        run.wait_for_line(" 1/")
    children = psutil.Process(run.pid).children(recursive=True)

    if fault == "ctrl-c":
        os.killpg(run.pid, signal.SIGINT)
        assert_refused(run.finish(), "interrupted by SIGINT")
        assert run.returncode == 130
        assert "SIGINT" in json.loads((tmp_path / "run/stopped.json").read_text())["reason"]
    elif fault == "user killed":
        # A later child may be a short-lived process of Flower's.
        min(children, key=lambda child: child.pid).kill()
        assert_refused(run.finish(), "user")
    else:
        run.kill()
    wait_until(lambda: are_all_terminated(children))


def test_stop_signal_in_fork_callback_is_resent(processes):
    script = """
import os, signal, time
from fedspim.core.errors import raise_on_stop_signals
raise_on_stop_signals()
os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
os.fork() or os._exit(0)
time.sleep(5)
"""
    result = processes.start("-c", script, program=sys.executable).finish()
    assert result.returncode == 1
    assert result.stderr.endswith("interrupted by SIGINT\n")
