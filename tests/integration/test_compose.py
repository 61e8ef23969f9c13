import json
import os
import shutil
import signal
import subprocess
import tomllib

import numpy as np
import psutil
import pytest

from fedspim import api
from fedspim.cli.credentials import create_credentials
from support import copy_project, find_free_address, load_weights, read_summary, run_fedspim, wait_until
from support.rsrp import create_passes, flatten_passes, write_table

pytestmark = pytest.mark.skipif(
    not shutil.which("docker") or subprocess.run(["docker", "info"], capture_output=True).returncode != 0,
    reason="no Docker engine",
)
VARIABLES = {"USERS", "ROUNDS", "DROPOUT", "SEED", "PRESET", "CONFIG", "SET", "SERVER", "PORT", "CREDENTIALS"}
VARIABLES |= {"PLUGIN", "DATA", "TRUTH", "VARIABLE", "TRUTH_VARIABLE", "AXES", "CONJUGATE", "SPLIT", "MIN_BATCH_SIZE"}
VARIABLES |= {"UNIT", "HAS_HEADER"}


class Clone:
    """A copy of the project in which Docker Compose runs."""

    def __init__(self, directory):
        self.directory = copy_project(directory)
        self.owner = 1234 if os.geteuid() == 0 else os.geteuid()
        self.set_owner(self.owner)

    def set_owner(self, owner):
        account = f"{owner}:{owner}" if os.geteuid() == 0 else str(owner)
        subprocess.run(["chown", "-R", account, self.directory], check=True)

    def list_runs(self):
        return set(self.directory.glob("runs/*"))

    def run_docker(self, *arguments, **variables):
        environment = {key: value for key, value in os.environ.items() if key not in VARIABLES} | variables
        environment["COMPOSE_PROJECT_NAME"] = f"fedspim-test-{os.getpid()}"
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(["docker", *arguments], cwd=self.directory, env=environment, timeout=1200, **output)

    def list_containers(self):
        return json.loads(self.run_docker("inspect", *self.run_docker("compose", "ps", "-aq").stdout.split()).stdout)

    def run_compose_up(self, **variables):
        """Return the output of `up` and the new run directory. `up` returns 0 even if a container fails."""
        previous_runs = self.list_runs()
        output = self.run_docker("compose", "up", **variables).stdout
        containers = self.list_containers()
        assert len(containers) == 1 + int(variables.get("USERS", 8)), output
        states = {(container["State"]["Status"], container["State"]["ExitCode"]) for container in containers}
        assert states == {("exited", 0)}, output
        (run,) = self.list_runs() - previous_runs
        return output, run


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    project = Clone(tmp_path_factory.mktemp("compose") / "clone")
    yield project
    project.run_docker("compose", "--profile=across-machines", "down", "--rmi", "all")


def test_up_trains_eight_users_and_run_belongs_to_clone_owner(clone):
    output, run = clone.run_compose_up(PRESET="quick", ROUNDS="3")
    assert " 3/3 " in output
    assert f"Run folder: runs/{run.name}" in output
    assert [read_summary(run)[key] for key in ("users", "rounds", "total_symbols")] == [8, 3, 10_240]
    assert {path.stat().st_uid for path in (run.parent, run, *run.iterdir())} == {clone.owner}

    containers = clone.list_containers()
    assert len({container["Image"] for container in containers}) == 1
    assert not any(container["HostConfig"]["PortBindings"] for container in containers)
    (network,) = {name for container in containers for name in container["NetworkSettings"]["Networks"]}
    assert json.loads(clone.run_docker("network", "inspect", network).stdout)[0]["Internal"]


def test_image_has_pinned_versions_and_runs_other_commands(clone):
    def run_in_image(*command):
        return clone.run_docker("compose", "run", "--rm", "--no-deps", *command)

    assert "Usage: fedspim log" in run_in_image("user", "log", "--help").stdout
    if run_in_image("--entrypoint=test", "user", "-e", "/unpinned").returncode == 0:
        pytest.skip("the index that the image was built from lacks a pinned version")
    requirements = run_in_image("--entrypoint=pip", "user", "freeze").stdout.split()
    installed = {line.removesuffix("+cpu") for line in requirements if "==" in line}
    assert len(installed) > 50
    assert installed <= set((clone.directory / "constraints.txt").read_text().split())


def test_data_file_and_plugin_match_local_run(clone, tmp_path):
    np.save(clone.directory / "my channels.npy", api.simulate(15, users=2, tx_antennas=32).reshape(30, 9, 32).T)
    (clone.directory / "my channels.npy").chmod(0o644)
    plugin = "scripts/examples/own_algorithm.py"
    settings = ["algorithm=fedavgm", "local_steps=2", "trials=10"]
    settings += ["batch_size=4"]  # Below the minimum of a remote client.
    variables = {
        "USERS": "2",
        "ROUNDS": "3",
        "DATA": "my channels.npy",
        "AXES": "tx,rx,n",
        "CONJUGATE": "true",
        "PLUGIN": plugin,
        "SET": " ".join(settings),
    }
    _, run = clone.run_compose_up(**variables)
    options = [
        "--users=2",
        "--rounds=3",
        "--data=my channels.npy",
        "--axes=tx,rx,n",
        "--conjugate",
        *(f"--set={assignment}" for assignment in settings),
    ]
    assert run_fedspim("run", *options, "--plugin", plugin, "--out", tmp_path, cwd=clone.directory).returncode == 0
    np.testing.assert_allclose(load_weights(run), load_weights(tmp_path), atol=1e-4)
    assert read_summary(run)["data_digests"] == read_summary(tmp_path)["data_digests"]
    assert run_fedspim("score", run, "--data=my channels.npy", cwd=clone.directory).returncode == 0


