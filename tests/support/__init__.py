"""Test helpers that run the `fedspim` command and read its output files."""

import contextlib
import csv
import json
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from fedspim import api
from fedspim.config.resolution import load_config
from fedspim.federation.address import Address

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("fedspim"))
SMALL_SETTINGS = {
    "users": 2,
    "rounds": 3,
    "channels_per_user": 20,
    "trials": 10,
    "round_trials": 4,
    "upload_search": False,
}
UNBOUNDED_ROUNDS = {"rounds": 100_000}
SHARED_DATA_DIRECTORY = ROOT.parent / "shared/data"
EXAMPLES = ROOT / "scripts/examples"
ROGUE_CLIENT = ROOT / "tests/integration/rogue_client.py"
_TIMEOUT_SECONDS = 180


def create_small_options(**overrides):
    """Return the command-line options of a minimal run."""
    return [f"--set={key}={value}" for key, value in (SMALL_SETTINGS | overrides).items()]


def resolve_settings(preset=None, config=None, assignments=()):
    return load_config(preset, config, assignments).resolve_settings()


def write_report(run_directories, out):
    from fedspim.workflows import reporting

    reporting.write_report(run_directories, out)


def load_weights(run_directory):
    return api.load_model(run_directory).weights()


def run_fedspim(*arguments, cwd=None, **options):
    return subprocess.run(
        [COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=400, **options
    )


def assert_refused(result, *fragments):
    """Assert a non-zero exit status, and one line on stderr that contains all `fragments`."""
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for fragment in fragments:
        assert fragment in result.stderr


class BackgroundProcess(subprocess.Popen):
    """A process in its own session, whose output can be awaited line by line."""

    def __init__(self, command, **options):
        self._stderr_file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        super().__init__(
            command, stdout=subprocess.PIPE, stderr=self._stderr_file, text=True, start_new_session=True, **options
        )
        self._lines = []
        self._consumed_count = 0
        self._reader = threading.Thread(target=self._read_stdout, daemon=True)
        self._reader.start()

    def wait_for_line(self, text):
        """Wait for a line with `text` after the previous match. Consecutive spaces count as one."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            has_exited = not self._reader.is_alive()
            for line in self._lines[self._consumed_count :]:
                self._consumed_count += 1
                if text in f" {' '.join(line.split())} ":
                    return
            if has_exited:
                break
            time.sleep(0.002)
        raise AssertionError(f"{text!r} was never printed:\n{''.join(self._lines[-15:])}{self._read_stderr()}")

    def finish(self):
        """Wait for the exit, and return a `CompletedProcess`."""
        self.wait(300)
        self._reader.join(60)
        return subprocess.CompletedProcess(self.args, self.returncode, "".join(self._lines), self._read_stderr())

    def kill_group(self):
        """Kill the process and all its descendants."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def _read_stdout(self):
        for line in self.stdout:
            self._lines.append(line)

    def _read_stderr(self):
        self._stderr_file.seek(0)
        return self._stderr_file.read()


class Processes(contextlib.ExitStack):
    """Starts background processes in `cwd`, and kills them on exit."""

    def __init__(self, cwd):
        super().__init__()
        self.cwd = cwd

    def start(self, *arguments, program=COMMAND, **options):
        process = BackgroundProcess([program, *map(str, arguments)], cwd=self.cwd, **options)
        self.callback(process.kill_group)
        return process


def load_shared_channels(name):
    """Read a data set from outside the repository. Skip the test if it is missing."""
    file_names = {"munich": "munich_28ghz_paths.npz", "factory": "factory_60ghz_paths.csv", "cdl": "cdl_a_16x64.mat"}
    path = SHARED_DATA_DIRECTORY / file_names[name]
    if not path.exists():
        pytest.skip(f"there is no {path}")
    return api.read_channels(path, axes="rx,tx,n" if name == "cdl" else None)


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def find_free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def copy_project(destination):
    """Copy the working tree without the files that git ignores."""
    patterns = [".git", *(ROOT / ".gitignore").read_text().split()]

    def select_ignored(directory, names):
        active = [pattern.strip("/") for pattern in patterns if Path(directory) == ROOT or not pattern.startswith("/")]
        return shutil.ignore_patterns(*active)(directory, names)

    return shutil.copytree(ROOT, destination, ignore=select_ignored)


def simulate_dataset(settings, user=0):
    from fedspim.data.channel_set import simulate_channels
    from fedspim.tasks.factory import create_task

    return create_task(settings).create_dataset(simulate_channels(settings, user), user)


@contextlib.contextmanager
def start_counting_relay(target):
    """Yield the address of a TCP relay to `target`, and its byte counts by direction ("up" and "down")."""
    counts = Counter()
    lock = threading.Lock()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(Address.parse(target)) as upstream:
                routes = {self.request: (upstream, "up"), upstream: (self.request, "down")}
                while True:
                    (source, *_), _, _ = select.select(list(routes), [], [])
                    if not (data := source.recv(65536)):
                        break
                    destination, direction = routes[source]
                    with lock:
                        counts[direction] += len(data)
                    destination.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{relay.server_address[1]}", counts
        relay.shutdown()
