"""The base class of models that choose beams from the received powers of P probes."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from fedspim.beamforming.sounding import Sounding
from fedspim.config.groups import DesignSettings
from fedspim.core.batching import iter_batches
from fedspim.core.errors import FedspimError
from fedspim.learning.network import Network
from fedspim.radio.arrays import AnyBeams, BeamPairs, Complex, Real

_INFERENCE_BATCH_SIZE = 512  # Small enough for a layer's outputs to stay in the CPU cache.


class PowerNetwork(Network):
    """A model whose only input is P noisy powers. Its `loss` takes exact channels, to simulate those with `measure`."""

    input_kind = "pilots"
    wideband = True

    @property
    def probe_count(self) -> int:
        """P, the number of probes."""
        return self.settings.probes

    @abstractmethod
    def probes(self) -> Tensor:
        """Return the probes [N_T, P], each of constant modulus and unit norm."""

    @abstractmethod
    def precoders(self, powers: Tensor) -> Tensor:
        """Return precoders [n, N_T, M], best first, for `powers` [n, P] in units of one antenna's pilot noise."""

    def measure(self, channels: Tensor, beams: Tensor) -> Tensor:
        """Return differentiable noisy powers [n, P] of `beams` [N_T, P] on `channels` [n, (K,) N_R, N_T].

        A power is the mean over the subcarriers of ‖H f / σ + z‖², for pilot noise σ² and z ~ CN(0, I).
        """
        rows = channels.flatten(1, -2)
        squares = torch.view_as_real(rows @ (beams * self.settings.pilot_noise**-0.5)).square().sum(dim=1)
        amplitudes = (squares[..., 0] + squares[..., 1] + 1e-12).sqrt()
        # One real component of z is parallel to the signal. The others add only their power, Gamma(K N_R − ½).
        parallel_noise = torch.randn(amplitudes.shape) * 0.5**0.5
        gamma_shape = torch.full(amplitudes.shape, rows.shape[1] - 0.5)
        orthogonal_power: Tensor = torch.distributions.Gamma(gamma_shape, 1.0, validate_args=False).sample()
        return torch.mul((amplitudes + parallel_noise).square() + orthogonal_power, channels.shape[-2] / rows.shape[1])

    def targets(self, labels: BeamPairs) -> Tensor:
        """Return the label precoders [n, N_T, M]."""
        return torch.from_numpy(labels.precoders.astype(np.complex64))

    def design(self, channels: Complex) -> tuple[Complex, Complex]:
        raise FedspimError("a probing model takes received powers, not channels")

    def get_batch_limit(self, rx_antennas: int, tx_antennas: int) -> int:
        return 8 * super().get_batch_limit(rx_antennas, tx_antennas)

    def require_array(self, rx_antennas: int, tx_antennas: int) -> None:
        if (rx_antennas, tx_antennas) != (self.settings.rx_antennas, self.settings.tx_antennas):
            raise FedspimError(
                f"a probing model is for one size of channel, {self.settings.rx_antennas} × "
                f"{self.settings.tx_antennas}, not {rx_antennas} × {tx_antennas}"
            )

    @torch.inference_mode()
    def get_deployed_probes(self) -> Complex:
        """Return `probes` [N_T, P] as a NumPy array."""
        return self.probes().numpy(force=True)

    @torch.inference_mode()
    def predict_precoders(self, powers: Real) -> Complex:
        """Return `precoders` [n, N_T, M] for `powers` [n, P], as NumPy arrays and in bounded memory."""
        precoders = np.empty((len(powers), self.settings.paths, self.settings.tx_antennas), dtype=np.complex64).mT
        for batch in iter_batches(len(powers), _INFERENCE_BATCH_SIZE):
            batch_powers = torch.from_numpy(np.array(powers[batch], dtype=np.float32))
            precoders[batch] = self.precoders(batch_powers).numpy(force=True)
        return precoders

    def predict_beams(self, channels: Sounding, settings: DesignSettings) -> AnyBeams:
        """Measure the probes, predict precoders from their powers, and confirm those with one pilot each."""
        self.require_array(*channels.shape[-2:])
        powers = channels.powers(self.get_deployed_probes())
        return channels.confirm(self.predict_precoders(powers), settings)
