"""The link scale, at which `snr_db` is the SNR of a channel of unit gain."""

import numpy as np

from fedspim.radio.arrays import Complex, Real, compute_gains_db, normalize_gain

MAX_RELATIVE_GAIN_DB = 150  # Gains relative to the median are clipped to this magnitude, to fit in single precision.


def compute_median_gain_db(decibels: Real) -> float:
    """Compute the median of gains in dB, ignoring the −∞ of zero channels. It is 0 if all channels are zero."""
    finite = decibels[np.isfinite(decibels)]
    return float(np.median(finite)) if finite.size else 0.0


def apply_gain_db(channels: Complex, decibels: Real) -> Complex:
    """Multiply `channels` by 10^(decibels / 20). `decibels` has the leading axes of `channels`."""
    amplitudes = (10 ** (decibels.clip(-MAX_RELATIVE_GAIN_DB, MAX_RELATIVE_GAIN_DB) / 20)).astype(channels.real.dtype)
    scaled: Complex = channels * amplitudes.reshape(*decibels.shape, *[1] * (channels.ndim - decibels.ndim))
    return scaled


def to_link_scale(channels: Complex, path_loss: bool, median_db: float | None = None) -> Complex:
    """Scale `channels` [n, (K,) N_R, N_T] to unit gain, or with `path_loss` to their gain relative to the median."""
    normalized = normalize_gain(channels)
    if not path_loss:
        return normalized
    decibels = compute_gains_db(channels)
    return apply_gain_db(normalized, decibels - (compute_median_gain_db(decibels) if median_db is None else median_db))
