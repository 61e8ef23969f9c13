"""The beamspace network after full training runs."""

import numpy as np
import pytest

from fedspim import api
from fedspim.config.groups import Settings
from fedspim.evaluation.scheme import Scheme
from fedspim.evaluation.schemes import get_scheme
from fedspim.evaluation.scoring import score_schemes
from fedspim.radio.arrays import compute_power, hermitian, steering_vectors
from fedspim.radio.cell import Cell
from fedspim.radio.channel import add_noise
from fedspim.radio.efficiency import compute_recovery
from fedspim.storage.model_file import load_model


@pytest.fixture(scope="module")
def trained(default_run):
    return load_model(default_run[0] / "model.safetensors")


def test_beams_are_shift_equivariant_and_scale_invariant(trained):
    channels = Cell(Settings()).draw(np.arange(8), np.random.default_rng(0)).matrices
    phase_ramp = steering_vectors(np.array([100 * 2 / 256]), 128) * 128**0.5
    shifted = trained.predict(channels * hermitian(phase_ramp) * (3 + 4j)).precoders
    assert (
        compute_power(hermitian(shifted) @ (trained.predict(channels).precoders * phase_ramp)).max(axis=2).min()
        > 1 - 1e-6
    )


@pytest.mark.parametrize("estimate_snr_db", [-15, -10, -5, 0, 30])
def test_network_matches_fft_rule_at_any_estimate_snr(trained, estimate_snr_db):
    settings = Settings(trials=250, estimate_snr_db=estimate_snr_db)
    baselines = [get_scheme(key) for key in ("fft_rule", "model_based")]
    scores = score_schemes(settings, [Scheme("", trained.predict_beams), *baselines])
    learned, rule, reference = (result.spectral_efficiency.mean() for result in scores)
    assert learned > rule - 0.005 * reference


@pytest.mark.parametrize(("rx_antennas", "paths"), [(1, 2), (1, 3), (2, 4)])
def test_training_reaches_reference_with_fewer_antennas_than_paths(rx_antennas, paths):
    run = api.train(users=4, rx_antennas=rx_antennas, paths=paths, rounds=25, trials=100, round_trials=10)
    assert run.rounds[0].round_quality < 0.6
    assert run.summary.quality > 0.99


@pytest.mark.parametrize(
    "overrides", [{"random_path_phases": True}, {"tx_antennas": 64, "rx_antennas": 4}, {"tx_antennas": 256}]
)
def test_trained_model_generalizes_to_other_channels(trained, overrides):
    channels = Cell(Settings(**overrides)).draw(np.arange(400) % 8, np.random.default_rng(0))
    assert compute_recovery(channels.departures, trained.predict(channels.matrices * 1e-30).precoders).mean() > 0.88


def test_single_path_attracts_both_beams(trained):
    rng = np.random.default_rng(0)
    channels = Cell(Settings(paths=1)).draw(np.arange(400) % 8, rng)
    precoders = trained.predict(add_noise(channels.matrices, 10, rng)).precoders
    assert compute_power(hermitian(channels.departures) @ precoders).min() > 0.8


@pytest.mark.parametrize("shape", [(1, 2), (3, 5), (9, 128)])
def test_zero_channel_gets_valid_beams(trained, shape):
    for beams in trained.predict(np.zeros((1, *shape), dtype=complex)):
        np.testing.assert_allclose(np.abs(beams), beams.shape[1] ** -0.5)
