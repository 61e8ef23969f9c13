"""`score` for a model that learned from RSRP: which slots it scores, and which files it refuses."""

import shutil

import numpy as np
import pytest

from fedspim import api
from fedspim.config.presets import get_preset_values
from fedspim.config.source import DataSource
from fedspim.runs.reader import RunReader
from fedspim.tasks.factory import load_task_data
from fedspim.tasks.rsrp.task import RsrpTask
from fedspim.workflows.in_process import record_in_process
from fedspim.workflows.score_rsrp import score_rsrp_run
from support.rsrp import PRESETS, SIMULATED, SLOT_COUNT, TINY, create_passes, save_passes, train_on_passes

PASSES = create_passes()


def train_on_path(preset, path, **overrides):
    source = DataSource(path=path)
    settings, tables = load_task_data(source, get_preset_values(preset) | TINY | {"rounds": 1} | overrides)
    record_in_process(settings, path.parent / "run", tables, data=source)
    return RunReader(path.parent / "run")


def score_model(run, path=None, **overrides):
    """Return the model's accuracy, and whether its slots are known to be held out."""
    scores = score_rsrp_run(run, path and DataSource(path=path), overrides)
    return scores.schemes["The model"].accuracy, scores.is_held_out


def assert_same_accuracy(actual, expected):
    for name, value in expected.get_measures().items():
        assert getattr(actual, name) == pytest.approx(value), name


@pytest.fixture
def run(tmp_path):
    return train_on_path("prediction", save_passes(tmp_path / "table.npz", PASSES))


@pytest.mark.parametrize("preset", PRESETS)
def test_own_file_gives_summary_accuracy_beside_baselines(tmp_path, preset):
    run = train_on_path(preset, save_passes(tmp_path / "table.npz", PASSES))
    scores = score_rsrp_run(run, None, {})
    model, *baselines = scores.schemes.values()
    assert scores.is_held_out
    assert_same_accuracy(model.accuracy, run.read_outcome().accuracy)
    assert {scheme.accuracy.scored_slots for scheme in baselines} == {model.accuracy.scored_slots}


def test_copy_in_another_format_is_recognized(run, tmp_path):
    assert score_model(run, save_passes(tmp_path / "copy.csv", PASSES)) == score_model(run)


def test_other_file_is_scored_whole(run, tmp_path):
    passes = create_passes(3, seed=1)
    accuracy, is_held_out = score_model(run, save_passes(tmp_path / "other.npz", passes))
    assert not is_held_out
    assert_same_accuracy(accuracy, api.load_model(run.directory).compute_accuracy(passes))


def test_edited_own_file_is_rejected(run, tmp_path):
    save_passes(tmp_path / "table.npz", PASSES[::-1])
    with pytest.raises(api.FedspimError, match="no longer holds the sweeps"):
        score_model(run)


def test_file_of_another_codebook_is_rejected(run, tmp_path):
    with pytest.raises(api.FedspimError, match=r"20 beams.*codebook_size = 16"):
        score_model(run, save_passes(tmp_path / "other.npz", create_passes(codebook_size=20)))


def test_only_quantization_can_change(run, tmp_path):
    path = save_passes(tmp_path / "other.npz", create_passes(40, seed=1))
    assert score_model(run, path, quantize_reports="true") != score_model(run, path)
    with pytest.raises(api.FedspimError, match="measured_beams cannot change"):
        score_model(run, measured_beams="2")


def test_client_files_are_scored_on_their_held_out_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(RsrpTask, "compare_baselines", lambda *_: {})
    (directory := tmp_path / "clients").mkdir()
    paths = [save_passes(directory / f"{user}.npz", half) for user, half in enumerate(np.split(PASSES, 2))]
    run = train_on_path("tracking", directory)
    accuracy, is_held_out = score_model(run, paths[1])
    assert is_held_out
    assert_same_accuracy(accuracy, api.load_model(run.directory).compute_accuracy(PASSES[9:]))

    # A directory that mixes a client's file with an unknown one must not be scored on the run's training passes.
    mixed = shutil.copytree(directory, tmp_path / "mixed")
    save_passes(mixed / "1.npz", create_passes(5, seed=1))
    with pytest.raises(api.FedspimError, match=r"0\.npz"):
        score_model(run, mixed)


def test_run_on_arrays_needs_data(tmp_path):
    summary = train_on_passes("prediction", out=tmp_path / "run").summary
    run = RunReader(tmp_path / "run")
    with pytest.raises(api.FedspimError, match="give them with --data"):
        score_model(run)
    assert_same_accuracy(score_model(run, save_passes(tmp_path / "table.npz", PASSES))[0], summary.accuracy)


def test_run_without_held_out_passes_is_not_scored_on_training_passes(tmp_path):
    run = train_on_path("prediction", save_passes(tmp_path / "table.npz", PASSES), validation_fraction=0)
    with pytest.raises(api.FedspimError, match="no held-out slot"):
        score_model(run)


def test_simulated_run_is_scored_without_a_file_or_on_one(tmp_path):
    summary = api.train(preset="prediction", out=tmp_path / "run", **TINY | SIMULATED).summary
    run = RunReader(tmp_path / "run")
    assert_same_accuracy(score_model(run)[0], summary.accuracy)
    accuracy, is_held_out = score_model(run, save_passes(tmp_path / "table.npz", PASSES))
    assert (accuracy.scored_slots, is_held_out) == (len(PASSES) * SLOT_COUNT, True)
