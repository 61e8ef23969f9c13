"""Build the network that the `model` setting names."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

from fedspim.config.groups import Settings, TrainingSettings
from fedspim.core.errors import FedspimError
from fedspim.learning.model import MODELS, Layers
from fedspim.learning.network import Network
from fedspim.tasks.channel_estimate import beamspace, calibrating, paper  # noqa: F401  They register themselves.
from fedspim.tasks.probing import network  # noqa: F401
from fedspim.tasks.probing.power_network import PowerNetwork
from fedspim.tasks.rsrp import prediction, tracking  # noqa: F401
from fedspim.tasks.rsrp.network import RsrpNetwork


def require_fitting_task(settings: TrainingSettings) -> None:
    """Raise unless the model takes the input of the run's task."""
    MODELS[settings.model].require_suitable(settings)
    takes_rsrp = issubclass(MODELS[settings.model], RsrpNetwork)
    if takes_rsrp != bool(settings.measured_beams):
        requirement = "needs measured_beams, such as 8" if takes_rsrp else "takes no RSRP, and no measured_beams"
        raise FedspimError(f"model = {settings.model} {requirement}: see --preset prediction and --preset tracking")
    takes_powers = issubclass(MODELS[settings.model], PowerNetwork)
    if takes_powers != bool(settings.probes):
        requirement = (
            "needs probes, such as 16"
            if takes_powers
            else f"takes {'RSRP' if takes_rsrp else 'a whole estimate'}, and no probes"
        )
        raise FedspimError(f"model = {settings.model} {requirement}: --preset probing sets all that probing needs")


def build_network(settings: Settings, units: int | None = None, layers: Layers | None = None) -> Network:
    """Return the full network, or a sub-network of `units` hidden units, with random weights from the run's seed."""
    require_fitting_task(settings)
    return cast(Network, MODELS[settings.model].create(settings, units or settings.hidden_units, layers))


def create_initial_network(settings: Settings, layers: Layers | None = None) -> Network:
    """Return the full network with the weights that a run starts from."""
    model = build_network(settings, layers=layers)
    model.prepare()
    return model


def create_network_with_weights(settings: Settings, weights: NDArray[np.float32]) -> Network:
    """Return the full network with the flat `weights`."""
    model = build_network(settings)
    model.set_weights(weights)
    return model
