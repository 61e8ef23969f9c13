"""A probing model: Heng and Andrews' network, from its description in "Grid-Free MIMO Beam Alignment through
Site-Specific Deep Learning". It learns the probes, and three layers that map their powers to a beam.

fedspim centralized --plugin scripts/examples/grid_free.py --preset probing --config scripts/examples/grid_free.toml
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedspim import api

PHASE_SCALE = 15.0  # The phases learn this many times as fast as the layers.


def normalize_modulus(vectors: Tensor) -> Tensor:
    """Return the unit-norm analog beams with the phases of `vectors` [..., N_T, beams]."""
    return torch.sgn(vectors + 1e-12) / torch.tensor(vectors.shape[-2]).sqrt()


@api.register_model("grid_free")
class GridFree(api.PowerNetwork):
    """The original has 5 N_T hidden units and paths = 1. With more paths, it predicts more candidate beams."""

    def __init__(self, settings: api.Settings, units: int, own_layers: None = None) -> None:
        super().__init__(settings, units, own_layers)
        self.phases = nn.Parameter(2 * torch.pi / PHASE_SCALE * torch.rand(settings.tx_antennas, self.probe_count))

    def default_layers(self, units: int) -> nn.Module:
        first = [nn.Linear(self.probe_count, units), nn.ReLU(), nn.Dropout()]
        second = [nn.Linear(units, units), nn.ReLU(), nn.Dropout()]
        return nn.Sequential(*first, *second, nn.Linear(units, 2 * self.settings.tx_antennas * self.settings.paths))

    def probes(self) -> Tensor:
        return normalize_modulus(torch.exp(1j * PHASE_SCALE * self.phases))

    def precoders(self, powers: Tensor) -> Tensor:
        amplitudes = nn.functional.normalize((powers + 1e-9).sqrt()) * self.probe_count**0.5
        outputs = self.layers(2 * (amplitudes - amplitudes.mean(dim=1, keepdim=True)))
        return normalize_modulus(torch.view_as_complex(outputs.view(len(powers), self.settings.tx_antennas, -1, 2)))

    def loss(self, channels: NDArray[np.complexfloating], targets: Tensor) -> Tensor:
        """Return the mean of 1 − max_m ‖H f_m‖² / ‖H‖². The MO labels in `targets` are unused."""
        matrices = torch.from_numpy(channels)
        rows = matrices.flatten(1, -2)
        received = torch.view_as_real(rows @ self.precoders(self.measure(matrices, self.probes())))
        energies = torch.view_as_real(rows).square().sum(dim=(1, 2, 3))
        return 1 - (received.square().sum(dim=(1, 3)).amax(dim=1) / energies.clamp(min=1e-30)).mean()
