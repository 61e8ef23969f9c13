"""Pin the weights and summaries of five presets, so that a refactoring cannot change a result unnoticed.

The files in tests/data/golden are from release 0.5.0. Replace one only with a change that is meant to alter results.
"""

import json

import numpy as np
import pytest

from fedspim import api
from support import ROOT

GOLDEN_DIRECTORY = ROOT / "tests/data/golden"
SCORING = {"trials": 40, "round_trials": 4}
OVERRIDES_BY_PRESET = {
    "default": {"rounds": 10},
    "lean": {"users": 4, "local_steps": 20},
    "uncalibrated": {"rounds": 5, "users": 4},
    "probing": {"rounds": 5, "users": 2, "channels_per_user": 100, "batch_size": 80},
    "paper": {"rounds": 2, "users": 2, "channels_per_user": 10, "batch_size": 8, "hidden_units": 8, "tx_antennas": 16},
}
WEIGHT_SAMPLE_SIZE = 4000


def train_preset(preset):
    """Return up to `WEIGHT_SAMPLE_SIZE` evenly spaced weights, and the summary without its time and versions."""
    run = api.train(preset=preset, **SCORING, **OVERRIDES_BY_PRESET[preset])
    weights = run.model.weights()
    return weights[:: len(weights) // WEIGHT_SAMPLE_SIZE + 1], run.summary.model_dump(exclude={"seconds", "libraries"})


@pytest.mark.parametrize("preset", OVERRIDES_BY_PRESET)
def test_preset_matches_golden_result(preset):
    """Results repeat bit for bit on one kind of processor. The tolerances allow for another's rounding."""
    weights, summary = train_preset(preset)
    expected_weights = np.load(GOLDEN_DIRECTORY / f"{preset}.npy")
    assert np.linalg.norm(weights - expected_weights) < 0.005 * np.linalg.norm(expected_weights)
    expected_summary = json.loads((GOLDEN_DIRECTORY / f"{preset}.json").read_text())
    assert len(summary.pop("warnings")) == len(expected_summary.pop("warnings"))
    for key, expected in expected_summary.items():
        is_measured = np.asarray(expected).dtype.kind == "f"
        assert summary[key] == (pytest.approx(expected, rel=0.005) if is_measured else expected), key
