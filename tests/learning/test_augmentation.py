import numpy as np
import pytest
import torch

from fedspim.client.user import User
from fedspim.config.groups import Settings
from fedspim.learning.augmentation import apply_phase_ramp
from fedspim.radio.arrays import ensure_subcarrier_axis, estimate_direction, hermitian
from support import simulate_dataset

TINY = {"users": 2, "channels_per_user": 40, "tx_antennas": 16, "rx_antennas": 4}


@pytest.mark.parametrize("overrides", [{}, {"tx_rows": 2, "rx_rows": 2}, {"subcarriers": 3}])
def test_phase_ramp_preserves_effective_channel(overrides):
    def compute_effective(channels, beams):
        return hermitian(beams.combiners)[:, None] @ ensure_subcarrier_axis(channels) @ beams.precoders[:, None]

    settings = Settings(**TINY | overrides)
    dataset = simulate_dataset(settings, 0)
    channels, labels = apply_phase_ramp(dataset.channels, dataset.labels, settings, np.random.default_rng(0))
    assert not np.allclose(channels, dataset.channels)
    np.testing.assert_allclose(
        compute_effective(channels, labels), compute_effective(dataset.channels, dataset.labels), atol=1e-5
    )
    for shifted, original in zip(labels, dataset.labels, strict=True):
        np.testing.assert_allclose(abs(shifted), abs(original), rtol=1e-5)


def test_all_paths_shift_equally_within_turn_width():
    settings = Settings(**TINY, turn_width=0.1)
    dataset = simulate_dataset(settings, 0)
    _, labels = apply_phase_ramp(dataset.channels, dataset.labels, settings, np.random.default_rng(0))
    tx_shifts, rx_shifts = (
        estimate_direction(new) - estimate_direction(old) for new, old in zip(labels, dataset.labels, strict=True)
    )
    for shifts in (tx_shifts, rx_shifts):
        np.testing.assert_allclose(shifts[:, 0], shifts[:, 1], atol=1e-5)
        assert -0.1 <= shifts.min() < -0.07 < 0.07 < shifts.max() <= 0.1
    assert not np.allclose(tx_shifts, rx_shifts)


def test_augmentation_is_seeded_and_skips_validation():
    plain, augmented = (User(Settings(**TINY, turned_copies=enabled), 0).learner for enabled in (False, True))
    assert augmented.compute_held_out_loss(plain.network) == plain.compute_held_out_loss(plain.network)
    weights = torch.from_numpy(plain.network.weights())
    assert torch.equal(augmented.gradient(weights, 1), augmented.gradient(weights, 1))
    assert not torch.allclose(augmented.gradient(weights, 1), plain.gradient(weights, 1))
