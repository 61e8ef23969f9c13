"""Simulated users move through the codebook at the link's SNR."""

import numpy as np
import pytest

from fedspim.config.presets import get_preset_values
from fedspim.config.resolution import check_settings
from fedspim.data.motion import require_motion
from fedspim.data.rsrp_simulation import simulate_table


def simulate_sequences(user=0, **overrides):
    table = simulate_table(check_settings(get_preset_values("tracking") | overrides), user)
    return table.training + table.held_out


def test_table_depends_only_on_the_seed_and_the_user():
    rows = np.concatenate(simulate_sequences())
    np.testing.assert_array_equal(np.concatenate(simulate_sequences(users=3)), rows)
    for other in (simulate_sequences(user=1), simulate_sequences(seed=1)):
        assert not np.array_equal(other[0][0], rows[0])


@pytest.mark.parametrize("seed", range(4))
def test_users_move_in_both_directions_at_plausible_speeds(seed):
    sequences = simulate_sequences(seed=seed)
    require_motion(sequences, "the simulation")
    best_beams = [rows.argmax(axis=1) for rows in sequences if len(rows) >= 20]
    velocities = np.array([np.median(beams[5:] - beams[:-5]) / 5 for beams in best_beams])
    assert velocities.min() < 0 < velocities.max()
    assert 0.2 <= abs(velocities).min() < abs(velocities).max() <= 3.5


def test_median_channel_has_unit_gain():
    powers = 10 ** (np.concatenate(simulate_sequences(pilot_length=0)) / 10)
    gains = powers.sum(axis=1) * 16 / 64  # The codebook is a tight frame.
    assert np.median(gains) == pytest.approx(1, rel=0.01)
    assert gains.max() > 10 * gains.min()


@pytest.mark.parametrize("row_count", [1, 4, 40, 1000])
def test_small_tables_have_their_size_and_a_held_out_sequence(row_count):
    table = simulate_table(check_settings(get_preset_values("tracking") | {"channels_per_user": row_count}), 0)
    assert table.row_count in (row_count, row_count - 1)
    assert table.training
    assert bool(table.held_out) == (row_count > 1)
    assert table.digest is None


def test_planar_wideband_arrays_with_errors_are_supported():
    overrides = {"tx_rows": 2, "rx_antennas": 2, "subcarriers": 3, "phase_error_deg": 10, "codebook_size": 48}
    rows = np.concatenate(simulate_sequences(**overrides))
    assert (rows.shape[1], rows.dtype) == (48, np.float32)
    assert np.isfinite(rows).all()
