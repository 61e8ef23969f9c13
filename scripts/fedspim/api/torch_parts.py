"""The API for the models and algorithms of plugins. Importing this module imports torch."""

import fedspim.tasks.models  # noqa: F401  Registers the built-in models before any plugin.
from fedspim.federation.algorithms import Algorithm, FedAvg, FedSgd, Update, mean_update, register_algorithm
from fedspim.federation.compression import Compressor
from fedspim.learning.learner import Learner
from fedspim.learning.model import register_model
from fedspim.learning.network import Network
from fedspim.tasks.probing.power_network import PowerNetwork
from fedspim.tasks.rsrp.prediction import PredictionNetwork
from fedspim.tasks.rsrp.tracking import TrackingNetwork

__all__ = [
    "Algorithm",
    "Compressor",
    "FedAvg",
    "FedSgd",
    "Learner",
    "Network",
    "PowerNetwork",
    "PredictionNetwork",
    "TrackingNetwork",
    "Update",
    "mean_update",
    "register_algorithm",
    "register_model",
]
