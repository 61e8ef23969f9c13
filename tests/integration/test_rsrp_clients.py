"""`fedspim server` with remote clients that hold tables of RSRP."""

import numpy as np

from fedspim import api
from support import assert_refused, create_small_options, find_free_address, load_weights, read_summary, run_fedspim
from support.pages import read_page_text
from support.rsrp import (
    CODEBOOK_SIZE,
    SLOT_COUNT,
    TINY,
    create_passes,
    create_tiny_options,
    flatten_passes,
    save_passes,
)


def start_server(processes, options):
    """Return the server, and the command line of a client without its file."""
    address = find_free_address()
    return processes.start("server", *options, "--listen", address, "--out=run"), ["client", "--server", address]


def test_remote_trackers_match_api_training(processes, tmp_path):
    halves = np.split(create_passes(), 2)
    paths = [save_passes(tmp_path / name, half) for name, half in zip(("0.csv", "1.npz"), halves, strict=True)]
    server, command = start_server(processes, create_tiny_options("tracking", codebook_size=CODEBOOK_SIZE))

    other_codebook = save_passes(tmp_path / "wide.npz", create_passes(codebook_size=20))
    assert_refused(run_fedspim(*command, "--data", other_codebook), "20 beams", "--set codebook_size=20")
    # The four training sequences have 9 rows, of which 5 are scored.
    short_passes = [
        sweeps_db[:length] for sweeps_db, length in zip(create_passes(5, 40), (2, 2, 2, 3, 40), strict=True)
    ]
    few_slots = save_passes(tmp_path / "short.npz", short_passes)
    assert_refused(run_fedspim(*command, "--data", few_slots), "validation_fraction", "--min-batch-size of 8")

    clients = []
    for user, path in enumerate(paths):
        clients.append(processes.start(*command, "--data", path))
        clients[-1].wait_for_line(f"Joined as user {user}")
    results = [process.finish() for process in (server, *clients)]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 3

    rows, labels = zip(*map(flatten_passes, halves), strict=True)
    expected = api.train(list(rows), sequences=list(labels), preset="tracking", **TINY)
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), expected.model.weights())
    assert read_summary(tmp_path / "run")["top1"] == expected.summary.top1
    assert "never saw the tables" in read_page_text(tmp_path / "run/report.html")
    assert f"On {SLOT_COUNT - 1} held-out slots" in run_fedspim("score", "run", "--data", paths[1], cwd=tmp_path).stdout


def test_predictor_client_converts_channels_and_enforces_min_batch_size(processes, tmp_path):
    np.save(tmp_path / "h.npy", api.simulate(60, users=1, tx_antennas=16, rx_antennas=2)[:, 0])
    server, command = start_server(processes, create_tiny_options("prediction", users=1, batch_size=4))
    command += ["--data", tmp_path / "h.npy"]
    assert_refused(run_fedspim(*command), "batch_size = 4", "--min-batch-size of 8")
    assert run_fedspim(*command, "--min-batch-size=4").returncode == 0
    assert server.finish().returncode == 0
    summary = read_summary(tmp_path / "run")
    assert (summary["scored_slots"], summary["raw_upload_symbols"]) == (12, 48 * summary["codebook_size"])


def test_client_with_table_refuses_run_on_channels(processes, tmp_path):
    _, command = start_server(processes, create_small_options())
    table = save_passes(tmp_path / "table.npz", create_passes())
    assert_refused(run_fedspim(*command, "--data", table), "--preset prediction")
