"""Prediction and tracking through the commands, on one machine."""

import json
import shutil
import tomllib

import numpy as np
import pytest

from fedspim import api
from support import assert_refused, load_weights, read_csv_rows, read_summary, run_fedspim
from support.pages import read_page_text
from support.rsrp import (
    CODEBOOK_SIZE,
    PRESETS,
    SIMULATED,
    SLOT_COUNT,
    TINY,
    create_passes,
    create_tiny_options,
    save_passes,
    train_on_passes,
    write_table,
)


@pytest.fixture(scope="module", params=PRESETS)
def finished_run(request, tmp_path_factory):
    """Return the preset, the run directory and the output of `fedspim run` on a table beside that directory."""
    directory = tmp_path_factory.mktemp(request.param)
    save_passes(directory / "table.csv", create_passes())
    result = run_fedspim("run", *create_tiny_options(request.param), "--data=table.csv", "--out=run", cwd=directory)
    assert (result.returncode, result.stderr) == (0, "")
    return request.param, directory / "run", result.stdout


def test_run_equals_api_training(finished_run):
    preset, run_directory, output = finished_run
    model, summary, rounds = train_on_passes(preset)
    np.testing.assert_array_equal(load_weights(run_directory), model.weights())
    for key in ("top1", "top3", "rsrp_difference_db", "beams_per_slot", "set_b", "total_symbols", "data_digests"):
        assert read_summary(run_directory)[key] == getattr(summary, key)
    logged_top1 = [float(row["top1"]) for row in read_csv_rows(run_directory / "rounds.csv")[1:]]
    assert logged_top1 == pytest.approx([row.top1 for row in rounds[1:]])
    for text in (" ".join(output.split()), read_page_text(run_directory / "report.html")):
        assert f"Top-1 {summary.top1:.3f}" in text


def test_log_repeats_the_rounds_and_summary(finished_run):
    _, run_directory, output = finished_run
    result = run_fedspim("log", run_directory)
    assert "Top-1" in result.stdout
    assert set(result.stdout.splitlines()) <= set(output.splitlines())


def test_score_repeats_the_stored_accuracies(finished_run):
    _, run_directory, _ = finished_run
    result = run_fedspim("score", run_directory)
    assert (result.returncode, result.stderr) == (0, "")
    schemes = json.loads((run_directory / "baselines.json").read_text())["rsrp_schemes"]
    accuracies = {label: scheme["accuracy"] for label, scheme in schemes.items()}
    for label, accuracy in (accuracies | {"The model": read_summary(run_directory)}).items():
        cells = f"{accuracy['beams_per_slot']:.2f} {accuracy['rsrp_difference_cdf'][0]:.3f}"
        assert f"{label} {cells}" in " ".join(result.stdout.split())


def test_design_ranks_beams_as_the_model_does(tmp_path):
    train_on_passes("tracking", out=(run_directory := tmp_path / "run"))
    sweeps_db = create_passes(1, seed=1)[0]
    np.save(tmp_path / "linear.npy", 10 ** (sweeps_db.astype(float) / 10))
    options = ["--unit=linear", "--model", run_directory, "--out=beams.npz"]
    result = run_fedspim("design", "linear.npy", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    expected, _ = api.load_model(run_directory).replay_sequence(sweeps_db)
    np.testing.assert_array_equal(np.load(tmp_path / "beams.npz")["beams"], expected)


def test_commands_on_channels_refuse_rsrp(tmp_path):
    train_on_passes("prediction", out=(run_directory := tmp_path / "run"))
    save_passes(tmp_path / "table.csv", create_passes())
    assert_refused(run_fedspim("ber", run_directory, cwd=tmp_path), "takes RSRP")
    assert_refused(run_fedspim("reproduce", "--preset=tracking", cwd=tmp_path), "measured_beams = 0")
    assert_refused(run_fedspim("run", "--data=table.csv", cwd=tmp_path), "--preset prediction")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "table.csv"]


def test_simulated_tracking_run_equals_api_training(tmp_path):
    result = run_fedspim("run", *create_tiny_options("tracking", **SIMULATED), "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    expected = api.train(preset="tracking", **TINY | SIMULATED).model
    np.testing.assert_array_equal(load_weights(tmp_path), expected.weights())
    assert "The sweeps are simulated" in read_page_text(tmp_path / "report.html")


def test_centralized_command_uploads_training_rows(tmp_path):
    table = save_passes(tmp_path / "table.npz", create_passes())
    result = run_fedspim("centralized", *create_tiny_options("prediction"), "--data", table, "--out=run", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert read_summary(tmp_path / "run")["total_symbols"] == 8 * SLOT_COUNT * CODEBOOK_SIZE


def test_resume_reuses_reading_options_and_rejects_edited_file(processes, tmp_path):
    def write_rows(rows):
        """The header is numbers and states no unit, so the table cannot be read without the options."""
        write_table(tmp_path / "table.csv", dict(enumerate(rows.T)))

    rows = np.concatenate(create_passes())
    write_rows(rows)
    options = create_tiny_options("prediction", rounds=200)
    killed = processes.start("run", *options, "--data=table.csv", "--unit=dBm", "--header", "--out=run")
    killed.wait_for_line(" 3/")
    killed.kill_group()
    assert not (tmp_path / "run/summary.json").exists()
    stored_source = tomllib.loads((tmp_path / "run/config.toml").read_text())["data"]
    assert (stored_source["unit"], stored_source["has_header"]) == ("dbm", True)

    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    write_rows(rows[::-1])
    assert_refused(run_fedspim("run", "--resume", "--out=copy", cwd=tmp_path), "no longer holds the sweeps")
    write_rows(rows)
    other_unit = run_fedspim("run", "--resume", "--out=copy", "--data=table.csv", "--unit=linear", cwd=tmp_path)
    assert_refused(other_unit, "other data")
    result = run_fedspim("run", "--resume", "--out=run", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    expected = api.train(rows, preset="prediction", **TINY | {"rounds": 200}).model
    np.testing.assert_array_equal(load_weights(tmp_path / "run"), expected.weights())


def test_sweep_matches_api_training(tmp_path):
    save_passes(tmp_path / "table.npz", create_passes())
    options = [
        "--users=2",
        "--vary=rounds=2",
        "--vary=preset=prediction,tracking",
        "--vary=measured_beams=2,5",
        "--seeds=1",
    ]
    result = run_fedspim("sweep", *options, "--data=table.npz", "--out=out", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    rows = read_csv_rows(tmp_path / "out/sweep.csv")
    with np.load(tmp_path / "table.npz") as table:
        arguments = {"channels": table["rsrp_db"], "sequences": table["sequence"], "users": 2, "rounds": 2}
    summaries = [
        api.train(preset=preset, measured_beams=count, **arguments).summary for preset in PRESETS for count in (2, 5)
    ]
    for key in ("top1", "rsrp_difference_db", "beams_per_slot", "total_symbols"):
        assert [float(row[key]) for row in rows] == [getattr(summary, key) for summary in summaries]
    assert "Top-1" in read_page_text(tmp_path / "out/report.html")
    assert run_fedspim("report", "out/runs/4", cwd=tmp_path).returncode == 0
    assert "Local search" in read_page_text(tmp_path / "report.html")
