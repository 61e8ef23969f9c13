"""Channel matrices, and their noisy estimates."""

import math
from typing import Any, NamedTuple

import numpy as np

from fedspim.config.groups import Settings
from fedspim.core.batching import iter_batches
from fedspim.radio.arrays import Complex, Real, compute_energy

_NOISE_BATCH_ENTRIES = 2**16  # Fits in the CPU cache.


class Channels(NamedTuple):
    """Channel matrices, with the array responses of their L paths where those are known."""

    matrices: Complex  # [..., N_R, N_T], or [..., K, N_R, N_T] on K subcarriers
    departures: Complex | None = None  # [..., N_T, L]
    arrivals: Complex | None = None  # [..., N_R, L]
    gains: tuple[float, ...] | None = None  # [L]: each path's fraction of the power. None if all paths are active.

    def flatten_batch(self, axis_count: int) -> Channels:
        """Merge the first `axis_count` axes of every array into one."""
        if axis_count == 1:
            return self
        arrays: dict[str, Any] = {
            name: value.reshape(-1, *value.shape[axis_count:])
            for name, value in self._asdict().items()
            if isinstance(value, np.ndarray)
        }
        return self._replace(**arrays)


def draw_complex_normal(shape: tuple[int, ...], rng: np.random.Generator, precision: Any = np.float64) -> Complex:
    """Draw samples of CN(0, 1), whose real and imaginary parts have the dtype `precision`."""
    components = rng.standard_normal((*shape, 2), precision)
    components *= 0.5**0.5
    samples: Complex = components.view(np.result_type(precision, 1j))[..., 0]
    return samples


def add_noise(channels: Complex, snr_db: float | Real, rng: np.random.Generator) -> Complex:
    """Add noise of variance ‖H‖² / (N_R N_T SNR) to `channels` [..., N_R, N_T]. `snr_db` is a scalar or [...]."""
    mean_power = compute_energy(channels) / math.prod(channels.shape[-2:])
    return _add_gaussian_noise(channels, mean_power * 10 ** (-np.asarray(snr_db) / 10), rng)


def draw_estimates(channels: Complex, settings: Settings, rng: np.random.Generator) -> Complex:
    """Draw estimates of `channels` [..., (K,) N_R, N_T], with the pilots' noise or else at `estimate_snr_db`."""
    if settings.pilot_length:
        return _add_gaussian_noise(channels, settings.pilot_noise, rng)
    rows = channels.reshape(*channels.shape[: -len(settings.channel_shape)], -1, channels.shape[-1])
    return add_noise(rows, settings.estimate_snr_db, rng).reshape(channels.shape)


def _add_gaussian_noise(channels: Complex, variance: float | Real, rng: np.random.Generator) -> Complex:
    # The Box–Muller transform in single precision is three times as fast as NumPy's normal sampler.
    uniform = rng.random((2, math.prod(channels.shape[:-2]), *channels.shape[-2:]), dtype=np.float32)
    clean = channels.reshape(uniform.shape[1:])
    noisy = np.empty(clean.shape, dtype=channels.dtype)
    deviations = np.full(channels.shape[:-2], np.sqrt(variance), noisy.real.dtype).reshape(-1, 1, 1)
    for batch in iter_batches(len(noisy), _NOISE_BATCH_ENTRIES // math.prod(channels.shape[-2:])):
        radius = np.sqrt(-np.log(1 - uniform[0, batch]))
        angle = uniform[1, batch] * np.float32(2 * np.pi)
        np.multiply(radius, np.cos(angle), out=noisy[batch].real)
        np.multiply(radius, np.sin(angle), out=noisy[batch].imag)
        noisy[batch] *= deviations[batch]
        noisy[batch] += clean[batch]
    return noisy.reshape(channels.shape)
