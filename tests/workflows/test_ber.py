import numpy as np
import pytest
from scipy import stats

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig
from fedspim.config.source import DataSource
from fedspim.runs.reader import RunReader
from fedspim.workflows import ber
from support import ROOT

STORED_RUN = ROOT / "tests/data/run_format_2"
SINGLE_PATH = {"users": 1, "paths": 1, "tx_antennas": 8, "rx_antennas": 2}


def compute_qpsk_ber(snr_db):
    return stats.norm.sf(10 ** (snr_db / 20))


def test_single_path_matches_qpsk_theory_and_stops_early_at_low_snr():
    job = ber.create_job(
        UnresolvedConfig(SINGLE_PATH | {"tx_antennas": 128, "rx_antennas": 9, "trials": 600}), None, 200
    )
    low_snr_rates = ber.measure_snr_point(job, 3)
    high_snr_rates = ber.measure_snr_point(job, 20)
    assert [rates.bit for rates in low_snr_rates] == pytest.approx([compute_qpsk_ber(3)] * 3, rel=0.03)
    assert low_snr_rates[0].symbols < high_snr_rates[0].symbols == 600 * 256


@pytest.mark.parametrize(("overrides", "expected_gains_db"), [({}, [-10, 0, 0, 0]), ({"path_loss": False}, [0])])
def test_ber_follows_path_loss_of_file(tmp_path, overrides, expected_gains_db):
    gains_db = np.tile([-10, 0, 0, 0], 50)
    np.save(tmp_path / "h.npy", api.simulate(200, **SINGLE_PATH)[:, 0] * 10 ** (gains_db[:, None, None] / 20 - 6))
    values = SINGLE_PATH | {"validation_fraction": 0.9, "estimate_snr_db": 60} | overrides
    job = ber.create_job(UnresolvedConfig(values, DataSource(path=tmp_path / "h.npy")), None, 200)
    expected = compute_qpsk_ber(10 + np.array(expected_gains_db)).mean()
    assert ber.measure_snr_point(job, 10)[-1].bit == pytest.approx(expected, rel=0.15)


def test_noisy_estimates_require_truth(tmp_path):
    np.save(tmp_path / "h.npy", api.noisy_estimates(api.simulate(20, users=1)[:, 0], 0))
    with pytest.raises(api.FedspimError, match="--truth"):
        ber.create_job(UnresolvedConfig({"users": 2}, DataSource(path=tmp_path / "h.npy")), None, 1)


def test_model_paths_cannot_be_overridden():
    with pytest.raises(api.FedspimError, match="paths = 4 is not allowed, since a model keeps"):
        ber.create_job(UnresolvedConfig({"paths": 4}), RunReader(STORED_RUN), 1)


@pytest.mark.parametrize("values", [{"paths": 3}, {"bits_per_use": 1}, {"paths": 4, "bits_per_use": 2}])
def test_invalid_index_bits_are_rejected_before_writing(tmp_path, values):
    with pytest.raises(api.FedspimError, match="whole bits"):
        ber.measure_error_rates(ber.create_job(UnresolvedConfig(values), None, 1), [0], tmp_path / "out")
    assert not (tmp_path / "out").exists()
