"""Pilot measurements, for schemes that have no estimate of the channel matrix."""

import numpy as np

from fedspim.beamforming.adaptive import optimize_probabilities
from fedspim.beamforming.pairs import match_combiners
from fedspim.config.groups import DesignSettings
from fedspim.core.errors import FedspimError
from fedspim.radio.arrays import (
    AnyBeams,
    BeamPairs,
    Complex,
    Real,
    compute_power,
    ensure_subcarrier_axis,
    hermitian,
    quantize_phases,
    stack_subcarriers,
)
from fedspim.radio.channel import draw_complex_normal

_DIAGONAL_LOADING = 0.05  # Nearly equal precoders do not determine the channel along their difference.


class Sounding:
    """Simulate noisy pilot measurements on `channels` [n, (K,) N_R, N_T] without exposing them to the scheme.

    The channels are at the link scale. A probe lasts `probe_length` symbols, by default `pilot_length`.
    """

    def __init__(
        self, channels: Complex, settings: DesignSettings, rng: np.random.Generator, probe_length: int | None = None
    ) -> None:
        if not settings.pilot_length:
            raise FedspimError("a scheme that measures pilots needs a pilot_length, such as 16")
        self._channels = channels
        self._settings = settings
        self._rng = rng
        self.shape = channels.shape
        self.probe_length = probe_length or settings.pilot_length
        self.broadcast_count = 0  # Probes sent to all users at once
        self.dedicated_count = 0  # Probes sent to each user separately

    def powers(self, probes: Complex) -> Real:
        """Measure ‖H p + n‖² [n, P] in units of one antenna's pilot noise, averaged over the subcarriers.

        `probes` are [N_T, P] to broadcast, or [n, N_T, P] to send separately to each user.
        """
        if probes.ndim == 2:
            self.broadcast_count += probes.shape[-1]
        else:
            self.dedicated_count += probes.shape[-1]
        return _compute_powers(self._receive(quantize_phases(probes, self._settings.phase_bits), self.probe_length))

    def confirm(self, precoders: Complex, settings: DesignSettings) -> AnyBeams:
        """Send each of `precoders` [n, N_T, M] for `pilot_length` symbols, and return the pairs, strongest first.

        Each combiner is the phases of the received signal.
        """
        precoders = quantize_phases(precoders.astype(np.complex128), self._settings.phase_bits)
        received = self._receive(precoders, self._settings.pilot_length)
        order = np.argsort(-_compute_powers(received), axis=-1, kind="stable")[:, None]
        precoders = np.take_along_axis(precoders, order, -1)
        received = np.take_along_axis(received, order[:, None], -1)
        # The received signals form a channel with M inputs, for which the precoders are the columns of I.
        user_count, _, path_count = precoders.shape
        identity = np.broadcast_to(np.eye(path_count, dtype=complex), (user_count, path_count, path_count))
        beams = BeamPairs(
            precoders, match_combiners(received if self._channels.ndim == 4 else received[:, 0], identity).combiners
        )
        if settings.spim == "uniform":
            return beams
        signal = np.sqrt(np.maximum(1 - self.shape[-2] / _compute_powers(received), 0))[:, None, None] * received
        gram = hermitian(precoders) @ precoders + _DIAGONAL_LOADING * identity
        estimate = signal @ np.linalg.solve(gram, hermitian(precoders))[:, None]
        # The estimate is in units of the pilot noise, and the data noise is `pilot_length` times as strong.
        snrs_db = np.full(user_count, -10 * np.log10(settings.pilot_length))
        return optimize_probabilities(estimate * (1 + _DIAGONAL_LOADING), beams, snrs_db, settings)

    def _receive(self, beams: Complex, pilot_length: int) -> Complex:
        """Return H p + n [n, K, N_R, P], scaled so that the noise has unit variance."""
        shape = (*ensure_subcarrier_axis(self._channels).shape[:3], beams.shape[-1])
        noise_variance = 10 ** (-self._settings.snr_db / 10) / pilot_length
        rows = stack_subcarriers(self._channels)
        if beams.ndim == 2:  # One large product is several times as fast as one per user.
            rows = rows.reshape(-1, rows.shape[-1])
        signal = (rows @ beams).reshape(shape) * noise_variance**-0.5
        received: Complex = signal + draw_complex_normal(shape, self._rng, np.float32)
        return received


def _compute_powers(received: Complex) -> Real:
    powers: Real = compute_power(received).sum(axis=2).mean(axis=1)
    return powers
