"""The quantization of reports, and the NumPy form of the layers."""

import numpy as np
import pytest
import torch
from torch import nn

from fedspim.learning.model import DropoutScaling
from fedspim.tasks.models import build_network
from fedspim.tasks.rsrp.network import convert_layers, quantize_report
from support.rsrp import PRESETS, create_tiny_settings


@pytest.mark.parametrize("lower_edge_dbm", [-140, -97, -45])
@pytest.mark.parametrize("excess_db", [0, 0.3, 0.99])
def test_strongest_beam_has_steps_of_1_db(lower_edge_dbm, excess_db):
    """Each step of TS 38.133 includes its lower edge."""
    assert quantize_report(np.float32([-150, lower_edge_dbm + excess_db]))[1] == lower_edge_dbm + 0.5


@pytest.mark.parametrize("step", range(16))
def test_other_beams_have_16_steps_of_2_db(step):
    """DIFFRSRP_n of TS 38.133 stands for -2n ≥ ΔRSRP > -2n - 2."""
    report = quantize_report(np.float32([-80.25, *(-80.25 - 2 * step - np.array([0 if step else 0.01, 1, 1.99]))]))
    np.testing.assert_array_equal(report[0] - report[1:], 2 * step + 1)


def test_last_step_is_unbounded():
    np.testing.assert_array_equal(quantize_report(np.float32([0, -30, -32, -90])), [0.5, -30.5, -30.5, -30.5])


def test_rows_are_quantized_separately_and_undetected_beams_stay_undetected():
    report = quantize_report(np.float32([[-70.2, -np.inf, -75], [np.nan, 3.7, 3], [-np.inf] * 3, [np.nan] * 3]))
    np.testing.assert_array_equal(report, [[-70.5, -np.inf, -75.5], [np.nan, 3.5, 2.5], [-np.inf] * 3, [np.nan] * 3])
    assert report.dtype == np.float32


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("variant", ["default", "tanh", "output bias", "no hidden bias"])
def test_numpy_layers_equal_torch_layers(preset, variant):
    network = build_network(create_tiny_settings(preset))
    rng = np.random.default_rng(0)
    hidden, _, dropout, output = layers = network.layers
    assert isinstance(dropout, DropoutScaling)
    dropout.scale = 2.0
    if variant == "tanh":
        layers[1] = nn.Tanh()
    elif variant == "output bias":
        output.bias = nn.Parameter(torch.ones(output.out_features))
    elif variant == "no hidden bias":
        hidden.bias = None
    for parameter in layers.parameters():
        parameter.data = torch.from_numpy(rng.standard_normal(parameter.shape, np.float32))
    inputs = rng.standard_normal((3, 7, hidden.in_features), np.float32)
    input_matrix = rng.standard_normal((hidden.in_features, hidden.in_features), np.float32)
    linear_matrix = rng.standard_normal((hidden.in_features, output.out_features), np.float32)
    features = inputs @ input_matrix
    expected = layers(torch.from_numpy(features)).numpy(force=True) + features @ linear_matrix
    np.testing.assert_allclose(convert_layers(layers, input_matrix, linear_matrix)(inputs), expected, atol=1e-3)
