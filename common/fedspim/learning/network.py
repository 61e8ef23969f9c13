"""The base class of the models that design beams: from channels to a loss, and to precoders and combiners."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from fedspim.beamforming.adaptive import adapt_in_subspace, compute_link_snrs_db
from fedspim.beamforming.mo.design import design_beams
from fedspim.config.groups import DesignSettings
from fedspim.learning.model import MODELS, Model
from fedspim.radio.arrays import (
    AnyBeams,
    BeamPairs,
    Beams,
    Complex,
    Real,
    design_in_batches,
    get_center_subcarrier,
    hermitian,
    normalize_gain,
    steering_vectors,
    validate_beams,
)
from fedspim.radio.spectrum import project_channels

_BATCH_ENTRIES = 2**17
_MAX_ADAPTIVE_BATCH_SIZE = 256
# Two arbitrary paths, for `compute_example_loss`
_EXAMPLE_DIRECTIONS = [[-0.41, 0.27]]
_EXAMPLE_AMPLITUDES = [0.8, 0.6]


class Network(Model):
    """A model whose labels are MO's beams for a channel."""

    input_kind: ClassVar[Literal["estimate", "pilots"]] = "estimate"  # What it sees as a scheme
    # Whether its methods also take [n, K, N_R, N_T]. If not, they are given a band's middle subcarrier.
    wideband: ClassVar[bool] = False

    @abstractmethod
    def targets(self, labels: BeamPairs) -> Tensor:
        """Return what `loss` takes, [n, ...], for MO's precoders [n, N_T, M] and combiners [n, N_R, M]."""

    @abstractmethod
    def loss(self, channels: Complex, targets: Tensor) -> Tensor:
        """Return the mean loss over the estimates `channels` [n, N_R, N_T], whose norms are about 1."""

    @abstractmethod
    def design(self, channels: Complex) -> tuple[Complex, Complex]:
        """Return precoders [n, N_T, M] and combiners [n, N_R, M] for `channels` [n, N_R, N_T] of unit norm."""

    def compute_targets(self, channels: Complex, labels: BeamPairs) -> Tensor:
        """Return `targets`, for a loss that needs more of the `channels` than their labels. It is called only once."""
        return self.targets(labels)

    def design_candidates(self, channels: Complex) -> tuple[BeamPairs, Complex]:
        """Return the paths' beams, and the directions [n, N_T, L] onto which adaptive SPIM projects an estimate."""
        beams = self._design_checked(channels)
        return beams, beams.precoders

    def get_batch_limit(self, rx_antennas: int, tx_antennas: int) -> int:
        """Return how many channels to pass through at once, which bounds the memory."""
        return max(1, _BATCH_ENTRIES // (max(rx_antennas, 8) * tx_antennas))

    def require_array(self, rx_antennas: int, tx_antennas: int) -> None:
        """Raise if the network is tied to arrays of another size."""

    def select_input(self, channels: Complex) -> Complex:
        """Return the part of `channels` [n, (K,) N_R, N_T] that its methods take."""
        return channels if self.wideband else get_center_subcarrier(channels)

    def compute_example_loss(self) -> Tensor:
        settings = self.settings
        arrivals = steering_vectors(np.array(_EXAMPLE_DIRECTIONS), settings.rx_antennas)
        departures = steering_vectors(np.array(_EXAMPLE_DIRECTIONS), settings.tx_antennas)
        channel = (arrivals * _EXAMPLE_AMPLITUDES) @ hermitian(departures)
        labels = design_beams(channel, settings.paths, rows=settings.tx_rows)
        channel = channel.astype(np.complex64)
        return self.loss(channel, self.compute_targets(channel, labels))

    def predict(self, channels: Complex) -> BeamPairs:
        """Return one beam pair for each path, for `channels` [n, (K,) N_R, N_T] at any scale."""

        def design_batch(batch: Complex) -> BeamPairs:
            beams = self._design_checked(batch)
            if batch.shape[-2] >= self.settings.paths:
                return beams
            # Fewer than M antennas cannot separate M paths. Like MO's, the beams must then combine them.
            return design_beams(
                project_channels(batch, beams.precoders), self.settings.paths, rows=self.settings.tx_rows
            )

        return design_in_batches(design_batch, channels, self._get_batch_size(channels), np.complex64)

    def predict_adaptive(self, channels: Complex, settings: DesignSettings) -> Beams:
        """Return adaptive SPIM's beams, for the part of each channel that lies in the network's directions."""

        def design_batch(batch: Complex, snrs_db: Real) -> Beams:
            with torch.inference_mode():
                path_beams, directions = self.design_candidates(batch)
            return adapt_in_subspace(batch, path_beams, directions, snrs_db, settings)

        batch_size = min(2 * self._get_batch_size(channels), _MAX_ADAPTIVE_BATCH_SIZE)
        return design_in_batches(
            design_batch, channels, batch_size, np.complex64, compute_link_snrs_db(channels, settings)
        )

    def predict_beams(self, channels: Any, settings: DesignSettings) -> AnyBeams:
        """Return beams for the kind of SPIM in `settings`."""
        return self.predict_adaptive(channels, settings) if settings.spim == "adaptive" else self.predict(channels)

    def _design_checked(self, channels: Complex) -> BeamPairs:
        """Only a plugin's beams are checked, since that takes a fifth of one channel's time."""
        inputs = self.select_input(channels)
        if inputs is not channels:
            inputs = normalize_gain(inputs, inputs.dtype)
        with torch.inference_mode():
            beams = self.design(inputs)
        if self.settings.model in MODELS.get_plugin_digests():
            validate_beams(beams, channels.shape, f"the model {self.settings.model!r}")
        return BeamPairs(*beams[:2])

    def _get_batch_size(self, channels: Complex) -> int:
        self.require_array(*channels.shape[-2:])
        return self.get_batch_limit(*channels.shape[-2:])
