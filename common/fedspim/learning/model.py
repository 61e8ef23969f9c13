"""What federation needs of any model: layers whose hidden units can be dropped, and flat weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedspim.config.groups import Settings, TrainingSettings
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import Registry
from fedspim.core.seeds import Stream, create_rng

# Builds the trainable layers with this many hidden units. An `nn.Dropout` follows each layer that has them.
Layers = Callable[[int], nn.Module]


class DropoutScaling(nn.Module):
    """Replaces `nn.Dropout`. A sub-network simply lacks its dropped units, so only the scaling is left."""

    scale = 1.0
    unit_axis: int | None = None  # Of its input. None after a layer of fixed width, where no unit is dropped.

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden if self.scale == 1 else hidden * self.scale


class Model(nn.Module, ABC):
    """It is built with `settings.hidden_units` units for the base station, and with fewer as a user's sub-network."""

    prefers_gpu: ClassVar[bool] = False

    def __init__(self, settings: Settings, units: int, own_layers: Layers | None = None) -> None:
        """`own_layers` builds the layers in place of `default_layers`."""
        super().__init__()
        if isinstance(own_layers, nn.Module):
            raise FedspimError("`layers` is a function that builds the module for a number of units, and not a module")
        self.settings = settings
        self.units = units
        self.custom_layers = own_layers
        self.layers = (own_layers or self.default_layers)(units)
        for path, module in list(self.layers.named_modules(remove_duplicate=False)):
            if isinstance(module, nn.Dropout | nn.Dropout1d | nn.Dropout2d | nn.Dropout3d):
                self.layers.set_submodule(path, DropoutScaling())

    @classmethod
    def create(cls, settings: Settings, units: int, layers: Layers | None = None) -> Self:
        """Return a model of `units` hidden units, with random weights from the run's seed."""
        with seed_torch(create_rng(settings.seed, Stream.WEIGHTS)):
            model = cls(settings, units, layers)
        model.eval()  # Any randomness of its own would make training and use differ, and a seed mean nothing.
        return model.cuda() if model.prefers_gpu and torch.cuda.is_available() else model

    @classmethod
    def require_suitable(cls, settings: TrainingSettings) -> None:
        """Raise if the model cannot be built for `settings`. This is called before a run's directory is created."""

    @abstractmethod
    def default_layers(self, units: int) -> nn.Module:
        """Return the trainable layers with `units` hidden units, and an `nn.Dropout` after each layer that has them."""

    @abstractmethod
    def compute_example_loss(self) -> Tensor:
        """Return the loss on one fixed example, by which the placement of the dropout layers is checked."""

    def prepare(self) -> None:
        """Improve the random first weights, with no data. This is skipped for a model that is loaded."""

    @property
    def is_built_in(self) -> bool:
        return not self.custom_layers and self.settings.model not in MODELS.get_plugin_digests()

    @cached_property
    def parameter_list(self) -> list[nn.Parameter]:
        """`parameters()` walks through all modules on each call, which would take a tenth of a small step."""
        return list(self.parameters())

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameter_list)

    def weights(self) -> NDArray[np.float32]:
        """Return all parameters as one flat vector, in the order of `named_parameters`."""
        return nn.utils.parameters_to_vector(self.parameter_list).detach().cpu().numpy()

    def set_weights(self, weights: NDArray[np.float32]) -> None:
        """Copy the flat `weights` into the parameters."""
        vector = torch.tensor(weights, device=self.parameter_list[0].device)
        nn.utils.vector_to_parameters(vector, self.parameter_list)


MODELS = Registry[type[Model]]("model")


def register_model[M: type[Model]](name: str) -> Callable[[M], M]:
    """Decorate a subclass of one of the API's networks, which `model = name` then chooses."""
    return MODELS.create_subclass_decorator(name, Model)


@contextmanager
def seed_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's global generator from `rng`, for layers and losses, and restore the caller's state afterwards."""
    state = torch.get_rng_state()
    torch.default_generator.manual_seed(int(rng.integers(2**63)))
    try:
        yield
    finally:
        torch.set_rng_state(state)