def test_tracking_on_table_matches_local_run(clone, tmp_path):
    rows, labels = flatten_passes(create_passes())
    columns = {"sequence": labels} | {f"beam_{beam}": column for beam, column in enumerate(rows.T)}
    write_table(clone.directory / "table.csv", columns).chmod(0o644)
    _, run = clone.run_compose_up(USERS="2", ROUNDS="3", PRESET="tracking", DATA="table.csv", UNIT="db")
    options = ["--users=2", "--rounds=3", "--preset=tracking", "--data=table.csv", "--unit=db"]
    assert run_fedspim("run", *options, "--out", tmp_path, cwd=clone.directory).returncode == 0
    summary = read_summary(run)
    expected = read_summary(tmp_path)
    for key in ("data_digests", "codebook_size", "scored_slots", "total_symbols"):
        assert summary[key] == expected[key]
    # Adam amplifies rounding in gradients near 0, so the weights may differ between builds of torch.
    assert summary["validation_loss"] == pytest.approx(expected["validation_loss"], rel=0.05)
    assert tomllib.loads((run / "config.toml").read_text())["data"]["unit"] == "db"
    assert run_fedspim("score", run, "--data=table.csv", cwd=clone.directory).returncode == 0


def make_private(root, owner):
    """Set mode 0600 on the files and 0700 on the directories of `root`. Only root can also change their `owner`."""
    for path in (root, *root.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
        if os.geteuid() == 0:
            os.chown(path, owner, owner)


PRINT_PRIVILEGES = """
import os, pathlib, re
capabilities = re.findall(r"Cap(?:Prm|Eff):\\s*(\\w+)", pathlib.Path("/proc/self/status").read_text())
print("privileges", *os.getresuid(), *(int(mask, 16) for mask in capabilities), flush=True)
"""


def test_private_mounts_are_read_without_root(clone, tmp_path):
    for name in ("data", "truth"):
        (tmp_path / name).mkdir()
    for user, channels in enumerate(api.simulate(15, users=2, tx_antennas=32).swapaxes(0, 1)):
        noise = np.random.default_rng(user).normal(size=channels.shape)
        np.save(tmp_path / f"data/{user}.npy", channels + 0.01 * np.abs(channels).mean() * noise)
        np.save(tmp_path / f"truth/{user}.npy", channels)
    (tmp_path / "config.toml").write_text("rounds = 2\ntrials = 10\nupload_search = false")
    (tmp_path / "plugin.py").write_text(PRINT_PRIVILEGES)
    mounts = {"DATA": "data", "TRUTH": "truth", "CONFIG": "config.toml", "PLUGIN": "plugin.py"}
    for name, owner in zip(mounts.values(), (0, 2001, 2002, 2003), strict=True):
        make_private(tmp_path / name, owner)

    output, run = clone.run_compose_up(
        USERS="2", **{variable: str(tmp_path / name) for variable, name in mounts.items()}
    )
    assert (read_summary(run)["rounds"], len(read_summary(run)["data_digests"])) == (2, 2)
    assert output.count("privileges 65534 65534 65534 0 0") == 2
    assert output.count(f"privileges {clone.owner} {clone.owner} {clone.owner} 0 0") == 1
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}
    for container in clone.list_containers():
        changed_paths = clone.run_docker("diff", container["Id"]).stdout
        assert not any(f"/tmp/{variable}" in changed_paths for variable in mounts)


def test_other_commands_drop_root(clone, tmp_path):
    (tmp_path / "plugin.py").write_text(PRINT_PRIVILEGES)
    mount = f"--volume={tmp_path}/plugin.py:/plugin.py:ro"
    result = clone.run_docker(
        "compose", "run", "--rm", "--no-deps", mount, "user", "report", "x", "--plugin=/plugin.py"
    )
    assert "privileges 65534 65534 65534 0 0" in result.stdout


