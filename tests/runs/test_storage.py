import shutil

import numpy as np
import pytest

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import hermitian, steering_vectors
from fedspim.radio.efficiency import compute_recovery
from fedspim.runs.reader import RunReader
from fedspim.runs.writer import create_run
from fedspim.storage.model_file import load_model
from fedspim.storage.records import Round, Summary
from fedspim.workflows.stored_data import load_stored_datasets
from support import ROOT

# Written by fedspim 0.1.0. Never regenerate it: it represents the run directories that users have stored.
FORMAT_1 = ROOT / "tests/data/run_format_1"


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def transform_file(path, transform):
    path.write_bytes(transform(path.read_bytes()))


def read_all_files(reader: RunReader):
    return reader.read_outcome(), reader.read_rounds(), load_model(reader.get_model_path())


@pytest.mark.parametrize("version", [1, 2])
def test_format_1_and_2_runs_load(version):
    reader = RunReader(ROOT / f"tests/data/run_format_{version}")
    assert reader.read_baselines().smallest_upload.reached
    assert (reader.settings.users, reader.settings.rounds) == (2, 30)
    assert [row.total_symbols for row in reader.read_rounds()] == [640 * round_number for round_number in range(31)]
    assert reader.read_outcome().total_symbols == 19_840
    departures = steering_vectors(np.array([[-0.31, 0.42], [0.1, 0.15]]), 128)
    channels = steering_vectors(np.array([0.2, 0.5]), 9) @ hermitian(departures)
    assert compute_recovery(departures, load_model(reader.get_model_path()).predict(channels).precoders).all()


def test_format_3_probing_run_loads():
    """Written by fedspim 0.3.0 with top-k, on a planar array. Never regenerate it."""
    reader = RunReader(ROOT / "tests/data/run_format_3")
    summary = reader.read_outcome()
    model = load_model(reader.get_model_path())
    assert (summary.probes, reader.settings.tx_rows) == (8, 2)
    assert reader.read_baselines().probing.schemes["model"].held_out_quality == pytest.approx(summary.held_out_quality)
    assert 0 < sum(row.airtime_seconds for row in reader.read_rounds()) < summary.airtime_seconds
    channels = api.simulate(200, users=2, tx_antennas=16, tx_rows=2, rx_antennas=2).reshape(-1, 2, 16)
    powers = (np.abs(channels @ api.probes(model)) ** 2).sum(axis=1) / reader.settings.pilot_noise + 2
    first_precoders = api.precoders_from_powers(powers, model)[..., :1]
    assert (
        np.mean(np.linalg.norm(channels @ first_precoders, axis=(1, 2)) ** 2) > 0.45
    )  # A random beam has a mean gain of 1/16.


def test_format_4_run_loads():
    """Written by fedspim 0.5.0 on a list of paths, and resumed with another quorum. Never regenerate it."""
    reader = RunReader(ROOT / "tests/data/run_format_4")
    summary = reader.read_outcome()
    assert (reader.settings.train_on, reader.settings.weighting) == ("estimates", "dataset")
    assert summary.outage_fraction == pytest.approx(3 / 104)
    assert any("quorum = 0.5 in place of 1, from round 5" in warning for warning in summary.warnings)
    assert list(reader.read_baselines().probing.quality_by_symbols) == [10, 20]
    assert [channels.digest for channels in load_stored_datasets(reader, None)] == summary.data_digests
    assert api.probes(load_model(reader.get_model_path())).shape == (16, 6)


def test_concurrent_runs_get_distinct_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({create_run(Settings(), None).directory for _ in range(5)}) == 5


def test_incomplete_last_row_of_active_run_is_skipped(run_directory):
    (run_directory / "summary.json").unlink()
    transform_file(run_directory / "rounds.csv", lambda text: text[:-3])
    assert len(RunReader(run_directory).read_rounds()) == 30


def test_rounds_csv_accepts_bom_and_crlf(run_directory):
    transform_file(run_directory / "rounds.csv", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n").rstrip())
    assert repr(RunReader(run_directory).read_rounds()) == repr(RunReader(FORMAT_1).read_rounds())


@pytest.mark.parametrize(
    ("name", "transform", "cause"),
    [
        ("rounds.csv", lambda text: text.replace(b"\n2,2,", b"\n2,x,"), "line 4: users"),
        ("rounds.csv", lambda text: text[: text.index(b"\n9,")], "rounds 0 to 30"),
        ("summary.json", lambda text: text[:50], "summary.json is damaged"),
        ("summary.json", lambda text: text.replace(b'"format_version": 1', b'"format_version": 9'), "upgrade"),
        ("model.safetensors", lambda text: text[:-10], "model.safetensors is damaged"),
    ],
)
def test_corrupt_file_error_names_cause(run_directory, name, transform, cause):
    transform_file(run_directory / name, transform)
    reader = RunReader(run_directory)
    with pytest.raises(FedspimError, match=cause):
        read_all_files(reader)


def test_truncated_config_is_rejected(run_directory):
    transform_file(run_directory / "config.toml", lambda text: text[: text.index(b"dropout")])
    with pytest.raises(FedspimError, match="damaged"):
        RunReader(run_directory)


def test_manual_describes_every_record_field():
    manual = (ROOT / "docs/log.md").read_text(encoding="utf-8")
    assert [name for name in (*Round.model_fields, *Summary.model_fields) if f"`{name}`" not in manual] == []
