"""Finished prediction and tracking runs of format 4, on simulated users, must open, report and predict."""

import numpy as np
import pytest

from fedspim import api
from fedspim.report.runs import load_run
from fedspim.runs.reader import RunReader
from fedspim.workflows.score_rsrp import score_rsrp_run
from support import ROOT, write_report
from support.pages import read_page_text
from support.rsrp import PRESETS, create_sweeps, replay_tracker


def get_run_directory(preset):
    return ROOT / f"tests/data/{preset}_format_4"


@pytest.mark.parametrize("preset", PRESETS)
def test_stored_run_is_reported(tmp_path, preset):
    run = load_run(get_run_directory(preset), "run")
    assert (run.settings.model, len(run.rounds), len(run.baselines.rsrp_schemes)) == (preset, 21, 3)
    write_report([get_run_directory(preset)], tmp_path / "page.html")
    text = read_page_text(tmp_path / "page.html")
    for fragment in (f"Top-1 {run.summary.top1:.3f}", "A held-out pass", *run.baselines.rsrp_schemes):
        assert fragment in text


@pytest.mark.parametrize("preset", PRESETS)
def test_stored_model_repeats_its_scores(preset):
    """A model also depends on its module's constants. Changing one needs a new model name."""
    run = RunReader(get_run_directory(preset))
    stored = run.read_outcome().accuracy
    accuracy = score_rsrp_run(run, None, {}).schemes["The model"].accuracy
    assert (accuracy.scored_slots, accuracy.top1) == (stored.scored_slots, stored.top1)
    assert accuracy.beams_per_slot == pytest.approx(stored.beams_per_slot)
    assert accuracy.rsrp_difference_db == pytest.approx(stored.rsrp_difference_db, rel=1e-3)


def test_stored_predictor_measures_its_set_b_and_predicts():
    model = api.load_model(get_run_directory("prediction"))
    set_b = api.get_measured_beams(model)
    assert set_b.tolist() == load_run(get_run_directory("prediction"), "run").summary.set_b
    ranking = api.predict_beams(create_sweeps(set_b)[:, set_b], model)
    assert (np.sort(ranking) == np.arange(16)).all()
    assert np.abs(ranking[:, 0] - set_b).mean() <= 2


def test_stored_tracker_follows_its_held_out_pass():
    held_out_pass = load_run(get_run_directory("tracking"), "run").baselines.held_out_pass
    _, rankings = replay_tracker(api.load_model(get_run_directory("tracking")), -np.array(held_out_pass.gaps_db))
    assert np.abs(rankings[:, 0] - held_out_pass.predicted_beams).mean() < 1
