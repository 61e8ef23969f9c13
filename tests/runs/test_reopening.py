"""The settings and data options that may options when a run is resumed or repeated."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from fedspim import api
from fedspim.config.resolution import UnresolvedConfig, format_config, load_config
from fedspim.config.source import DataSource
from fedspim.core.errors import describe_error
from fedspim.runs.reader import RunReader
from fedspim.runs.resuming import reopen_run
from fedspim.runs.writer import create_run
from fedspim.tasks.plugin_checks import require_registered
from fedspim.workflows.in_process import train_in_process
from support import ROOT, load_weights, resolve_settings
from support.federations import (
    TINY,
    CrashingTransport,
    KilledError,
    create_tiny_settings,
    create_users,
    resume_run,
    run_server,
    run_until_killed,
)

CHANGED_READING_OPTIONS = {
    "variable": "G",
    "axes": "n,tx,rx",
    "conjugate": True,
    "split": "random",
    "truth": Path("truth.npy"),
    "by_position": False,
}


def copy_format_3_run(tmp_path, **overrides):
    """Copy the unfinished sample run, with `overrides` in its config.toml."""
    run_directory = shutil.copytree(ROOT / "tests/data/unfinished_format_3", tmp_path / "run")
    config = run_directory / "config.toml"
    text = config.read_text()
    for key, value in overrides.items():
        text = re.sub(f"(?m)^{key} = .*$", f"{key} = {json.dumps(value)}", text)
    config.write_text(text)
    return run_directory


def start_run(run_directory, source):
    with create_run(create_tiny_settings(), run_directory, data=source):
        pass


@pytest.mark.parametrize("key", CHANGED_READING_OPTIONS)
def test_changed_reading_option_is_rejected(tmp_path, key):
    source = DataSource(path=Path("h.npz"), variable="H", axes="n,rx,tx")
    start_run(tmp_path, source)
    with pytest.raises(api.FedspimError, match="with other data"):
        reopen_run(UnresolvedConfig({}, source.model_copy(update={key: CHANGED_READING_OPTIONS[key]})), tmp_path)


@pytest.mark.parametrize("options", [{"conjugate": False}, {"truth_variable": "other"}])
def test_explicit_default_and_changed_truth_variable_are_rejected(tmp_path, options):
    start_run(tmp_path, DataSource(path=Path("h.npz"), conjugate=True, truth=Path("truth.npz")))
    with pytest.raises(api.FedspimError, match="with other data"):
        reopen_run(UnresolvedConfig({}, DataSource(path=Path("h.npz"), **options)), tmp_path)


@pytest.mark.parametrize("options", [{}, {"axes": "N, Rx, Tx", "split": "sector", "truth": Path("moved/truth.npy")}])
def test_moved_source_with_equivalent_options_is_accepted(tmp_path, options):
    start_run(tmp_path, DataSource(path=Path("h.npy"), axes="n,rx,tx", conjugate=True, truth=Path("truth.npy")))
    with reopen_run(UnresolvedConfig({}, DataSource(path=Path("moved/h.npy"), **options)), tmp_path) as writer:
        assert writer.settings == create_tiny_settings()


def test_invalid_data_table_lists_every_field(tmp_path):
    (tmp_path / "a.toml").write_text('[data]\npath = "h.npy"\naxis = "n"')
    with pytest.raises(api.FedspimError, match="axis: Extra") as failure:
        load_config(config=tmp_path / "a.toml")
    assert all(key in str(failure.value) for key in DataSource.model_fields)


def test_quorum_changes_are_recorded_with_first_round(tmp_path):
    settings = create_tiny_settings(quorum=1, rounds=6)
    run_until_killed(3, settings, tmp_path)
    remaining_clients = {0: create_users(settings)[0]}
    with pytest.raises(KilledError):
        run_server(reopen_run(UnresolvedConfig({"quorum": "0.5"}), tmp_path), CrashingTransport(remaining_clients, 5))
    summary = resume_run(tmp_path)
    assert json.loads((tmp_path / "setting_changes.json").read_text())["changes"] == [
        {"first_round": 3, "key": "quorum", "old": 1, "new": 0.5},
        {"first_round": 5, "key": "quorum", "old": 0.5, "new": 1},
    ]
    assert [row.users for row in RunReader(tmp_path).read_rounds()] == [0, 2, 2, 1, 1, 2, 2]
    assert "The run was resumed with quorum = 0.5 in place of 1, from round 3." in summary.warnings


def test_unchanged_settings_are_not_recorded(tmp_path):
    run_until_killed(3, create_tiny_settings(), tmp_path)
    resume_run(tmp_path, quorum="0.5")
    assert not (tmp_path / "setting_changes.json").exists()


def test_format_3_run_retains_legacy_defaults(tmp_path):
    run_directory = copy_format_3_run(tmp_path, algorithm="fedprox", local_steps=1, fit_to_link="turns", quorum=1.0)
    with reopen_run(load_config(assignments=["algorithm=fedprox", "quorum=0.5"]), run_directory) as writer:
        resumed_settings = writer.settings
    repeated = resolve_settings(config=run_directory / "config.toml")
    (tmp_path / "repeated.toml").write_text(format_config(repeated))
    for settings in (resumed_settings, repeated, resolve_settings(config=tmp_path / "repeated.toml")):
        require_registered(settings)
        assert (settings.local_steps, settings.weighting, settings.min_turn_share) == (1, "batch", 1)


def test_format_3_top_k_run_retains_learning_rate(tmp_path):
    run_directory = copy_format_3_run(tmp_path, algorithm="topk", learning_rate=0.04)
    with reopen_run(load_config(assignments=["algorithm=topk"]), run_directory) as writer:
        assert writer.settings.learning_rate == 0.04


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_model_has_legacy_training_settings(version):
    settings = api.load_model(ROOT / f"tests/data/run_format_{version}").settings
    assert (settings.weighting, settings.train_on) == ("batch", "given")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_run_in_non_utf8_directory_resumes_and_loads(tmp_path, monkeypatch):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    monkeypatch.chdir(directory)
    source = DataSource(path=Path("h.npy"), truth=Path("truth.npy"))
    run_until_killed(3, create_tiny_settings(), directory / "run", data=source)
    assert RunReader(directory / "run").data == source.to_absolute()
    resume_run(directory / "run")
    np.testing.assert_array_equal(load_weights(directory / "run"), train_in_process(create_tiny_settings()).weights())
    with pytest.raises(api.FedspimError, match="is not empty") as failure:
        api.train(**TINY, out=directory)
    assert "caf\\xe9" in describe_error(failure.value)


def test_exact_request_retains_defaults_of_earlier_format(tmp_path):
    run_directory = shutil.copytree(ROOT / "tests/data/unfinished_format_3", tmp_path / "run")
    current_values = RunReader(run_directory).settings.model_dump() | {"train_on": "estimates", "weighting": "dataset"}
    with reopen_run(UnresolvedConfig(current_values, exact=True), run_directory) as writer:
        assert (writer.settings.train_on, writer.settings.weighting) == ("given", "batch")
