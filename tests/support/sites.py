"""A small site whose users stand along a few streets, and the settings that learn it in a second."""

from functools import cache

import numpy as np

from fedspim import api
from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings

TINY = {
    "users": 2,
    "tx_antennas": 32,
    "rx_antennas": 2,
    "probes": 4,
    "hidden_units": 8,
    "rounds": 2,
    "channels_per_user": 20,
    "batch_size": 16,
    "trials": 4,
    "round_trials": 2,
}
LEARNING = TINY | {"rounds": 30, "batch_size": 160}


def create_tiny_settings(**changes):
    return check_settings(get_preset_values("probing") | TINY | changes)


def create_single_path_channels(directions, rng):
    """[n, 2, 32], each of one path and of unit norm."""
    arrivals = api.steering_vectors(rng.uniform(-1, 1, (len(directions), 1)), 2)
    return arrivals @ api.steering_vectors(np.asarray(directions)[:, None], 32).conj().mT


def create_site(count, seed=0):
    """With path loss, around a median gain of 1."""
    rng = np.random.default_rng(seed)
    directions = rng.choice([-0.7, -0.55, 0.1, 0.6], count) + rng.uniform(-0.06, 0.06, count)
    return create_single_path_channels(directions, rng) * 10 ** (rng.uniform(-8, 8, (count, 1, 1)) / 20)


@cache
def train_site_model():
    return api.train(create_site(500), preset="probing", **LEARNING)


def receive_beams(channels, beams, rng, noise=0.01 / 16):
    """What each antenna receives of each beam, in units of its noise: [..., N_R, beams]."""
    waves = channels @ beams / noise**0.5
    return waves + (rng.normal(size=waves.shape) + 1j * rng.normal(size=waves.shape)) / 2**0.5


def compute_powers(waves):
    return np.square(np.abs(waves)).sum(axis=-2)
