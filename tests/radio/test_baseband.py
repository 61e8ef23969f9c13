import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedspim.radio.arrays import phases_of
from fedspim.radio.baseband import compute_zero_forcing
from fedspim.radio.channel import draw_complex_normal


def draw_link(user_count, seed):
    """Return each user's row wᴴH, and the analog precoder F_RF."""
    rows = draw_complex_normal((user_count, 32), np.random.default_rng(seed))
    return rows, phases_of(rows.conj().T)


@given(st.integers(1, 8), st.integers(0, 999))
def test_zero_forcing_diagonalizes_with_unit_stream_power(user_count, seed):
    rows, analog = draw_link(user_count, seed)
    hybrid = analog @ compute_zero_forcing(rows @ analog, analog.conj().T @ analog)
    np.testing.assert_allclose(np.linalg.norm(hybrid, axis=0), 1)
    received = np.abs(rows @ hybrid)
    np.testing.assert_allclose(received, np.diag(np.diag(received)), atol=1e-7)
    assert np.diag(received).min() > 1


@given(st.lists(st.integers(-100, 100), min_size=4, max_size=4))
def test_zero_forcing_is_invariant_to_path_loss(exponents):
    rows, analog = draw_link(4, 0)
    effective = rows @ analog
    overlap = analog.conj().T @ analog
    scaled = effective * 10.0 ** np.array(exponents)[:, None]
    np.testing.assert_allclose(
        compute_zero_forcing(scaled, overlap), compute_zero_forcing(effective, overlap), atol=1e-12
    )


def test_shared_beam_does_not_interfere_with_other_users():
    rows, analog = draw_link(3, 0)
    rows[1] = rows[0]
    analog[:, 1] = analog[:, 0]
    hybrid = analog @ compute_zero_forcing(rows @ analog, analog.conj().T @ analog)
    np.testing.assert_allclose(np.linalg.norm(hybrid, axis=0), 1)
    received = np.abs(rows[2] @ hybrid)
    assert received[:2].max() < 1e-4 * received[2]


def test_blocked_user_gets_zero_power():
    rows, analog = draw_link(3, 0)
    rows[1] = 0
    hybrid = analog @ compute_zero_forcing(rows @ analog, analog.conj().T @ analog)
    np.testing.assert_allclose(np.linalg.norm(hybrid, axis=0), [1, 0, 1])
