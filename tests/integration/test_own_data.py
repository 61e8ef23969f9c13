"""Train on channel files through the `fedspim` commands."""

import math
import shutil

import numpy as np
import pytest

from fedspim import api
from support import (
    ROOT,
    SMALL_SETTINGS,
    assert_refused,
    create_small_options,
    find_free_address,
    load_shared_channels,
    load_weights,
    read_csv_rows,
    read_summary,
    run_fedspim,
    write_report,
)

CHANNEL_COUNTS = (30, 12)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A directory with two clients' files in users/, and a finished run on them in local/."""
    directory = tmp_path_factory.mktemp("files")
    (directory / "users").mkdir()
    channels = api.simulate(30, users=2, rx_antennas=4, path_gains=(0.8, 0.2))
    for user, channel_count in enumerate(CHANNEL_COUNTS):
        np.save(directory / f"users/{user}.npy", channels[:channel_count, user] * 1e-7)
    result = run_fedspim(
        "run", *create_small_options(rounds=40, upload_search=True), "--data", "users", "--out", "local", cwd=directory
    )
    assert (result.returncode, result.stderr) == (0, "")
    return directory


def test_local_run_logs_client_rates_and_scores_cell_at_end(data_directory):
    rows = read_csv_rows(data_directory / "local/rounds.csv")
    summary = read_summary(data_directory / "local")
    assert all(math.isnan(float(row["spectral_efficiency"])) for row in rows)
    assert float(rows[1]["held_out_rate"]) < float(rows[-1]["held_out_rate"]) - 0.1
    assert min(summary["held_out_quality"], summary["quality"]) > 0.98
    # An untrained network can reach a high rate by chance, but not a low loss.
    assert summary["validation_loss"] < 0.5 * summary["untrained_validation_loss"]
    assert (summary["learned"], summary["warnings"], summary["scored_users"]) == (True, [], [0, 1])
    assert summary["raw_upload_symbols"] == 2 * 4 * 128 * (24 + 10) == int(rows[0]["raw_upload_symbols"])
    assert "a user" in run_fedspim("log", data_directory / "local").stdout


def test_remote_clients_match_local_run(data_directory, processes, tmp_path):
    address = find_free_address()
    server = processes.start("server", *create_small_options(rounds=40), "--listen", address, "--out", "remote")
    clients = []
    for user in range(2):
        clients.append(processes.start("client", "--server", address, "--data", data_directory / f"users/{user}.npy"))
        clients[-1].wait_for_line(f"Joined as user {user}")
    assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]
    remote = read_summary(tmp_path / "remote")
    local = read_summary(data_directory / "local")
    for key in ("held_out_rate", "held_out_model_based_rate", "total_symbols", "centralized_symbols"):
        assert remote[key] == local[key]
    assert remote["spectral_efficiency"] is None
    assert "never saw those channels" in (tmp_path / "remote/report.html").read_text(encoding="utf-8")

    assert_refused(run_fedspim("score", tmp_path / "remote"), "--data")
    output = run_fedspim("score", tmp_path / "remote", "--data", data_directory / "users").stdout
    (row,) = [line.split() for line in output.splitlines() if "the model " in line]
    assert (row[-8], row[-6]) == (f"{local['held_out_rate']:.3f}", f"{local['spectral_efficiency']:.2f}")


def test_centralized_uploads_files_from_config(data_directory, tmp_path):
    result = run_fedspim(
        "centralized", "--config", data_directory / "local/config.toml", "--rounds=4", "--out=central", cwd=tmp_path
    )
    assert (result.returncode, result.stderr) == (0, "")
    summary = read_summary(tmp_path / "central")
    federated = read_summary(data_directory / "local")
    assert summary["uplink_symbols"] == summary["raw_upload_symbols"] == federated["raw_upload_symbols"]
    assert summary["held_out_model_based_rate"] == pytest.approx(federated["held_out_model_based_rate"])
    assert summary["held_out_quality"] > 0.98
    assert summary["validation_loss"] < 0.5 * summary["untrained_validation_loss"]
    assert_refused(run_fedspim("server", "--config", data_directory / "local/config.toml", cwd=tmp_path), "[data]")


def test_resume_requires_original_files(data_directory, processes, tmp_path):
    shutil.copytree(data_directory / "users", tmp_path / "users")
    run = processes.start("run", *create_small_options(rounds=40), "--data", "users", "--out", "killed")
    run.wait_for_line(" 3/")
    run.kill_group()
    np.save(tmp_path / "users/1.npy", np.load(data_directory / "users/1.npy")[::-1])
    assert_refused(run_fedspim("run", "--resume", "--out", "killed", cwd=tmp_path), "no longer holds")
    shutil.copy(data_directory / "users/1.npy", tmp_path / "users")
    address = find_free_address()
    server = processes.start("server", "--resume", "--out", "killed", "--listen", address)
    assert_refused(run_fedspim("client", "--server", address), "start it with --data")
    server.kill_group()
    assert run_fedspim("run", "--resume", "--out", "killed", cwd=tmp_path).returncode == 0
    assert read_summary(tmp_path / "killed")["held_out_rate"] == read_summary(data_directory / "local")["held_out_rate"]


