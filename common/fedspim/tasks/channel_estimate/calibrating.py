"""The beamspace network with a learned array model: a phase error and a position error for each antenna."""

import math

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from fedspim.config.groups import Settings
from fedspim.core.errors import FedspimError
from fedspim.learning.model import Layers, register_model
from fedspim.radio.arrays import BeamPairs, Complex, Real
from fedspim.radio.grid import Grid
from fedspim.tasks.channel_estimate.beamspace import BeamspaceNetwork
from fedspim.tasks.probing.directions import create_analog_beams

# Radians per unit of a weight, chosen so that a phase can move by π at the hidden layer's learning rate.
_PHASE_SCALE = 6.0
_SLOPE_SCALE = 4.0
_CALIBRATION_LOSS_WEIGHT = 10.0


@register_model("calibrating")
class CalibratingNetwork(BeamspaceNetwork):
    """Learns a(u)ₙ = exp(j (phaseₙ + slopeₙ u − π n u)) / √N, from the ideal array. No mask drops these weights."""

    def __init__(self, settings: Settings, units: int, own_layers: Layers | None = None) -> None:
        super().__init__(settings, units, own_layers)
        self.phases = nn.Parameter(torch.zeros(settings.tx_antennas))
        self.slopes = nn.Parameter(torch.zeros(settings.tx_antennas))
        self._bin_responses = torch.empty(0)  # [N_T, G], cached for `_cached_weights`
        self._cached_weights = torch.empty(0)

    def require_array(self, rx_antennas: int, tx_antennas: int) -> None:
        if tx_antennas != len(self.phases):
            raise FedspimError(f"the model is for one array of {len(self.phases)} antennas, not {tx_antennas}")

    @torch.no_grad()
    def transform_to_beamspace(self, rows: Complex) -> Tensor:
        weights = torch.cat([self.phases, self.slopes])
        if not weights.equal(self._cached_weights):
            self._bin_responses = self._steer(torch.from_numpy(self.get_grid(len(self.phases)).coordinates))
            self._cached_weights = weights
        return torch.from_numpy(rows) @ self._bin_responses

    @torch.no_grad()
    def compute_responses(self, coordinates: Real, antenna_count: int, dtype: DTypeLike = np.complex128) -> Complex:
        return self._steer(torch.from_numpy(coordinates).double()).numpy().astype(dtype, copy=False)

    def targets(self, labels: BeamPairs) -> Tensor:
        """Return the label precoders [n, N_T, M], because their coordinates depend on the current array model."""
        return torch.from_numpy(labels.precoders.astype(np.complex64))

    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        """Return the beamspace loss, plus a weighted mean of 1 − |fᴴ a|² for each label f and its nearest response."""
        coordinates = torch.from_numpy(self.estimate_coordinates(targets.numpy())).float()
        correlations = (self._steer(coordinates) * targets.conj()).sum(dim=1)
        beamspace_loss = super().loss(channels, coordinates)
        return beamspace_loss + _CALIBRATION_LOSS_WEIGHT * (1 - (correlations * correlations.conj()).real).mean()

    def _steer(self, coordinates: Tensor) -> Tensor:
        """Return a [..., N_T, M] at `coordinates` [..., M, D]. Positions are learned along the first axis only."""
        grid = self.get_grid(len(self.phases))
        directions = (2 * coordinates / torch.tensor(grid.shape) + 1) % 2 - 1
        ideal_slopes = -math.pi * torch.from_numpy(Grid(grid.antennas, 1).coordinates).float()
        phases = _PHASE_SCALE * self.phases[:, None]
        for axis in range(len(grid.shape)):
            slopes = ideal_slopes[:, axis] + (_SLOPE_SCALE * self.slopes if axis == 0 else 0)
            phases = phases + slopes[:, None] * directions[..., None, :, axis]
        return create_analog_beams(phases)
