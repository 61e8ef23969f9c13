import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.config.presets import PRESETS
from fedspim.storage.model_file import load_model
from fedspim.workflows.in_process import train_in_process
from support import SMALL_SETTINGS, create_small_options, read_csv_rows, read_summary, run_fedspim


@pytest.mark.parametrize(
    "overrides",
    [
        {"users": 3, "rounds": 6, "seed": 5},
        PRESETS["paper"] | {"batch_size": 8},
        PRESETS["uncalibrated"] | {"local_steps": 3, "payload_bits": 8, "batch_size": 4},
    ],
)
def test_networked_run_matches_in_process_weights(tmp_path, overrides):
    assert run_fedspim("run", *create_small_options(**overrides), "--out", tmp_path).returncode == 0
    expected = train_in_process(Settings(**SMALL_SETTINGS | overrides)).weights()
    np.testing.assert_array_equal(load_model(tmp_path / "model.safetensors").weights(), expected)


def test_saved_config_reproduces_run(tmp_path):
    assert run_fedspim("run", *create_small_options(seed=3, path_gains="0.7,0.3"), cwd=tmp_path).returncode == 0
    (first,) = (tmp_path / "runs").iterdir()
    assert run_fedspim("run", "--config", first / "config.toml", cwd=tmp_path).returncode == 0
    (second,) = set((tmp_path / "runs").iterdir()) - {first}
    ignored = {"seconds": 0, "control_bytes": 0}  # The number of heartbeats depends on the duration.
    assert read_summary(first) | ignored == read_summary(second) | ignored


def test_default_weights_match_first_release(default_run):
    # From fedspim 0.1.0. They are bit-identical on one processor type, and close on others.
    weights = load_model(default_run[0] / "model.safetensors").weights()
    np.testing.assert_allclose(
        [weights.sum(), np.abs(weights).sum(), *weights[[0, -1]]], [8.31572, 99.43027, 0.06401, 0.16532], rtol=2e-3
    )


def test_round_log_is_consistent_and_printed(default_run):
    run_directory, result = default_run
    rows = read_csv_rows(run_directory / "rounds.csv")
    summary = read_summary(run_directory)
    assert sorted(path.name for path in run_directory.iterdir()) == [
        "baselines.json",
        "config.toml",
        "model.safetensors",
        "report.html",
        "rounds.csv",
        "summary.json",
    ]
    cumulative_symbols = np.cumsum([int(row["downlink_symbols"]) + int(row["uplink_symbols"]) for row in rows])
    assert [int(row["total_symbols"]) for row in rows] == cumulative_symbols.tolist()
    assert summary["total_symbols"] == cumulative_symbols[-1] + 8 * summary["parameters"] == summary["total_bytes"] / 4

    lines = [line for line in result.stdout.splitlines() if "/50 " in line]
    assert len(lines) == 51
    assert lines[-1].split()[:7] == ["50/50", "8", "1,280", "1,280", "128,000", "2,949,120", "23.0x"]
    assert lines[-1].split()[5].replace(",", "") == rows[-1]["raw_upload_symbols"]
    assert lines[-1].split()[-1] == f"{float(rows[-1]['round_quality']):.3f}"
    upper_titles, lower_titles = (line.split() for line in result.stdout.partition(lines[0])[0].splitlines()[-2:])
    assert (upper_titles[3], lower_titles[6]) == ("raw", "upload")
    assert (upper_titles[-1], lower_titles[-1]) == ("round", "quality")
    for expected in ("130,560", "5,292,480,000", "2,949,120", "22.6x", "model-based"):
        assert expected in result.stdout.partition("Summary")[2]
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("overrides", "expected_rate", "expected_quality"),
    [
        # One beam on a channel of unit norm has log₂(1 + 100) = 6.658 bit/s/Hz at 20 dB.
        ({"users": 1, "paths": 1, "tx_antennas": 2, "rx_antennas": 1, "validation_fraction": 0}, 6.658, 0.991),
        ({"users": 4, "paths": 4, "tx_antennas": 16, "rx_antennas": 2, "labeller": "pymanopt"}, 25.08, 1.003),
    ],
)
def test_small_cells_reach_expected_quality(tmp_path, overrides, expected_rate, expected_quality):
    result = run_fedspim("run", *create_small_options(**overrides), "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    summary = read_summary(tmp_path)
    assert summary["model_based_spectral_efficiency"] == pytest.approx(expected_rate, rel=0.005)
    assert summary["quality"] == pytest.approx(expected_quality, abs=0.005)
