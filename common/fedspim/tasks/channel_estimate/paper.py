"""The paper's ten-layer network. docs/paper-network.md lists the choices where the paper is ambiguous."""

import numpy as np
import torch
from torch import Tensor, nn

from fedspim.core.errors import FedspimError
from fedspim.learning.model import register_model
from fedspim.learning.network import Network
from fedspim.radio.arrays import BeamPairs, Complex, estimate_direction, normalize_matrices, phases_of

_FILTER_COUNT = 128
_STRIDES = ((1, 4), (1, 4), (3, 3))  # They reduce 9 × 128 to the paper's 3 × 3.
_POOLED_SIZE = 3


@register_model("paper")
class PaperNetwork(Network):
    """Regresses the real and imaginary parts of a user's M beam pairs on the channel matrix."""

    prefers_gpu = True

    def default_layers(self, units: int) -> nn.Module:
        """Build three convolutions and two dense layers: [n, 3, N_R, N_T] → [n, 2 M (N_T + N_R)]."""
        layers: list[nn.Module] = []
        for depth, stride in enumerate(_STRIDES):
            layers.append(nn.Conv2d(_FILTER_COUNT if depth else 3, _FILTER_COUNT, 3, stride=stride, padding=1))
            # Per-sample normalization has no running statistics to transmit, and allows splitting a batch.
            layers += [nn.GroupNorm(1, _FILTER_COUNT), nn.ReLU(inplace=True)]
        layers += [nn.AdaptiveAvgPool2d(_POOLED_SIZE), nn.Flatten(), nn.Linear(_FILTER_COUNT * _POOLED_SIZE**2, units)]
        output_count = 2 * self.settings.paths * (self.settings.tx_antennas + self.settings.rx_antennas)
        return nn.Sequential(*layers, nn.ReLU(), nn.Dropout(), nn.Linear(units, output_count))

    def require_array(self, rx_antennas: int, tx_antennas: int) -> None:
        if (rx_antennas, tx_antennas) != (self.settings.rx_antennas, self.settings.tx_antennas):
            raise FedspimError(
                f"the paper's network takes only the {self.settings.rx_antennas} × {self.settings.tx_antennas} "
                f"channels it was built for, not {rx_antennas} × {tx_antennas}"
            )

    def get_batch_limit(self, rx_antennas: int, tx_antennas: int) -> int:
        return max(1, super().get_batch_limit(rx_antennas, tx_antennas) // 2)

    def forward(self, channels: Complex) -> Tensor:
        """Apply the layers to the real part, imaginary part and phase of `channels`, scaled to unit mean power."""
        scaled = (normalize_matrices(channels) * channels[0].size ** 0.5).astype(np.complex64)
        # With the planes last in memory, CPU convolutions need not reorder each layer's activations.
        planes = torch.from_numpy(np.stack([scaled.real, scaled.imag, np.angle(scaled)], axis=-1)).permute(0, 3, 1, 2)
        outputs: Tensor = self.layers(planes.to(next(self.parameters()).device))
        return outputs

    def targets(self, labels: BeamPairs) -> Tensor:
        """Return the labels' unit-modulus entries [n, 2 M (N_T + N_R)], as real and imaginary parts.

        Beam order and common phase are arbitrary, so the beams are sorted by direction, with a first entry of 1.
        """
        order = np.argsort(estimate_direction(labels.precoders), axis=-1)[:, None, :]
        entries = np.concatenate([beams / beams[:, :1] for beams in labels], axis=1)
        sorted_entries = np.take_along_axis(entries, order, axis=-1).astype(np.complex64, order="C")
        return torch.view_as_real(torch.from_numpy(sorted_entries)).flatten(1)

    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        """Return the mean of ‖output − target‖² / 2, as in the MATLAB regression layer that the paper used."""
        outputs = self.forward(channels)
        return (outputs - targets.to(outputs.device)).square().sum(dim=1).mean() / 2

    def design(self, channels: Complex) -> BeamPairs:
        """Return the analog beams with the phases of the outputs."""
        outputs = self.forward(channels).double().numpy(force=True).view(np.complex128)
        entries = outputs.reshape(len(channels), -1, self.settings.paths)
        precoders, combiners = np.split(entries, [self.settings.tx_antennas], axis=1)
        return BeamPairs(phases_of(precoders), phases_of(combiners))
