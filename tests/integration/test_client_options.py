"""The options of `fedspim client` that relax its minimum batch size and its loopback check."""

import numpy as np

from fedspim import api
from support import assert_refused, create_small_options, find_free_address, read_csv_rows, run_fedspim


def test_client_rejects_batch_below_min_batch_size(processes, tmp_path):
    np.save(tmp_path / "h.npy", api.simulate(20, users=1)[:, 0])
    address = find_free_address()
    server = processes.start(
        "server", *create_small_options(users=1, batch_size=1), "--listen", address, "--out", "run"
    )
    command = ["client", "--server", address, "--data", tmp_path / "h.npy"]

    assert_refused(run_fedspim(*command), "batch_size = 1", "--min-batch-size of 8")
    server.wait_for_line("The client of user 0 refused the settings: batch_size = 1")
    assert not (tmp_path / "run/meter.json").exists()

    assert run_fedspim(*command, "--min-batch-size=1").returncode == 0
    assert "stopped answering" not in server.finish().stdout
    assert [row["users"] for row in read_csv_rows(tmp_path / "run/rounds.csv")] == ["0", "1", "1", "1"]


def test_local_run_allows_small_batch_on_data_file(tmp_path):
    np.save(tmp_path / "h.npy", api.simulate(40, users=1)[:, 0])
    result = run_fedspim("run", *create_small_options(batch_size=1), "--data=h.npy", "--out=run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert read_csv_rows(tmp_path / "run/rounds.csv")[-1]["users"] == "2"


def test_insecure_allows_non_loopback_address(processes):
    address = find_free_address()
    server = processes.start("server", *create_small_options(), "--listen", address)
    wildcard = address.replace("127.0.0.1", "0.0.0.0")  # It reaches this machine, but is not a loopback address.
    assert_refused(run_fedspim("client", "--server", wildcard), "beyond loopback")
    clients = [
        processes.start("client", "--server", wildcard, "--insecure"),
        processes.start("client", "--server", address.replace("127.0.0.1", "localhost")),
    ]
    assert [process.finish().returncode for process in (*clients, server)] == [0, 0, 0]
