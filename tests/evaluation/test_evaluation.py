import numpy as np
import pytest

from fedspim.config.groups import Settings
from fedspim.core.seeds import Stream
from fedspim.evaluation.statistics import compute_ci_half_width, compute_mean_ratio
from fedspim.evaluation.trials import draw_trials
from fedspim.radio.arrays import estimate_direction
from support import simulate_dataset


def test_test_trials_are_disjoint_from_training_and_round_trials():
    settings = Settings(users=1)
    streams = (Stream.TEST_TRIALS, Stream.ROUND_TRIALS)
    beams = [trials.truth.departures for stream in streams for trials in draw_trials(settings, stream, 500)]
    directions = [
        estimate_direction(precoders).ravel() for precoders in (*beams, simulate_dataset(settings, 0).labels.precoders)
    ]
    assert len(np.unique(np.concatenate(directions).round(10))) == 2 * (500 + 500 + 200)


def test_confidence_intervals_have_95_percent_coverage():
    rng = np.random.default_rng(0)
    reference = rng.normal(50, 3, (2000, 200))
    values = 0.9 * reference + rng.normal(0, 1, reference.shape)
    ratios, widths = np.transpose([compute_mean_ratio(*pair) for pair in zip(values, reference, strict=True)])
    assert np.mean(np.abs(ratios - 0.9) < widths) == pytest.approx(0.95, abs=0.02)
    assert np.mean(np.abs(values.mean(axis=1) - 45) < compute_ci_half_width(values)) == pytest.approx(0.95, abs=0.02)
