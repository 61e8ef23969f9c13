"""The Python API, which docs/api.md describes. Only the names in `__all__` are stable."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedspim.api.beams import Efficiency, baseband, design, fft_rule, one_beam, spectral_efficiency
from fedspim.api.channels import noisy_estimates, read_channels, simulate
from fedspim.api.errors import error_rates
from fedspim.api.probing import precoders_from_powers, probes
from fedspim.api.rsrp import BeamTracker, get_measured_beams, predict_beams
from fedspim.api.training import Training, load_model, load_plugin, train
from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import DesignSettings, Settings
from fedspim.config.plugin_settings import register_setting
from fedspim.core.errors import FedspimError
from fedspim.evaluation.scheme import register_scheme
from fedspim.radio.arrays import Beams, phases_of, steering_vectors
from fedspim.radio.cell import Cell, register_channel_model
from fedspim.radio.channel import Channels
from fedspim.radio.error_counts import ErrorRates
from fedspim.radio.paths import Paths

if TYPE_CHECKING:
    from fedspim.api.torch_parts import (
        Algorithm,
        Compressor,
        FedAvg,
        FedSgd,
        Learner,
        Network,
        PowerNetwork,
        PredictionNetwork,
        TrackingNetwork,
        Update,
        mean_update,
        register_algorithm,
        register_model,
    )

__all__ = [
    "Algorithm",
    "BeamTracker",
    "Beams",
    "Cell",
    "Channels",
    "Compressor",
    "DesignSettings",
    "Efficiency",
    "ErrorRates",
    "FedAvg",
    "FedSgd",
    "FedspimError",
    "Learner",
    "Network",
    "Paths",
    "PowerNetwork",
    "PredictionNetwork",
    "Settings",
    "Sounding",
    "TrackingNetwork",
    "Training",
    "Update",
    "baseband",
    "design",
    "error_rates",
    "fft_rule",
    "get_measured_beams",
    "load_model",
    "load_plugin",
    "mean_update",
    "noisy_estimates",
    "one_beam",
    "phases_of",
    "precoders_from_powers",
    "predict_beams",
    "probes",
    "read_channels",
    "register_algorithm",
    "register_channel_model",
    "register_model",
    "register_scheme",
    "register_setting",
    "simulate",
    "spectral_efficiency",
    "steering_vectors",
    "train",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import torch on the first use of a name that needs it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("fedspim.api.torch_parts"), name)
