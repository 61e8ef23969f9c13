"""A model with its own input features, loss and beams.

fedspim run --plugin scripts/examples/own_model.py --set model=example
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedspim import api

Complex = NDArray[np.complexfloating]
BINS_PER_ANTENNA = 4
TAP_COUNT = 9


def compute_spectrum(rows: Complex) -> Tensor:
    """Return N_T |row · a(u)|² [n, R, bins] for `rows` [n, R, N_T], on a grid of directions u."""
    spectrum: Tensor = torch.fft.fft(torch.from_numpy(rows.astype(np.complex64)), BINS_PER_ANTENNA * rows.shape[-1])
    return spectrum.real**2 + spectrum.imag**2


@api.register_model("example")
class PeakFinder(api.Network):
    """Scores every direction by the shape of the channel's spectrum around it."""

    def default_layers(self, units: int) -> nn.Module:
        return nn.Sequential(nn.Linear(TAP_COUNT, units), nn.Tanh(), nn.Dropout(), nn.Linear(units, 1))

    def compute_scores(self, channels: Complex) -> Tensor:
        """Return the logits [n, bins] for `channels` [n, N_R, N_T]."""
        spectrum = compute_spectrum(channels).sum(dim=1)
        spectrum = spectrum / spectrum.amax(dim=1, keepdim=True).clamp(min=1e-20)
        windows = torch.stack([spectrum.roll(shift - TAP_COUNT // 2, dims=1) for shift in range(TAP_COUNT)], dim=-1)
        scores: Tensor = self.layers(windows)[..., 0]
        return scores

    def targets(self, labels: tuple[Complex, Complex]) -> Tensor:
        """Return the bin [n, M] at which each MO precoder points."""
        precoders, _ = labels
        return compute_spectrum(precoders.mT.conj()).argmax(dim=-1)

    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        return -self.compute_scores(channels).log_softmax(dim=1).gather(1, targets).mean()

    def design(self, channels: Complex) -> tuple[Complex, Complex]:
        """Steer at the M highest peaks of the score, and combine with the phases of the received signal."""
        scores = self.compute_scores(channels)
        is_peak = (scores >= scores.roll(1, dims=1)) & (scores >= scores.roll(-1, dims=1))
        bins = scores.where(is_peak, -torch.inf).topk(self.settings.paths).indices.numpy()
        precoders = api.steering_vectors(2 * bins / scores.shape[1], channels.shape[-1])
        return precoders, api.phases_of(channels @ precoders)
