"""Fault tolerance, with processes on loopback that are killed, suspended or faulty."""

import json
import resource
import signal
import sys

import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.workflows.in_process import train_in_process
from support import (
    ROGUE_CLIENT,
    SMALL_SETTINGS,
    UNBOUNDED_ROUNDS,
    assert_refused,
    create_small_options,
    find_free_address,
    load_weights,
    read_csv_rows,
    read_summary,
    run_fedspim,
)


def start_client(processes, address, user):
    client = processes.start("client", "--server", address)
    client.wait_for_line(f"Joined as user {user}")
    return client


def assert_matches_in_process_run(run_directory, overrides):
    expected = train_in_process(Settings(**SMALL_SETTINGS | overrides)).weights()
    np.testing.assert_array_equal(load_weights(run_directory), expected)


def test_rounds_continue_with_late_suspended_and_killed_clients(processes, tmp_path):
    address = find_free_address()
    first_client = processes.start("client", "--server", address)
    first_client.wait_for_line("cannot reach it")
    options = create_small_options(**UNBOUNDED_ROUNDS, join_timeout=3, round_timeout=4)
    server = processes.start("server", *options, "--listen", address, "--out", "run")
    server.wait_for_line("1 of 2 users have joined")
    server.wait_for_line("missing 1")
    late_client = start_client(processes, address, 1)
    server.wait_for_line(" 320 320 ")

    first_client.send_signal(signal.SIGSTOP)
    server.wait_for_line(" 320 160 ")
    server.wait_for_line(" 160 160 ")
    first_client.send_signal(signal.SIGCONT)
    first_client.wait_for_line("Joined as user 0")
    first_client.wait_for_line("Joined as user 0")
    server.wait_for_line("User 0 has reconnected")

    late_client.kill()
    server.wait_for_line("missing 1")
    start_client(processes, address, 1)
    server.wait_for_line(" 320 320 ")
    spare_client = processes.start("client", "--server", address)
    spare_client.wait_for_line("no user index is free")
    first_client.kill()
    spare_client.wait_for_line("Joined as user 0")

    server.terminate()
    assert_refused(server.finish(), "interrupted by SIGTERM")
    assert server.returncode == 143
    rows = read_csv_rows(tmp_path / "run/rounds.csv")
    assert [int(row["round"]) for row in rows] == list(range(len(rows)))
    assert all(int(row["users"]) + len(row["missing"].split()) == 2 for row in rows[1:])
    timeout_row = next(row for row in rows if row["missing"] == "0")
    assert (timeout_row["users"], timeout_row["downlink_symbols"], timeout_row["uplink_symbols"]) == ("1", "320", "160")


def test_run_below_quorum_stops_and_resumes(processes, tmp_path):
    address = find_free_address()
    overrides = {"rounds": 150, "quorum": 1}
    clients = [processes.start("client", "--server", address) for _ in range(2)]
    for client in clients:
        client.wait_for_line("cannot reach it")
    server = processes.start(
        "server", *create_small_options(**overrides, join_timeout=5), "--listen", address, "--out", "run"
    )
    server.wait_for_line(" 5/")
    clients[0].kill()
    server.wait_for_line("Below quorum, with 1 of the 2")
    assert_refused(server.finish(), "quorum is 2", "--resume")
    assert "quorum" in json.loads((tmp_path / "run/stopped.json").read_text())["reason"]

    assert_refused(run_fedspim("run", "--resume", "--out", "run", "--seed", 9, cwd=tmp_path), "other settings", "seed")
    clients[0] = processes.start("client", "--server", address)
    server = processes.start(
        "server", *create_small_options(**overrides), "--listen", address, "--out", "run", "--resume"
    )
    assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]
    assert not (tmp_path / "run/stopped.json").exists()
    assert_matches_in_process_run(tmp_path / "run", overrides)


