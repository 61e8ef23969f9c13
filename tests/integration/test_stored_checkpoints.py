"""Checkpoints of every stored format resume through the command."""

import shutil

import numpy as np
import pytest

from support import ROOT, read_csv_rows, read_summary, run_fedspim


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_stored_checkpoint_resumes_to_the_stored_result(tmp_path, version):
    run_directory = shutil.copytree(ROOT / f"tests/data/unfinished_format_{version}", tmp_path / "runs/killed")
    assert run_fedspim("run", "--resume", cwd=tmp_path).returncode == 0
    finished = ROOT / f"tests/data/run_format_{version}"
    losses = [
        [float(row["loss"]) for row in read_csv_rows(directory / "rounds.csv")]
        for directory in (run_directory, finished)
    ]
    np.testing.assert_allclose(*losses, rtol=0.02)
    assert read_summary(run_directory)["quality"] == pytest.approx(read_summary(finished)["quality"], abs=0.005)


def test_format_1_run_on_a_file_keeps_its_split(tmp_path):
    """It was written by fedspim 0.1.0, which held out single subcarriers. `expected.csv` is its undisturbed log."""
    run_directory = shutil.copytree(ROOT / "tests/data/unfinished_on_file_format_1", tmp_path / "run")
    result = run_fedspim("run", "--resume", "--out", run_directory, "--data", run_directory / "wideband.npy")
    assert (result.returncode, result.stderr) == (0, "")
    losses = [
        [float(row["loss"]) for row in read_csv_rows(run_directory / name)] for name in ("rounds.csv", "expected.csv")
    ]
    np.testing.assert_allclose(*losses, rtol=0.01)
