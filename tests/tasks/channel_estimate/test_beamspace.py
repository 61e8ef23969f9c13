import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedspim.config.groups import Settings
from fedspim.radio.arrays import steering_vectors
from fedspim.tasks.models import build_network


@given(st.floats(-1, 1), st.integers(2, 300))
def test_estimated_coordinates_match_label_direction(direction, antennas):
    (coordinates,) = build_network(Settings()).estimate_coordinates(
        steering_vectors(np.array([[direction]]), antennas)
    )[0]
    assert (coordinates / antennas - direction + 1) % 2 - 1 == pytest.approx(0, abs=1e-9)


def test_build_network_preserves_global_rng():
    before = torch.get_rng_state()
    first, again, other = (build_network(Settings(seed=seed)).weights() for seed in (1, 1, 2))
    assert torch.get_rng_state().equal(before)
    assert (first == again).all()
    assert (first != other).all()
