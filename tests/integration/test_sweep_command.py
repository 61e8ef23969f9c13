import numpy as np

from fedspim import api
from fedspim.runs.reader import RunReader
from support import create_small_options, read_csv_rows, run_fedspim


def test_sweep_writes_runs_table_and_report(tmp_path):
    options = ["--vary=payload_bits=32,8", "--vary=dropout=0, 0.5", "--seeds=2", "--seed=4"]
    result = run_fedspim("sweep", *create_small_options(), *options, "--out", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    rows = read_csv_rows(tmp_path / "sweep.csv")
    assert [int(row["total_bytes"]) for row in rows[::2]] == [17920, 10240, 14 * 328, 12 * 164 + 2 * 328]
    assert [row["seed"] for row in rows] == ["4", "5"] * 4
    assert all(RunReader(tmp_path / row["run"]).read_outcome().quality == float(row["quality"]) for row in rows)
    mean_quality = (float(rows[0]["quality"]) + float(rows[1]["quality"])) / 2
    assert f"{mean_quality:.4f}" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {row["x_quantity"].split()[0] for row in read_csv_rows(tmp_path / "trade_off_sweep.csv")} == {
        "Symbols",
        "Bytes",
    }


def test_diverging_run_does_not_stop_other_runs(tmp_path):
    options = create_small_options(optimizer="sgd", rounds=30, schedule="constant")
    result = run_fedspim("sweep", *options, "--vary=learning_rate=10,0.01", "--seeds=1", "--out", tmp_path)
    assert result.returncode == 1
    assert "1 of 2 runs failed" in result.stderr
    assert [bool(row["quality"]) for row in read_csv_rows(tmp_path / "sweep.csv")] == [False, True]
    assert "runs/1 failed" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_sweep_on_file_matches_api_training(tmp_path):
    channels = api.simulate(20, users=2, tx_antennas=32).reshape(40, 9, 32)
    np.save(tmp_path / "h.npy", channels)
    options = ["--data=h.npy", "--rounds=3", "--set=trials=10", "--vary=users=2,4", "--seeds=1", "--out=out"]
    result = run_fedspim("sweep", *options, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    expected = [api.train(channels, users=users, rounds=3, trials=10).summary.quality for users in (2, 4)]
    assert [float(row["quality"]) for row in read_csv_rows(tmp_path / "out/sweep.csv")] == expected
    assert run_fedspim("report", "out/runs/1", cwd=tmp_path).returncode == 0
    assert "The FFT rule, which needs no training" in (tmp_path / "report.html").read_text(encoding="utf-8")
