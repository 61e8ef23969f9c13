import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedspim import api
from fedspim.beamforming.mo.design import design_adaptive
from fedspim.beamforming.rate_allocation import allocate_gaussian
from fedspim.config.groups import DesignSettings
from fedspim.radio.arrays import BeamPairs, Beams, hermitian, map_beam_arrays, steering_vectors
from fedspim.radio.channel import draw_complex_normal


def test_probabilities_match_grid_search(monkeypatch):
    monkeypatch.setattr("fedspim.beamforming.rate_allocation._LEAKAGE", 0)  # The grid search has no other users.
    beams = BeamPairs(steering_vectors(np.array([[0.1, 0.6]]), 32), steering_vectors(np.array([[0.0, 0.5]]), 8))
    channel = beams.combiners * np.sqrt([0.8, 0.2]) @ hermitian(beams.precoders)
    probabilities, *_ = allocate_gaussian(channel, beams, np.array([20.0]))

    def compute_rate(first_probability):
        repeated = map_beam_arrays(
            lambda array: array.repeat(5000, axis=0),
            Beams(*beams, np.array([[first_probability, 1 - first_probability]])),
        )
        return api.spectral_efficiency(channel.repeat(5000, axis=0), repeated).total.mean()

    assert compute_rate(probabilities[0, 0]) > max(map(compute_rate, [0.5, 0.6, 0.7, 0.8, 0.9, 1])) - 0.01
    assert compute_rate(probabilities[0, 0]) > max(compute_rate(0.5), compute_rate(1)) + 0.2


@given(st.integers(1, 5), st.integers(4, 12), st.integers(1, 4), st.floats(-50, 100), st.integers(0, 99))
def test_any_channel_yields_analog_beams_and_distribution(rx_antennas, tx_antennas, paths, snr_db, seed):
    channels = draw_complex_normal((3, rx_antennas, tx_antennas), np.random.default_rng(seed))
    channels[1] = 0
    channels[2] = 1
    beams = design_adaptive(channels, DesignSettings(paths=paths, snr_db=snr_db))
    np.testing.assert_allclose(np.abs(beams.precoders), np.full((3, tx_antennas, paths), tx_antennas**-0.5))
    np.testing.assert_allclose(np.abs(beams.combiners), np.full((3, rx_antennas, paths), rx_antennas**-0.5))
    np.testing.assert_allclose(beams.probabilities.sum(axis=1), 1)
    assert beams.probabilities.min() >= 0
    assert beams.probabilities[1:, 0].tolist() == [1, 1]