def test_repeatedly_killed_server_gives_identical_model(processes, tmp_path):
    address = find_free_address()
    overrides = {"rounds": 99, "trials": 2000}
    clients = [processes.start("client", "--server", address) for _ in range(2)]
    command = ["server", *create_small_options(**overrides), "--listen", address, "--resume"]
    # Before round 0, in training, in the final scoring, and while it writes the report.
    for trigger_line in ("Base station on", " 7/", " 99/", "Run folder"):
        server = processes.start(*command)
        server.wait_for_line(trigger_line)
        server.kill()
        server.finish()
        if trigger_line == " 99/":
            (run_directory,) = (tmp_path / "runs").iterdir()
            assert not (run_directory / "summary.json").exists()
    assert run_fedspim(*command, cwd=tmp_path).returncode == 0
    # The clients were released, so they exit without waiting for a server that does not listen again.
    assert [client.wait(30) for client in clients] == [0, 0]

    rows = read_csv_rows(run_directory / "rounds.csv")
    summary = read_summary(run_directory)
    assert [(int(row["round"]), row["missing"]) for row in rows] == [(round_number, "") for round_number in range(100)]
    total_symbols = sum(int(row["downlink_symbols"]) + int(row["uplink_symbols"]) for row in rows)
    assert total_symbols == int(rows[-1]["total_symbols"])
    assert 99 * 320 <= summary["downlink_symbols"] <= 100 * 320
    assert list((tmp_path / "runs").iterdir()) == [run_directory]
    file_names = {path.name for path in run_directory.iterdir()}
    assert file_names & {"report.html", "checkpoint.safetensors", ".unfinished"} == {"report.html"}
    assert_matches_in_process_run(run_directory, overrides)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_full_disk_preserves_last_checkpoint(processes, tmp_path):
    overrides = {"rounds": 60, "hidden_units": 320, "participation": 0.5, "learning_rate": 0.004}
    run = processes.start("run", *create_small_options(**overrides), "--out", "run")
    run.wait_for_line(" 3/")
    # Writes past this size now fail part of the way through, as on a full disk.
    resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert_refused(run.finish(), "checkpoint.safetensors")
    assert run_fedspim("run", "--resume", "--out", "run", cwd=tmp_path).returncode == 0
    assert_matches_in_process_run(tmp_path / "run", overrides)
    assert {row["users"] for row in read_csv_rows(tmp_path / "run/rounds.csv")[1:]} == {"1"}


def test_invalid_replies_are_logged_metered_and_excluded(processes, tmp_path):
    address = find_free_address()
    server = processes.start("server", *create_small_options(rounds=8), "--listen", address, "--out", "run")
    start_client(processes, address, 0)
    processes.start(ROGUE_CLIENT, address, "corrupt replies", program=sys.executable)
    assert server.finish().returncode == 0

    rows = read_csv_rows(tmp_path / "run/rounds.csv")[1:]
    reasons = [
        "wrong length",
        "another round",
        "NaN or infinity",
        "NaN or infinity",
        "absurd norm",
        "absurd sample count",
    ]
    assert [row["rejected"] for row in rows] == [f"1: {reason}" for reason in reasons] + ["", ""]
    # The reply of round 7 is larger than the model, so gRPC rejects it unread.
    assert [(row["missing"], row["uplink_symbols"]) for row in rows] == [
        ("", "319"),
        *[("", "320")] * 5,
        *[("1", "160")] * 2,
    ]
    assert read_summary(tmp_path / "run")["incomplete_rounds"] == 8
    settings = Settings(**SMALL_SETTINGS | {"rounds": 8})
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), train_in_process(settings, [0]).weights())


def test_client_reconnects_during_final_broadcast(processes, tmp_path):
    address = find_free_address()
    server = processes.start("server", *create_small_options(), "--listen", address, "--out", "run")
    start_client(processes, address, 0)
    client_result = processes.start(ROGUE_CLIENT, address, "timeout in validation", program=sys.executable).finish()
    assert (client_result.returncode, server.finish().returncode) == (0, 0)
    assert "Received the trained model" in client_result.stdout
    summary = read_summary(tmp_path / "run")
    assert summary["broadcast_symbols"] == 3 * 320
    assert not [warning for warning in summary["warnings"] if "no answer" in warning]


def test_missing_final_validation_is_reported(processes, tmp_path):
    address = find_free_address()
    client = processes.start(ROGUE_CLIENT, address, "exit in validation", program=sys.executable)
    client.wait_for_line("cannot reach it")
    result = run_fedspim(
        "server", *create_small_options(users=1, join_timeout=4), "--listen", address, "--out", tmp_path / "run"
    )
    assert result.returncode == 0
    assert "got no answer from user 0" in result.stdout
    assert "got no answer from user 0" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert read_summary(tmp_path / "run")["validation_loss"] is None


def test_divergence_stops_run_with_cause(tmp_path):
    options = create_small_options(rounds=50, model="paper", optimizer="sgd", learning_rate=10, batch_size=2)
    assert_refused(run_fedspim("run", *options, cwd=tmp_path), "training diverged in round", "learning_rate below 10")
