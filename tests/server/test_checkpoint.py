"""A kill between any two writes leaves a run that resumes."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.config.resolution import UnresolvedConfig
from fedspim.core.errors import FedspimError
from fedspim.runs.reader import RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.server.checkpoint import Checkpoints
from fedspim.server.federated import FederatedTrainer
from fedspim.server.rounds import run_rounds
from fedspim.server.station import BaseStation
from fedspim.server.transport import InProcessTransport
from fedspim.tasks.factory import create_task
from fedspim.workflows.in_process import record_in_process
from support import ROOT, SMALL_SETTINGS, read_csv_rows

# Written by fedspim 0.1.0, which was killed after round 3 of 30. Never regenerate it.
UNFINISHED = ROOT / "tests/data/unfinished_format_1"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(UNFINISHED, tmp_path / "runs/killed")


def restore_station(run_directory) -> BaseStation:
    writer = reopen_run(UnresolvedConfig({}), run_directory)
    station = BaseStation(writer.settings)
    Checkpoints(station, writer).restore()
    return station


@pytest.mark.parametrize("removed_bytes", [0, 1, 30, None])
def test_truncated_log_is_repaired(run_directory, removed_bytes):
    content = (run_directory / "rounds.csv").read_bytes()
    length = content.rindex(b"\n", 0, -1) + 1 if removed_bytes is None else len(content) - removed_bytes
    (run_directory / "rounds.csv").write_bytes(content[:length])
    station = restore_station(run_directory)
    assert station.meter.count_symbols() >= RunReader(run_directory).read_rounds()[-1].total_symbols > 0
    expected_rows = read_csv_rows(UNFINISHED / "rounds.csv")
    rows = read_csv_rows(run_directory / "rounds.csv")  # Later formats add columns.
    assert [{key: row[key] for key in expected_rows[0]} for row in rows] == expected_rows
    assert {row["airtime_seconds"] for row in rows} == {"nan"}


@pytest.mark.parametrize("bits", [32, 8])
def test_committed_row_is_appended_on_resuming(tmp_path, bits):
    settings = Settings(**SMALL_SETTINGS | {"payload_bits": bits})
    record_in_process(settings, tmp_path / "complete")

    def exit_after_first_round(row):
        if row.round == 1:
            writer.add_round = lambda _: sys.exit()

    writer = create_run(settings, tmp_path / "killed")
    station = BaseStation(settings)
    users = {user: User(settings, user) for user in range(settings.users)}
    checkpoints = Checkpoints(station, writer)
    observer = SimpleNamespace(show_round=exit_after_first_round)
    with writer, pytest.raises(SystemExit):
        run_rounds(
            FederatedTrainer(station, InProcessTransport(users), checkpoints),
            create_task(settings),
            writer,
            observer,
            checkpoints,
        )
    assert len(read_csv_rows(writer.directory / "rounds.csv")) == 2
    restore_station(writer.directory)
    repaired, expected = (
        [row | {"seconds": 0} for row in read_csv_rows(tmp_path / name / "rounds.csv")]
        for name in ("killed", "complete")
    )
    assert repaired == expected[:3]


def test_locked_run_is_not_resumed(run_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with reopen_run(UnresolvedConfig({}), None) as writer:
        assert writer.directory.name == "killed"
        assert reopen_run(UnresolvedConfig({}), None) is None
        with pytest.raises(FedspimError, match="another fedspim"):
            reopen_run(UnresolvedConfig({}), run_directory)


@pytest.mark.parametrize("out", [None, "runs/killed"])
def test_only_explicit_settings_must_match(run_directory, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    with reopen_run(UnresolvedConfig({"round_timeout": "120", "users": "2"}), out and Path(out)) as writer:
        assert (writer.settings.round_timeout, writer.settings.rounds) == (120, 30)


@pytest.mark.parametrize("overrides", [{"seed": "1"}, {"paths": "3"}])
def test_run_with_other_settings_is_rejected_or_skipped(caplog, run_directory, tmp_path, monkeypatch, overrides):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FedspimError, match=f"other settings: {min(overrides)}$"):
        reopen_run(UnresolvedConfig(overrides), run_directory)
    assert reopen_run(UnresolvedConfig(overrides), None) is None
    assert "runs/killed with other settings" in caplog.text


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "meter.json"])
def test_damaged_checkpoint_is_reported_and_keeps_the_log(run_directory, name):
    (run_directory / name).write_bytes((run_directory / name).read_bytes()[:-5])
    with pytest.raises(FedspimError, match="cannot resume"):
        restore_station(run_directory)
    assert (run_directory / "rounds.csv").read_bytes() == (UNFINISHED / "rounds.csv").read_bytes()
