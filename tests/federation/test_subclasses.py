"""The optimizer, defaults and state of a plugin's algorithm."""

from types import SimpleNamespace

import numpy as np
import pytest

from fedspim import api
from fedspim.config.resolution import load_config
from fedspim.server.station import BaseStation
from fedspim.workflows.in_process import train_in_process
from support.federations import TINY, create_tiny_settings, restore_plugin_registries


@pytest.fixture(autouse=True)
def _restore_registries():
    with restore_plugin_registries():
        yield


ADD_ONE = SimpleNamespace(initial_state=lambda _: {}, step=lambda weights, *_: weights.add_(1))


class AssignedOptimizer(api.FedSgd):
    def __init__(self, settings):
        super().__init__(settings)
        self.optimizer = ADD_ONE


class ClassOptimizer(api.FedSgd):
    optimizer = ADD_ONE


class WrappedOptimizer(api.FedSgd):
    def __init__(self, settings):
        super().__init__(settings)
        self.optimizer = SimpleNamespace(initial_state=self.optimizer.initial_state, step=self.optimizer.step)


@pytest.mark.parametrize("algorithm", [AssignedOptimizer, ClassOptimizer])
def test_plugin_keeps_its_optimizer(algorithm):
    api.register_algorithm("custom")(algorithm)
    expected = BaseStation(create_tiny_settings()).network.weights() + TINY["rounds"]
    np.testing.assert_allclose(
        train_in_process(create_tiny_settings(algorithm="custom")).weights(), expected, rtol=1e-6
    )


def test_wrapped_muon_keeps_the_parameter_layout():
    api.register_algorithm("custom")(WrappedOptimizer)
    expected = train_in_process(create_tiny_settings(optimizer="muon")).weights()
    np.testing.assert_array_equal(
        train_in_process(create_tiny_settings(algorithm="custom", optimizer="muon")).weights(), expected
    )


def test_plugin_loaded_after_parsing_inherits_defaults():
    config = load_config(assignments=["algorithm=custom"])
    api.register_algorithm("custom")(type("Custom", (api.FedAvg,), {}))
    assert config.resolve_settings().local_steps == 4


def test_reserved_state_name_is_rejected():
    members = {"initial_state": lambda _, weights: {"weights": weights.clone()}}
    api.register_algorithm("custom")(type("Custom", (api.FedAvg,), members))
    with pytest.raises(api.FedspimError, match="reserved name 'weights'"):
        BaseStation(create_tiny_settings(algorithm="custom", local_steps=2)).get_state()
