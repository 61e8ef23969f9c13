"""Gray-coded rectangular QAM of unit mean power, with a separate order for each user."""

import math

import numpy as np

from fedspim.core.limits import MAX_BITS_PER_USE
from fedspim.radio.arrays import Complex, Indices, Real

_LEVELS = np.arange(2 ** math.ceil(MAX_BITS_PER_USE / 2))
_GRAY_TO_LEVEL = np.argsort(_LEVELS ^ (_LEVELS >> 1)).astype(np.int16)


class Qam:
    """A QAM of `bits` bits, which broadcasts against the labels and the signals. One bit is BPSK.

    A label's low bits select the in-phase level, and its high bits the quadrature level.
    """

    def __init__(self, bits: Indices) -> None:
        self.bits = np.asarray(bits, dtype=np.int16)
        self._in_phase_bits = (self.bits + 1) // 2
        self._max_levels = (1 << self._in_phase_bits) - 1, (1 << (self.bits - self._in_phase_bits)) - 1
        self._spacing = np.sqrt(12 / sum(level * (level + 2.0) for level in self._max_levels)).astype(np.float32)

    def draw_labels(self, shape: tuple[int, ...], rng: np.random.Generator) -> Indices:
        """Draw uniformly distributed labels."""
        labels: Indices = rng.integers(2**MAX_BITS_PER_USE, size=shape, dtype=np.int16) & ((1 << self.bits) - 1)
        return labels

    def modulate(self, labels: Indices) -> Complex:
        """Map `labels` to single-precision symbols."""
        levels = _GRAY_TO_LEVEL[labels & self._max_levels[0]], _GRAY_TO_LEVEL[labels >> self._in_phase_bits]
        symbols = np.empty(levels[0].shape, dtype=np.complex64)
        symbols.real, symbols.imag = map(self._to_amplitudes, levels, self._max_levels, strict=True)
        return symbols

    def demodulate(self, signals: Complex) -> tuple[Indices, Real]:
        """Return the label of the symbol nearest to each of `signals`, and the squared distance to it."""
        codes = []
        distance = np.float32(0)
        for component, max_level in zip((signals.real, signals.imag), self._max_levels, strict=True):
            soft_level = component / self._spacing + max_level * np.float32(0.5)
            nearest_level = np.minimum(np.maximum(np.rint(soft_level), 0), max_level)
            distance = distance + (soft_level - nearest_level) ** 2
            level = nearest_level.astype(np.int16)
            codes.append(level ^ (level >> 1))
        return codes[0] | codes[1] << self._in_phase_bits, np.asarray(distance * self._spacing**2)

    def compute_log_density(self, signals: Complex, snr: Real) -> Real:
        """Compute log meanₛ exp(−snr |z − s|²) over the symbols s, for each z in `signals`. `snr` is linear."""
        total: Real = -np.log(2) * self.bits
        for component, max_level in zip((signals.real, signals.imag), self._max_levels, strict=True):
            levels = np.arange(max_level.max() + 1, dtype=np.int16).reshape(-1, *[1] * signals.ndim)
            exponents = -snr * (component - self._to_amplitudes(levels, max_level)) ** 2
            total = total + log_sum_exp(np.where(levels <= max_level, exponents, -np.inf), axis=0)
        return total

    def _to_amplitudes(self, levels: Indices, max_level: Indices) -> Real:
        amplitudes: Real = (levels - max_level * np.float32(0.5)) * self._spacing
        return amplitudes


def log_sum_exp(exponents: Real, axis: int) -> Real:
    """Compute log Σ exp(x) along `axis` without overflow."""
    peak = exponents.max(axis=axis, keepdims=True)
    total: Real = np.log(np.exp(exponents - peak).sum(axis=axis)) + peak.squeeze(axis)
    return total
