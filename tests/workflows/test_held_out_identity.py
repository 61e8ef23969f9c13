"""`score` and `ber` call a position held out only if the run did not train on it."""

import json
import shutil

import numpy as np
import pytest

from fedspim import api
from fedspim.cli.output import format_run_scores
from fedspim.config.resolution import UnresolvedConfig
from fedspim.config.source import DataSource
from fedspim.data.splits import load_client_datasets
from fedspim.runs.reader import RunReader
from fedspim.workflows import ber
from fedspim.workflows.in_process import record_in_process
from fedspim.workflows.score import score_run
from fedspim.workflows.stored_data import load_scoring_datasets
from support import ROOT, SMALL_SETTINGS

VALUES = SMALL_SETTINGS | {"rounds": 1, "users": 2}


def create_channels(seed=0):
    """Return 60 channels, each of which is identified by its gain."""
    channels = api.simulate(30, users=2, tx_antennas=16, rx_antennas=4, seed=seed).reshape(60, 4, 16)
    return channels * 10 ** (np.arange(60) / 200)[:, None, None]


def get_position_ids(channel_sets):
    return {round(gain_db, 6) for channels in channel_sets for gain_db in channels.gains_db.ravel()}


def train_run(directory, data_path, stores_source=True):
    """Return the run and the ids of its held-out positions."""
    source = DataSource(path=data_path)
    settings, client_datasets = load_client_datasets(source, VALUES)
    record_in_process(settings, directory / "run", client_datasets, data=source if stores_source else None)
    return RunReader(directory / "run"), get_position_ids(
        channels.select_held_out(settings) for channels in client_datasets
    )


def get_scored_ids(run, source, overrides):
    settings, client_datasets = load_scoring_datasets(run, source, overrides)
    return get_position_ids(channels.select_held_out(settings) for channels in client_datasets)


def get_score_output(run, source=None):
    return format_run_scores(score_run(run.directory, source, {}))


@pytest.fixture
def trained_run(tmp_path):
    np.save(tmp_path / "site.npy", create_channels())
    return train_run(tmp_path, tmp_path / "site.npy")


@pytest.mark.parametrize(
    ("overrides", "split"),
    [({}, None), ({"seed": "7"}, None), ({"users": "3"}, None), ({"tx_rows": "2"}, None), ({}, "random")],
    ids=str,
)
@pytest.mark.parametrize("file_name", ["site.npy", "renamed.npy"])
def test_overrides_keep_held_out_positions(trained_run, tmp_path, overrides, split, file_name):
    run, expected = trained_run
    np.save(tmp_path / file_name, create_channels())
    assert len(expected) == 12
    assert get_scored_ids(run, DataSource(path=tmp_path / file_name, split=split), overrides) == expected


@pytest.mark.parametrize("overrides", [{}, {"seed": 1}])
def test_reordered_file_is_rejected(trained_run, tmp_path, overrides):
    run, _ = trained_run
    np.save(tmp_path / "site.npy", create_channels()[::-1])
    with pytest.raises(api.FedspimError, match="no longer holds the channels"):
        score_run(run.directory, None, overrides)
    with pytest.raises(api.FedspimError, match="no longer holds the channels"):
        ber.create_job(UnresolvedConfig(overrides), run, 10)


def test_other_file_is_not_labelled_held_out(caplog, trained_run, tmp_path):
    run, _ = trained_run
    np.save(tmp_path / "sorted.npy", create_channels()[::-1])
    assert "12 held-out channels" in get_score_output(run)
    assert "may include" not in caplog.text
    output = get_score_output(run, DataSource(path=tmp_path / "sorted.npy"))
    assert "held-out" not in output + caplog.text
    assert "may include some that it trained on" in caplog.text


def test_truth_file_can_be_added_after_training(tmp_path):
    np.save(tmp_path / "site.npy", api.noisy_estimates(create_channels(), 5))
    np.save(tmp_path / "truth.npy", create_channels())
    run, _ = train_run(tmp_path, tmp_path / "site.npy")
    source = DataSource(path=tmp_path / "site.npy", truth=tmp_path / "truth.npy")
    assert "12 held-out channels" in get_score_output(run, source)


def test_client_files_keep_held_out_positions(tmp_path):
    (tmp_path / "files").mkdir()
    for index, channels in enumerate(np.split(create_channels(), 2)):
        np.save(tmp_path / f"files/user{index}.npy", channels)
    run, expected = train_run(tmp_path, tmp_path / "files", stores_source=False)
    assert get_scored_ids(run, DataSource(path=tmp_path / "files"), {"seed": 3}) == expected
    one_file_ids = get_scored_ids(run, DataSource(path=tmp_path / "files/user1.npy"), {"users": 1, "seed": 3})
    assert len(one_file_ids) == 6
    assert one_file_ids < expected


def test_format_3_digest_matches(trained_run):
    run, expected = trained_run
    summary = json.loads((run.directory / "summary.json").read_text())
    summary["data_digests"] = [f"{summary['data_digests'][0][:16]}-sector-{user}" for user in range(2)]
    (run.directory / "summary.json").write_text(json.dumps(summary))
    assert get_scored_ids(run, None, {"seed": 1}) == expected


def test_validation_fraction_override_is_rejected(trained_run):
    with pytest.raises(api.FedspimError, match=r"validation_fraction = 0\.9 is not allowed"):
        load_scoring_datasets(trained_run[0], None, {"validation_fraction": "0.9"})


@pytest.mark.parametrize("override", ["probes=4", "model=beamspace", "paths=1", "channels_per_user=50"])
def test_probing_model_rejects_model_and_split_overrides(tmp_path, override):
    run = RunReader(shutil.copytree(ROOT / "tests/data/run_format_3", tmp_path / "run"))
    key, value = override.split("=")
    with pytest.raises(api.FedspimError, match=f"{key} = {value} is not allowed"):
        score_run(run.directory, None, {key: value})
    assert load_scoring_datasets(run, None, {key: str(getattr(run.settings, key))})[0] == run.settings
