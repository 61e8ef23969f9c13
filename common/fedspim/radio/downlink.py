"""The gain from every stream to every receive chain, after analog and baseband precoding."""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import (
    AnyBeams,
    Beams,
    Complex,
    Indices,
    Real,
    compute_inner_products,
    get_identity,
    hermitian,
    map_beam_arrays,
)
from fedspim.radio.baseband import Baseband, compute_regularized_inverse, compute_zero_forcing
from fedspim.radio.channel import draw_complex_normal

# Independent noise in each receive chain, in units of σ². Without it, two nearly equal combiners would cancel the
# antenna noise, and yield index bits from a difference that no receiver could measure.
CHAIN_NOISE = 1e-4
_BATCH_ENTRIES = 2**19


class Precoding(NamedTuple):
    """How the base station computes F_BB."""

    pilot_length: int = 0  # L symbols, or 0 if the effective channel is known exactly
    baseband: Baseband | None = None  # Overrides the default inverse.

    def select_baseband(self, noise_variance: float, user_count: int) -> Baseband:
        """Return the override, else zero-forcing on an exact channel, else the inverse loaded by σ² (1 + U / L)."""
        if self.baseband or not self.pilot_length:
            return self.baseband or compute_zero_forcing
        return partial(compute_regularized_inverse, loading=noise_variance * (1 + user_count / self.pilot_length))


def compute_noise_covariance(combiners: Complex) -> Complex:
    """Compute W̄ᴴW̄ + CHAIN_NOISE · I, in units of σ²: [..., N_R, M] → [..., M, M]."""
    covariance: Complex = compute_inner_products(combiners, combiners) + CHAIN_NOISE * get_identity(combiners.shape[-1])
    return covariance


def compute_signal_covariance(gains: Complex) -> Complex:
    """Compute G Gᴴ for `gains` [..., chains, streams]. Inflating the diagonal keeps it positive despite rounding."""
    covariance: Complex = gains @ hermitian(gains) * (1 + 1e-13 * np.eye(gains.shape[-2]))
    return covariance


class Downlink:
    """The link over `channels` [trials, U, (K,) N_R, N_T], with analog `beams` that all K subcarriers share."""

    def __init__(self, channels: Complex, beams: AnyBeams, precoding: Precoding) -> None:
        trial_count, user_count, tx_antennas, path_count = beams.precoders.shape
        precoders = np.asarray(beams.precoders, dtype=np.complex128)
        combiners = np.asarray(beams.combiners, dtype=np.complex128)
        all_precoders = precoders.swapaxes(1, 2).reshape(trial_count, 1, tx_antennas, user_count * path_count)
        rows = hermitian(combiners)[:, :, None] @ channels.reshape(trial_count, user_count, -1, *channels.shape[-2:])
        all_rows = rows.swapaxes(1, 2).reshape(trial_count, -1, user_count * path_count, tx_antennas)
        self._coupling = all_rows @ all_precoders  # wᴴ H f for every combiner and precoder: [trials, K, U M, U M]
        self._overlap = hermitian(all_precoders) @ all_precoders
        self._precoding = precoding
        self.noise_covariance = compute_noise_covariance(combiners)
        uniform = np.full((trial_count, user_count, path_count), 1 / path_count)
        self.probabilities: Real = beams.probabilities if isinstance(beams, Beams) else uniform

    def compute_basebands(self, patterns: Indices, noise_variance: float, rng: np.random.Generator | None) -> Complex:
        """Compute F_BB [trials, K, P, U, U] for `patterns` [trials, P, U]. Without `rng`, the pilots are noiseless."""
        trial_count, user_count, path_count = self.probabilities.shape
        estimate = self._coupling
        if self._precoding.pilot_length and rng:
            deviation = (noise_variance / self._precoding.pilot_length) ** 0.5
            noise = draw_complex_normal((*estimate.shape[:2], user_count, path_count, user_count * path_count), rng)
            errors = (np.linalg.cholesky(self.noise_covariance)[:, None] * deviation) @ noise
            estimate = estimate + errors.reshape(estimate.shape)
        active = (patterns + path_count * np.arange(user_count))[:, None]
        effective = _gather_submatrices(estimate, active, active)
        overlap = np.broadcast_to(_gather_submatrices(self._overlap, active, active), effective.shape)
        baseband = self._precoding.select_baseband(noise_variance, user_count)
        # A plugin's baseband takes one batch axis, so the subcarrier axis is merged into the trial axis.
        flat_shape = (-1, *effective.shape[2:])
        return baseband(effective.reshape(flat_shape), overlap.reshape(flat_shape)).reshape(trial_count, *flat_shape)

    def compute_gains(self, patterns: Indices, noise_variance: float, rng: np.random.Generator) -> Complex:
        """Compute W̄ᵤᴴ Hᵤ F_RF F_BB [trials, P, U, K, M chains, U streams] for `patterns` [trials, P, U]."""
        _, user_count, path_count = self.probabilities.shape
        active = (patterns + path_count * np.arange(user_count))[:, None]
        analog_gains = _gather_submatrices(self._coupling, np.arange(user_count * path_count), active)
        gains: Complex = analog_gains @ self.compute_basebands(patterns, noise_variance, rng)
        return np.moveaxis(gains.reshape(*gains.shape[:3], user_count, path_count, user_count), 1, 3)


def iter_downlinks(
    channels: Complex, beams: AnyBeams, precoding: Precoding, pattern_count: int, signal_count: int
) -> Iterator[Downlink]:
    """Yield batches of trials in which `pattern_count` patterns of `signal_count` signals take bounded memory."""
    trial_count, user_count, _, path_count = beams.precoders.shape
    beam_count = user_count * path_count
    entries_per_matrix = (
        max(pattern_count, 2 * path_count, beam_count // 8) * beam_count * max(user_count, signal_count)
    )
    subcarrier_count = channels.shape[2] if channels.ndim == 5 else 1
    for batch in iter_batches(trial_count, _BATCH_ENTRIES // (entries_per_matrix * subcarrier_count)):
        yield Downlink(channels[batch], map_beam_arrays(itemgetter(batch), beams), precoding)


def _gather_submatrices(matrices: Complex, rows: Indices, columns: Indices) -> Complex:
    """Index `matrices` [trials, K, N, N] by flat offsets, which is several times faster than by four index arrays."""
    trial_count, subcarrier_count, size, _ = matrices.shape
    offsets = size**2 * np.arange(trial_count * subcarrier_count).reshape(trial_count, subcarrier_count, 1, 1)
    submatrices: Complex = matrices.take(size * rows[..., :, None] + (offsets + columns)[..., None, :])
    return submatrices
