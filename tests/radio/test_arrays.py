import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedspim.radio.arrays import estimate_direction, normalize_matrices, phases_of, steering_vectors
from fedspim.radio.channel import draw_complex_normal


@given(st.floats(-0.999, 0.999), st.integers(2, 4096))
def test_steering_vector_matches_formula_and_direction_estimate(direction, antennas):
    vector = steering_vectors(np.array([direction]), antennas)
    expected = np.exp(-1j * np.pi * np.arange(antennas) * direction) / np.sqrt(antennas)
    np.testing.assert_allclose(vector[:, 0], expected, atol=1e-12)
    assert estimate_direction(vector)[0] == pytest.approx(direction, abs=1e-12)


def test_phases_have_constant_modulus_for_zero_entries():
    np.testing.assert_allclose(phases_of(np.array([[3j], [0], [-2], [1e-200]]))[:, 0], [0.5j, 0.5, -0.5, 0.5])


@given(st.integers(-300, 300))
def test_normalization_is_scale_invariant(exponent):
    channel = draw_complex_normal((3, 5), np.random.default_rng(0))
    np.testing.assert_allclose(normalize_matrices(channel * 10.0**exponent), channel / np.linalg.norm(channel))


def test_normalization_preserves_zero_channel():
    assert not normalize_matrices(np.zeros((1, 2, 3), dtype=np.complex64)).any()