def test_resume_rejects_edited_delays_carrier_and_truth(processes, tmp_path):
    rng = np.random.default_rng(0)
    paths = dict(zip(["aod_az", "aod_zen", "aoa_az", "aoa_zen"], rng.uniform(0.5, 2.5, (4, 20, 2)), strict=True))
    paths |= {"gain": np.ones((20, 2), complex), "delay": rng.uniform(0, 1e-7, (20, 2)), "frequency_hz": 3.5e9}

    def save_files(data_changes, truth_changes):
        np.savez(tmp_path / "paths.npz", **paths | data_changes)
        np.savez(tmp_path / "truth.npz", **paths | truth_changes)

    save_files({}, {})
    settings = create_small_options(rounds=400, subcarriers=2, tx_antennas=16, rx_antennas=2)
    run = processes.start("run", *settings, "--data=paths.npz", "--truth=truth.npz", "--conjugate", "--out=run")
    run.wait_for_line(" 3/")
    run.kill_group()
    assert "conjugate = true" in (tmp_path / "run/config.toml").read_text(encoding="utf-8")
    edited_delays = {"delay": paths["delay"] + 1e-10}
    for changes in ((edited_delays, {}), ({"frequency_hz": 3.6e9}, {}), ({}, edited_delays)):
        save_files(*changes)
        assert_refused(run_fedspim("run", "--resume", "--out=run", cwd=tmp_path), "no longer holds")
    save_files({}, {})
    resumed = processes.start("run", "--resume", "--out=run")
    resumed.wait_for_line("/400")
    resumed.kill_group()


def test_resumed_server_assigns_client_indices_by_digest(data_directory, processes, tmp_path):
    address = find_free_address()
    command = ["server", *create_small_options(rounds=40, quorum=1), "--resume", "--out", "run"]

    def start_client(data_path):
        return processes.start("client", "--server", address, "--data", data_path)

    initial_processes = [processes.start(*command, "--listen", address)]
    for user in (0, 1):
        initial_processes.append(start_client(data_directory / f"users/{user}.npy"))
        initial_processes[-1].wait_for_line(f"Joined as user {user}")
    initial_processes[0].wait_for_line(" 3/")
    for process in initial_processes:
        process.kill_group()

    server = processes.start(*command, "--listen", address)
    np.save(tmp_path / "other.npy", np.load(data_directory / "users/1.npy").conj())
    assert_refused(start_client("other.npy").finish(), "other data")
    start_client(shutil.copy(data_directory / "users/1.npy", tmp_path / "renamed.npy")).wait_for_line(
        "Joined as user 1"
    )
    start_client(data_directory / "users/0.npy").wait_for_line("Joined as user 0")
    assert server.finish().returncode == 0
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), load_weights(data_directory / "local"))


def test_report_flags_different_data_and_omits_paths(data_directory, tmp_path):
    write_report([data_directory / "local", ROOT / "tests/data/run_format_1"], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Unlike data" in page
    assert str(data_directory) not in page


def test_real_valued_file_is_rejected_before_start(tmp_path):
    np.save(tmp_path / "real.npy", np.ones((3, 4, 32)))
    assert_refused(
        run_fedspim("client", "--server", find_free_address(), "--data", "real.npy", cwd=tmp_path), "complex"
    )
    assert_refused(run_fedspim("run", "--data", "real.npy", cwd=tmp_path), "complex")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("name", "fold_count"), [("munich", 1), ("factory", 1), ("cdl", 3)])
def test_external_channels_reach_adaptive_mo_rate(name, fold_count):
    channels = load_shared_channels(name)
    learned_rate = 0
    reference_rate = 0
    for fold in range(fold_count):
        is_test = np.arange(len(channels)) % 3 == fold
        run = api.train(channels[~is_test], trials=2, validation_fraction=0.1)
        # An untrained network can reach a high rate by chance, but not a low loss.
        assert run.summary.validation_loss < 0.7 * run.summary.untrained_validation_loss
        test_channels = channels[is_test]
        learned_beams = api.design(api.noisy_estimates(test_channels), run.model)
        learned_rate += api.spectral_efficiency(test_channels, learned_beams).total.sum()
        reference_rate += api.spectral_efficiency(test_channels, api.design(test_channels)).total.sum()
    assert learned_rate >= 0.98 * reference_rate


def test_remote_clients_with_unequal_gains_match_api_training(processes, tmp_path):
    """With pilots, a copy's noise depends on its gain over the cell's median, which only the base station knows."""
    channels = api.simulate(20, users=2, subcarriers=2, tx_antennas=16, rx_antennas=4)
    arrays = [channels[:, 0] * 1e-6, channels[:, 1] * 1e-5]
    overrides = {"pilot_length": 8, "tx_rows": 2}
    address = find_free_address()
    server = processes.start("server", *create_small_options(**overrides), "--listen", address, "--out", "remote")
    clients = []
    for user, array in enumerate(arrays):
        np.save(tmp_path / f"{user}.npy", array)
        clients.append(processes.start("client", "--server", address, f"--data={user}.npy", "--axes=n,f,rx,tx"))
        clients[-1].wait_for_line(f"Joined as user {user}")
    local = api.train(arrays, **SMALL_SETTINGS, **overrides)
    assert [process.finish().returncode for process in (server, *clients)] == [0, 0, 0]
    np.testing.assert_allclose(load_weights(tmp_path / "remote"), local.model.weights(), atol=1e-4)
    remote = read_summary(tmp_path / "remote")
    for key in ("held_out_rate", "held_out_model_based_rate", "pilot_symbols", "subcarriers", "raw_upload_symbols"):
        assert remote[key] == pytest.approx(getattr(local.summary, key), rel=1e-4)
    assert remote["path_loss"]
