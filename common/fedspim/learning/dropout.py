"""Federated dropout: each client's mask of hidden units, and the weights of the sub-network that it selects."""

import copy
import math
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.core.seeds import Stream, create_rng
from fedspim.learning.model import DropoutScaling, Model, seed_torch
from fedspim.radio.arrays import Indices


def draw_active_units(settings: Settings, round_number: int, user: int, count: int | None = None) -> Indices:
    """Return the sorted hidden units [count] that `user` trains. `count` is not random, so neither is the overhead."""
    rng = create_rng(settings.seed, Stream.MASKS, round_number, user)
    return np.sort(rng.choice(settings.hidden_units, count or settings.active_units, replace=False))


class Subnetwork:
    """A network of fewer hidden units, and the positions of its weights in the full network.

    The axes that index hidden units are those on which the two networks' shapes differ. The sub-network's activations
    are scaled by `hidden_units` / `units`, so the full network needs no scaling.
    """

    def __init__(self, full: Model, units: int | None = None) -> None:
        """By default, `units` is the number that `dropout` retains."""
        self._settings = full.settings
        self._units = units or full.settings.active_units
        self.network = full.create(full.settings, self._units, full.custom_layers)
        self.weight_count = self.network.count_parameters()
        self._full_shapes = [parameter.shape for parameter in full.parameters()]
        self._unit_axes = [
            self._find_unit_axes(name, full_parameter.shape, parameter.shape)
            for (name, full_parameter), parameter in zip(
                full.named_parameters(), self.network.parameters(), strict=True
            )
        ]
        for name, _ in full.named_buffers():
            if "running_" in name:
                raise FedspimError(f"{name} would never be sent: use a normalization without running statistics")
        if self._units < full.settings.hidden_units:
            self._configure_scaling(full)

    def draw_positions(self, round_number: int, user: int) -> Indices:
        """Return the indices [weight_count] in the full network's flat weights that the mask of `user` selects."""
        return self._compute_positions(draw_active_units(self._settings, round_number, user, self._units))

    @cached_property
    def first_positions(self) -> Indices:
        """The indices [weight_count] in the full network's flat weights that the first `units` units select."""
        return self._compute_positions(np.arange(self._units))

    def _compute_positions(self, units: Indices) -> Indices:
        positions = []
        offset = 0
        for shape, axes in zip(self._full_shapes, self._unit_axes, strict=True):
            indices = np.arange(offset, offset + shape.numel()).reshape(shape)
            offset += shape.numel()
            for axis in axes:
                indices = indices.take(units, axis=axis)
            positions.append(indices.ravel())
        return np.concatenate(positions)

    def _find_unit_axes(self, name: str, full_shape: torch.Size, shape: torch.Size) -> list[int]:
        axes = [axis for axis in range(len(full_shape)) if full_shape[axis] != shape[axis]]
        if any((full_shape[axis], shape[axis]) != (self._settings.hidden_units, self._units) for axis in axes):
            raise FedspimError(f"each axis of {name} must have `units` entries, or not depend on `units`")
        return axes

    def _configure_scaling(self, full: Model) -> None:
        """Scale only the dropout layers whose input has a unit axis. With identical units, both losses must agree."""
        full_loss, full_shapes = self._trace_network(full)
        _, shapes = self._trace_network(self.network)
        for path in full_shapes:
            shape_pairs = zip(full_shapes[path], shapes[path], strict=True)
            distinct_axes = {tuple(self._find_unit_axes(path, *pair)) for pair in shape_pairs}
            if len(distinct_axes) > 1:
                raise FedspimError(f"{path} follows layers of different widths: give each its own nn.Dropout")
            if unit_axes := distinct_axes.pop():
                cast(DropoutScaling, full.get_submodule(path)).unit_axis = unit_axes[0]
                cast(DropoutScaling, self.network.get_submodule(path)).scale = self._settings.hidden_units / self._units
        scaled_loss, _ = self._trace_network(self.network)
        if not any(self._unit_axes) or not math.isclose(scaled_loss, full_loss, rel_tol=1e-4, abs_tol=1e-5):
            raise FedspimError("dropout needs one nn.Dropout between each layer of `units` outputs and the next layer")

    @torch.no_grad()
    def _trace_network(self, original: Model) -> tuple[float, dict[str, list[torch.Size]]]:
        """Return the loss of a copy whose hidden units are identical, and the input shapes of each dropout layer."""
        network = copy.deepcopy(original)
        for target, source, axes in zip(network.parameters(), self.network.parameters(), self._unit_axes, strict=True):
            first_unit = source[tuple(slice(1 if axis in axes else None) for axis in range(source.ndim))]
            # Positive, so that no ReLU hides a difference, and small where units are summed, so that no tanh saturates.
            target.copy_(first_unit.abs() / (self._settings.hidden_units**0.5 if any(axes) else 1))
        shapes = defaultdict(list)
        for path, module in network.named_modules():
            if isinstance(module, DropoutScaling):
                module.register_forward_pre_hook(lambda _, inputs, path=path: shapes[path].append(inputs[0].shape))
        with seed_torch(np.random.default_rng(0)):  # A loss that draws noise must draw the same for every network.
            return network.compute_example_loss().item(), shapes


class SubnetworkCache(dict[int, Subnetwork]):
    """The sub-networks of `full` by their number of hidden units, each built on first access."""

    def __init__(self, full: Model) -> None:
        super().__init__()
        self.full = full

    def __missing__(self, units: int) -> Subnetwork:
        return self.setdefault(units, Subnetwork(self.full, units))

    def find_by_weight_count(self, weight_count: int) -> Subnetwork | None:
        """Return the sub-network that has `weight_count` weights, or None if no width gives that number."""
        for subnetwork in self.values():
            if subnetwork.weight_count == weight_count:
                return subnetwork

        def count_weights(units: int) -> int:
            return self.full.create(self.full.settings, units, self.full.custom_layers).count_parameters()

        max_units = self.full.settings.hidden_units
        units = 1 + bisect_left(range(1, max_units + 1), weight_count, key=count_weights)
        return self[units] if units <= max_units and self[units].weight_count == weight_count else None


def enable_per_sample_dropout(network: Model, rng: np.random.Generator) -> None:
    """Give `network` standard dropout, with a new mask for each sample. Centralized training uses this."""
    dropout = network.settings.dropout
    Subnetwork(network)  # Sets the `unit_axis` of each dropout layer.

    def apply_mask(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (hidden,) = inputs
        shape = [size if axis in (0, layer.unit_axis) else 1 for axis, size in enumerate(hidden.shape)]
        return hidden * torch.from_numpy((rng.random(shape) >= dropout) / (1 - dropout)).to(hidden)

    for module in network.modules():
        if isinstance(module, DropoutScaling) and module.unit_axis is not None:
            module.register_forward_pre_hook(apply_mask)
