import itertools

import hypothesis
import numpy as np
import torch
from hypothesis import strategies as st

from fedspim.config.groups import Settings
from fedspim.learning.dropout import Subnetwork, draw_active_units, enable_per_sample_dropout
from fedspim.tasks.models import build_network


@hypothesis.given(st.integers(5, 40), st.floats(0, 0.85), st.integers(1, 999), st.integers(0, 7))
def test_positions_select_exactly_the_active_units(hidden_units, dropout, round_number, user):
    settings = Settings(hidden_units=hidden_units, dropout=dropout)
    full = build_network(settings)
    subnetwork = build_network(settings, settings.active_units)
    units = draw_active_units(settings, round_number, user)
    selected = full.weights()[Subnetwork(full).draw_positions(round_number, user)]
    assert len(set(units)) == settings.active_units
    assert len(selected) == len(subnetwork.weights())
    subnetwork.set_weights(selected)
    assert subnetwork.layers[0].weight.equal(full.layers[0].weight[units])
    assert subnetwork.layers[0].bias.equal(full.layers[0].bias[units])
    assert subnetwork.layers[-1].weight.equal(full.layers[-1].weight[:, units])


@hypothesis.given(
    st.sampled_from(["beamspace", "calibrating"]),
    st.integers(8, 4096),
    st.floats(0.1, 0.9),
    st.integers(2, 300),
    st.integers(0, 99),
)
def test_active_units_are_scaled_by_the_width_ratio(model, hidden_units, dropout, antennas, seed):
    settings = Settings(
        model=model, hidden_units=hidden_units, dropout=dropout, tx_antennas=antennas, users=1, seed=seed
    )
    assert Subnetwork(build_network(settings)).network.layers[2].scale == hidden_units / settings.active_units


def test_masks_are_distinct_uniform_and_reproducible():
    cases = itertools.product([Settings(seed=seed) for seed in range(2)], range(50), range(8))
    masks = [draw_active_units(*case) for case in cases]
    assert len({mask.tobytes() for mask in masks}) == 800
    np.testing.assert_allclose(np.bincount(np.concatenate(masks)) / 800, 0.5, atol=0.06)
    assert (draw_active_units(Settings(), 0, 0) == masks[0]).all()


def test_per_sample_dropout_is_random_and_unbiased():
    network = build_network(Settings(dropout=0.75))
    features = torch.linspace(0, 1, 56).reshape(1, 8, 7).expand(20_000, -1, -1)
    expected = network.layers(features[:1])[0]
    enable_per_sample_dropout(network, np.random.default_rng(0))
    outputs = network.layers(features)
    assert outputs.std(dim=0).min() > 0.05
    torch.testing.assert_close(outputs.mean(dim=0), expected, atol=0.01, rtol=0)
