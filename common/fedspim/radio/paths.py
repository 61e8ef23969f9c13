"""Synthesis of channel matrices from propagation paths."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedspim.config.groups import ArraySettings
from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import Complex, Real, compute_power, fill_geometric, stack_subcarriers
from fedspim.radio.geometry import create_arrays

_BATCH_ENTRIES = 2**16  # Array response entries per batch. Fits in the CPU cache.
_NEGLIGIBLE_SQUINT_RADIANS = 1e-4  # Phase error across both apertures, at the band edge.


class Paths(NamedTuple):
    """L paths in a ray tracer's convention. The arrays face along x, unless the base station's has a bearing."""

    gains: Complex  # [..., L], including the carrier phase
    departures: Real  # [2, ..., L]: azimuth and zenith, in radians
    arrivals: Real  # [2, ..., L]: azimuth and zenith of the direction that each path comes from
    delays: Real | None = None  # [..., L], in seconds. Unused for narrowband channels.


def compute_subcarrier_offsets(settings: ArraySettings) -> Real:
    """Compute the offsets fₖ = (k − (K − 1) / 2) · bandwidth / K [K] from the carrier, in hertz."""
    count = settings.subcarriers
    return (np.arange(count) - (count - 1) / 2) * settings.bandwidth_hz / count


class Propagation:
    """H[k] = Σ gain · exp(−j2π fₖ τ) · r(arrival) t(departure)ᵀ, for the arrays and subcarriers of `settings`.

    An antenna at (y, z) half-wavelengths has the phase π (y u + z v) (1 + fₖ / carrier), whose last factor is beam
    squint. The origin of y and z is each array's center if `centered`, else its first antenna.
    """

    def __init__(self, settings: ArraySettings, centered: bool = True) -> None:
        self.rx_array, self.tx_array = create_arrays(settings)
        self._shape = settings.channel_shape
        self._centered = centered
        self._offsets = compute_subcarrier_offsets(settings)
        self._carrier = settings.carrier
        max_phase = np.pi * sum(array.columns + array.rows for array in (self.rx_array, self.tx_array))
        self._has_squint = max_phase * self._offsets[-1] / self._carrier > _NEGLIGIBLE_SQUINT_RADIANS

    def compute_matrices(self, paths: Paths) -> Complex:
        """Compute H [..., (K,) N_R, N_T] with unit antenna gains. Wideband results are complex64, to save memory."""
        *batch_shape, path_count = paths.gains.shape
        rx_antennas, tx_antennas = self._shape[-2:]
        subcarrier_count = len(self._offsets)
        gains = paths.gains.reshape(-1, path_count) * (rx_antennas * tx_antennas) ** 0.5
        # The exponent of the paper's a has the opposite sign to those of r and t.
        arrivals = -self.rx_array.to_cosines(paths.arrivals).reshape(2, *gains.shape)
        departures = self.tx_array.to_cosines(paths.departures).reshape(2, *gains.shape)
        delays = np.broadcast_to(0 if paths.delays is None else paths.delays, paths.gains.shape).reshape(gains.shape)
        phase_slopes = 2 * np.pi * delays  # Phase lag in radians per hertz
        if self._centered:
            phases = self.rx_array.compute_center_phase(arrivals) - self.tx_array.compute_center_phase(departures)
            gains = gains * np.exp(1j * phases)
            phase_slopes = phase_slopes - phases / self._carrier

        matrices: Complex = np.empty(
            (len(gains), *self._shape), np.complex64 if subcarrier_count > 1 else np.complex128
        )
        entries_per_path = max(
            tx_antennas * (subcarrier_count if self._has_squint else 1), rx_antennas * subcarrier_count
        )
        for batch in iter_batches(len(gains), _BATCH_ENTRIES // (path_count * entries_per_path)):
            if subcarrier_count == 1:
                rx_factors = self.rx_array.responses(*arrivals[:, batch]) * gains[batch, None]
                np.matmul(rx_factors, self._compute_tx_responses(departures[:, batch]).mT, out=matrices[batch])
            else:
                self._fill_band(
                    matrices[batch], gains[batch], phase_slopes[batch], arrivals[:, batch], departures[:, batch]
                )
        return matrices.reshape(*batch_shape, *self._shape)

    def _fill_band(self, out: Complex, gains: Complex, phase_slopes: Real, arrivals: Real, departures: Real) -> None:
        def compute_rx_factors(offsets: Real) -> Complex:
            weights = gains[:, None] * np.exp(-1j * offsets[:, None] * phase_slopes[:, None])
            return np.asarray(self.rx_array.responses(*self._apply_squint(arrivals, offsets)) * weights[..., None, :])

        def compute_tx_factors(offsets: Real) -> Complex:
            return self._compute_tx_responses(self._apply_squint(departures, offsets)).mT

        rx_factors = self._expand_over_band(compute_rx_factors)
        if not self._has_squint:
            np.matmul(
                stack_subcarriers(rx_factors),
                compute_tx_factors(np.zeros(1))[:, 0].astype(out.dtype),
                out=stack_subcarriers(out),
            )
        elif self.tx_array.imperfections:  # With coupling, the responses are not geometric in the subcarrier index.
            np.matmul(rx_factors, compute_tx_factors(self._offsets).astype(out.dtype), out=out)
        else:
            np.matmul(rx_factors, self._expand_over_band(compute_tx_factors), out=out)

    def _expand_over_band(self, compute_factors: Callable[[Real], Complex]) -> Complex:
        """Extrapolate factors that are geometric in the subcarrier index from the first two to all K: [n, K, ...]."""
        first, second = compute_factors(self._offsets[:2]).swapaxes(0, 1)
        values = np.empty((len(first), len(self._offsets), *first.shape[1:]), dtype=np.complex64)
        values[:, 0] = first
        fill_geometric(values.swapaxes(0, 1), second * first.conj() / np.maximum(compute_power(first), 1e-300))
        return values

    def _apply_squint(self, cosines: Real, offsets: Real) -> Real:
        return cosines[:, :, None] * (1 + offsets[:, None] / self._carrier)

    def _compute_tx_responses(self, cosines: Real) -> Complex:
        array = self.tx_array
        return array.responses(*cosines).conj() if array.imperfections else array.responses(*-cosines)
