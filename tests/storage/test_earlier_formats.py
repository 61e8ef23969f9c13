"""Before format 3, channels from files were normalized without path loss, and each subcarrier had separate beams."""

import shutil

import numpy as np
import pytest

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig, load_config
from fedspim.config.source import DataSource
from fedspim.data.splits import load_client_datasets
from fedspim.runs.reader import RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.workflows.stored_data import load_scoring_datasets
from support import ROOT


@pytest.fixture
def source(tmp_path):
    """A file of 20 channels with 3 subcarriers, whose gains span 60 dB."""
    channels = api.simulate(20, users=1, subcarriers=3)[:, 0] * np.logspace(-8, -5, 20)[:, None, None, None]
    np.save(tmp_path / "h.npy", channels)
    return DataSource(path=tmp_path / "h.npy", axes="n,f,rx,tx")


@pytest.fixture(params=[1, 2])
def run_directory(request, tmp_path, source):
    """An unfinished run of format 1 or 2, whose config names `source`."""
    directory = shutil.copytree(ROOT / f"tests/data/unfinished_format_{request.param}", tmp_path / "run")
    with (directory / "config.toml").open("a") as config_file:
        config_file.write(f'\n[data]\npath = "../h.npy"\naxes = "{source.axes}"\n')
    return directory


def compute_norms(client_datasets):
    channels = np.concatenate([dataset.get_true_channels() for dataset in client_datasets])
    return np.linalg.norm(channels, axis=(-2, -1))


def test_score_config_and_resume_read_file_as_stored_format_did(run_directory):
    request = load_config(config=run_directory / "config.toml")
    with reopen_run(UnresolvedConfig({}), run_directory) as writer:
        resumed_values = writer.settings.model_dump()
    for settings, client_datasets in (
        load_scoring_datasets(RunReader(run_directory), None, {}),
        load_client_datasets(request.data, request.values),
        load_client_datasets(request.data, resumed_values),
    ):
        assert (settings.path_loss, settings.subcarriers) == (False, 1)
        np.testing.assert_allclose(compute_norms(client_datasets), np.ones(60))


def test_path_loss_override_is_allowed_for_scoring_but_not_resuming(run_directory):
    _, client_datasets = load_scoring_datasets(RunReader(run_directory), None, {"path_loss": "true"})
    norms = compute_norms(client_datasets)
    assert norms.max() > 100 * norms.min()
    with pytest.raises(api.FedspimError, match="other settings: path_loss"):
        reopen_run(UnresolvedConfig({"path_loss": "true"}), run_directory)


@pytest.mark.parametrize("version", [1, 2])
def test_simulated_run_scores_new_file_with_path_loss_and_subcarriers(source, version):
    settings, client_datasets = load_scoring_datasets(RunReader(ROOT / f"tests/data/run_format_{version}"), source, {})
    assert settings.path_loss is True
    assert compute_norms(client_datasets).shape == (20, 3)