def test_up_rebuilds_image_and_applies_new_settings(clone):
    for name, message in (
        ("server/fedspim/report/text.py", "Symbols sent"),
        ("client/fedspim/client/flower_client.py", "Received the trained"),
    ):
        source = clone.directory / name
        source.write_text(source.read_text().replace(message, f"Edited {source.stem}"))
    (clone.directory / "my settings.toml").write_text("rounds = 2\ntrials = 20")
    output, run = clone.run_compose_up(
        USERS="3", SEED="7", CONFIG="my settings.toml", SET="path_gains=[0.8, 0.2] round_trials=5"
    )
    assert (output.count("Edited text"), output.count("Edited flower_client")) == (1, 3)
    config = tomllib.loads((run / "config.toml").read_text())
    expected = {"users": 3, "seed": 7, "rounds": 2, "round_trials": 5, "path_gains": [0.8, 0.2]}
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"DATA": "LICENSE", "CONJUGATE": "maybe"}, "invalid CONJUGATE = maybe"),
        ({"DROPOUT": "1"}, "dropout = 1"),
        ({"SET": "users=4"}, "set USERS=4"),
        ({"CONFIG": "typo.toml"}, "typo.toml"),
    ],
)
def test_invalid_setting_fails_up_with_cause(clone, variables, cause):
    result = clone.run_docker("compose", "up", **variables)
    assert result.returncode != 0
    assert cause in result.stdout
    assert "Traceback" not in result.stdout
    assert not (clone.directory / "typo.toml").exists()


def test_killed_server_restarts_and_finishes_run(clone):
    previous_runs = clone.list_runs()
    variables = {"USERS": "2", "ROUNDS": "100", "PRESET": "quick"}
    clone.run_docker("compose", "up", "--detach", **variables)
    (run,) = clone.list_runs() - previous_runs
    wait_until((run / "meter.json").exists)
    # Kill it from outside, as the OOM killer does: Docker does not restart a container after `docker kill`.
    (server,) = [container for container in clone.list_containers() if "server" in container["Name"]]
    command_lines = {process.pid: process.info["cmdline"] for process in psutil.process_iter(["cmdline"])}
    if "fedspim.cli.container" not in (command_lines.get(server["State"]["Pid"]) or []):
        pytest.skip("the engine's processes are not on this machine")
    os.kill(server["State"]["Pid"], signal.SIGKILL)
    wait_until(lambda: {container["State"]["Status"] for container in clone.list_containers()} == {"exited"})

    assert [container["State"]["ExitCode"] for container in clone.list_containers()] == [0, 0, 0]
    assert "Resuming after round" in clone.run_docker("compose", "logs", "server").stdout
    assert clone.list_runs() - previous_runs == {run}
    assert (read_summary(run)["rounds"], read_summary(run)["incomplete_rounds"]) == (100, 0)


def test_published_station_admits_replicas_by_credential(clone):
    create_credentials(clone.directory / "credentials", ["host.docker.internal"], 2)
    clone.set_owner(clone.owner)
    port = find_free_address().split(":")[1]
    previous_runs = clone.list_runs()
    variables = {"USERS": "2", "PRESET": "quick", "PORT": port}
    clone.run_docker("compose", "up", "--detach", "station", **variables)
    output = clone.run_docker("compose", "up", "remote-user", SERVER=f"host.docker.internal:{port}", **variables).stdout
    assert "Joined as user 0" in output
    assert "Joined as user 1" in output
    assert output.count("exited with code 0") == 2
    (run,) = clone.list_runs() - previous_runs
    assert (read_summary(run)["incomplete_rounds"], run.stat().st_uid) == (0, clone.owner)
    assert "(TLS)" in clone.run_docker("compose", "logs", "station").stdout
    clone.run_docker("compose", "rm", "--force", "--stop", "station", "remote-user")


def test_remote_user_enforces_min_batch_size_on_private_data(clone, tmp_path):
    create_credentials(tmp_path / "credentials", ["host.docker.internal"], 1)
    np.save(tmp_path / "h.npy", api.simulate(20, users=1, tx_antennas=32)[:, 0])
    make_private(tmp_path / "h.npy", 2001)
    port = find_free_address().split(":")[1]
    variables = {"USERS": "1", "PRESET": "quick", "PORT": port, "CREDENTIALS": str(tmp_path / "credentials")}
    clone.run_docker("compose", "up", "--detach", "station", SET="batch_size=4 tx_antennas=32", **variables)
    variables |= {"SERVER": f"host.docker.internal:{port}", "DATA": str(tmp_path / "h.npy")}

    rejected = clone.run_docker("compose", "run", "--rm", "remote-user", **variables)
    assert rejected.returncode == 1
    assert "batch_size = 4" in rejected.stdout
    assert "refused the settings: batch_size = 4" in clone.run_docker("compose", "logs", "station").stdout
    accepted = clone.run_docker("compose", "run", "--rm", "remote-user", MIN_BATCH_SIZE="4", **variables)
    assert accepted.returncode == 0, accepted.stdout
    assert "Joined as user 0" in accepted.stdout
    clone.run_docker("compose", "rm", "--force", "--stop", "station")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a clone to root")
def test_root_owned_clone_runs_as_nobody(clone):
    clone.set_owner(0)
    _, run = clone.run_compose_up(USERS="1", PRESET="quick", ROUNDS="1")
    assert (run.stat().st_uid, run.stat().st_gid, run.stat().st_mode & 0o777) == (65534, 0, 0o775)
