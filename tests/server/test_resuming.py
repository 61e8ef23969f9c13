import shutil

import numpy as np
import pytest

from fedspim.runs.reader import RunReader
from fedspim.workflows.in_process import train_in_process
from support import ROOT, load_weights
from support.federations import PROBING, create_tiny_settings, resume_run, run_until_killed

CASES = {
    **{name: {"algorithm": name, "local_steps": 2} for name in ("fedavg", "fedprox", "fedadam", "heterofl", "fjord")},
    "topk": {"algorithm": "topk"},
    "topk at 8 bits, half of the users": {"algorithm": "topk", "payload_bits": 8, "participation": 0.5},
    "probing": PROBING,
    "probing by topk": PROBING | {"algorithm": "topk"},
    **{fit: {"fit_to_link": fit, "path_loss": True, "snr_db": 0} for fit in ("turns", "shares")},
}


@pytest.mark.parametrize("case", CASES)
def test_killed_run_resumes_to_the_same_weights(tmp_path, case):
    settings = create_tiny_settings(**CASES[case])
    run_until_killed(3, settings, tmp_path)
    resume_run(tmp_path)
    np.testing.assert_array_equal(load_weights(tmp_path), train_in_process(settings).weights())


@pytest.mark.parametrize("round_number", [1, 3])
def test_top_k_resumes_with_client_state_of_an_uncommitted_round(tmp_path, round_number):
    settings = create_tiny_settings(algorithm="topk")
    resume_run(tmp_path, run_until_killed(round_number, settings, tmp_path))
    np.testing.assert_array_equal(load_weights(tmp_path), train_in_process(settings).weights())


def test_traffic_of_an_uncommitted_round_is_counted(tmp_path):
    """Every link has one rate here, so airtime follows the bytes."""
    settings = create_tiny_settings(snr_db=-50)
    run_until_killed(3, settings, tmp_path)
    summary = resume_run(tmp_path)
    rows = RunReader(tmp_path).read_rounds()
    assert [row.downlink_symbols for row in rows] == [0, 320, 320, 640, 320]
    seconds_per_symbol = 32 / 100e6 / 0.05
    assert [row.airtime_seconds / seconds_per_symbol for row in rows] == pytest.approx([0, 640, 640, 960, 640])
    assert summary.airtime_seconds == pytest.approx(summary.total_symbols * seconds_per_symbol)


@pytest.mark.parametrize("version", [1, 2])
def test_old_format_resumes_with_symbols_and_unknown_airtime(tmp_path, version):
    run_directory = shutil.copytree(ROOT / f"tests/data/unfinished_format_{version}", tmp_path / "run")
    summary = resume_run(run_directory)
    expected = RunReader(ROOT / f"tests/data/run_format_{version}").read_outcome()
    assert 0 <= summary.total_symbols - expected.total_symbols <= 2 * expected.downlink_symbols / expected.rounds
    assert summary.total_bytes == 4 * summary.total_symbols
    assert (summary.airtime_seconds, summary.control_bytes) == (None, None)
    assert {row.airtime_seconds for row in RunReader(run_directory).read_rounds()} == {None}
