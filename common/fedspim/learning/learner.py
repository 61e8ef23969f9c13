"""Compute a network's gradients on a dataset, whose batches stay opaque."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from fedspim.learning.dropout import SubnetworkCache
from fedspim.learning.model import Model


class TrainingData(Protocol):
    """A task's dataset. It yields a batch in parts, each as its sample count and its summed loss."""

    user: int

    def prepare(self, network: Any, /) -> None:
        """Compute what `network`'s loss needs of the data, once for all steps."""

    def iter_training_losses(self, network: Any, step: int, batch_size: int, /) -> Iterator[tuple[int, Tensor]]: ...

    def iter_held_out_losses(self, network: Any, /) -> Iterator[tuple[int, Tensor]]: ...


class Learner:
    """What an algorithm's `local_update` gets: the client's index `user`, its `network`, and `gradient`."""

    def __init__(
        self, network: Model, data: TrainingData, batch_size: int, subnetworks: SubnetworkCache | None = None
    ) -> None:
        """`subnetworks` are those of the full network, if `network` is one of them."""
        data.prepare(network)
        self.user = data.user
        self.network = network
        self._data = data
        self._batch_size = batch_size
        self._subnetworks = SubnetworkCache(network) if subnetworks is None else subnetworks
        self._totals_by_step: dict[int, tuple[int, float]] = {}  # The sample count and the summed loss

    def gradient(self, weights: Tensor, step: int, units: int | None = None) -> Tensor:
        """Return the mean gradient at the flat `weights`, over the batch of `step`, which counts from 1.

        With `units`, it is the gradient of the network of only that many first units, and zero for the others.
        """
        if units is None or units == self.network.units:
            return self._compute_gradient(self.network, weights, step)
        narrow = self._subnetworks[units]
        indices = np.searchsorted(self._subnetworks[self.network.units].first_positions, narrow.first_positions)
        gradient = torch.zeros_like(weights)
        gradient[indices] = self._compute_gradient(narrow.network, weights[indices], step)
        return gradient

    def pop_progress(self) -> tuple[int, float]:
        """Return the number of samples used since the last call, and their mean loss."""
        totals = list(self._totals_by_step.values())
        self._totals_by_step.clear()
        return _compute_mean_loss(totals)

    @torch.no_grad()
    def compute_held_out_loss(self, network: Model) -> tuple[int, float]:
        """Return the number of held-out samples, and the mean loss of `network` on them."""
        return _compute_mean_loss([(count, loss.item()) for count, loss in self._data.iter_held_out_losses(network)])

    def _compute_gradient(self, network: Model, weights: Tensor, step: int) -> Tensor:
        network.set_weights(weights.numpy())
        parameters = network.parameter_list
        for parameter in parameters:
            parameter.grad = None
        sample_count = 0
        total_loss = 0.0
        for count, loss in self._data.iter_training_losses(network, step, self._batch_size):
            torch.autograd.backward(loss)
            sample_count += count
            total_loss += loss.item()
        self._totals_by_step.setdefault(step, (sample_count, total_loss))
        parts = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
        return torch.cat([part.flatten() for part in parts]).cpu() / sample_count


def _compute_mean_loss(totals: list[tuple[int, float]]) -> tuple[int, float]:
    sample_count = sum(count for count, _ in totals)
    return sample_count, sum(loss for _, loss in totals) / max(sample_count, 1)
